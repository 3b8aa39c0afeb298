#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "engine/backends/cpu/cpu_backend.h"
#include "engine/tensor/status.h"
#include "engine/tool/commands.h"
#include "engine/tool/inputs.h"
#include "engine/tool/runner.h"
#include "engine/tool/setup.h"
#include "formats/text_table.h"

namespace armature::tool {
namespace {

// Of the measuring time, spent before it so that caches and clock speeds settle.
constexpr double kWarmUpShare = 0.1;

struct Measurement {
  std::string device;
  int threads = 1;
  double load_ms = 0;
  double plan_ms = 0;
  int fallback_nodes = 0;
  std::vector<double> run_ms;
  std::vector<ProfiledStep> steps;
  double peak_gflops = 0;  // Of all threads together; 0 if it was not measured.
};

absl::StatusOr<Measurement> Measure(const Options& options, const BenchOptions& bench) {
  ARMATURE_ASSIGN_OR_RETURN(const Device device, OpenDevice(options.device, options));
  Measurement result{.device = Describe(device), .threads = ThreadCount(options)};
  auto start = Clock::now();
  ARMATURE_ASSIGN_OR_RETURN(const Model model, LoadModel(options));
  result.load_ms = MillisecondsSince(start);
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, MakeInputs(model, options, /*may_guess=*/true));
  start = Clock::now();
  ARMATURE_ASSIGN_OR_RETURN(const PlanSummary plan, model.Prepare(device, ViewsOf(inputs), Tuning(options)));
  result.plan_ms = MillisecondsSince(start);
  result.fallback_nodes = plan.fallback_nodes;

  Runner runner(model, device, ViewsOf(inputs), result.threads);
  ARMATURE_RETURN_IF_ERROR(runner.Time(kWarmUpShare * bench.seconds, 1).status());
  ARMATURE_ASSIGN_OR_RETURN(result.run_ms, runner.Time(bench.seconds, kMinRuns));
  if (!bench.profile) return result;
  ARMATURE_ASSIGN_OR_RETURN(result.steps, runner.Profile(bench.seconds));
  if (device.kind() == Device::Kind::kCpu) {
    ARMATURE_ASSIGN_OR_RETURN(const double per_core, cpu::MeasurePeakGflops(device.description()));
    result.peak_gflops = per_core * result.threads;
  }
  return result;
}

void PrintJson(const Measurement& result) {
  nlohmann::json json = {{"device", result.device},
                         {"threads", result.threads},
                         {"runs", result.run_ms.size()},
                         {"median_ms", Quantile(result.run_ms, 0.5)},
                         {"min_ms", Quantile(result.run_ms, 0)},
                         {"p90_ms", Quantile(result.run_ms, 0.9)},
                         {"load_ms", result.load_ms},
                         {"plan_ms", result.plan_ms},
                         {"fallback_nodes", result.fallback_nodes}};
  if (result.peak_gflops > 0) json["peak_gflops"] = result.peak_gflops;
  for (const ProfiledStep& row : result.steps) {
    json["steps"].push_back({{"node", row.step.node},
                             {"operation", row.step.operation},
                             {"backend", row.step.backend},
                             {"kernel", row.step.kernel},
                             {"shapes", row.step.shapes},
                             {"median_ms", row.ms},
                             {"gflops", row.gflops()}});
  }
  // Names in a model file need not be UTF-8.
  absl::PrintF("%s\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::vector<std::string> Speed(const ProfiledStep& row, double peak_gflops) {
  return {absl::StrFormat("%8.3f", row.ms), absl::StrFormat("%7.1f", row.gflops()),
          peak_gflops > 0 ? absl::StrFormat("%3.0f%%", 100 * row.gflops() / peak_gflops) : "   -", row.step.kernel};
}

void PrintProfile(const Measurement& result) {
  formats::TextTable by_step = {{"      MS", "GFLOP/S", "PEAK", "KERNEL", "OPERATION", "SHAPES", "NODE"}};
  std::map<std::string, ProfiledStep> totals;
  for (const ProfiledStep& row : result.steps) {
    std::vector<std::string>& line = by_step.emplace_back(Speed(row, result.peak_gflops));
    line.insert(line.end(), {row.step.operation, row.step.shapes, row.step.node});
    ProfiledStep& total = totals[row.step.kernel];
    total.step.kernel = row.step.kernel;
    total.step.flops += row.step.flops;
    total.ms += row.ms;
  }
  std::vector<ProfiledStep> kernels;
  for (const auto& [kernel, total] : totals) kernels.push_back(total);
  std::ranges::sort(kernels, std::greater(), &ProfiledStep::ms);
  formats::TextTable by_kernel = {{"      MS", "GFLOP/S", "PEAK", "ALL STEPS OF KERNEL"}};
  for (const ProfiledStep& total : kernels) by_kernel.push_back(Speed(total, result.peak_gflops));
  absl::PrintF("%s\n%s\n", formats::Format(by_step), formats::Format(by_kernel));
  if (result.peak_gflops > 0) absl::PrintF("peak %.1f GFLOP/s in float32 multiply-adds\n", result.peak_gflops);
}

}  // namespace

absl::Status Bench(const Options& options, const BenchOptions& bench) {
  ARMATURE_ASSIGN_OR_RETURN(const Measurement result, Measure(options, bench));
  if (bench.json) {
    PrintJson(result);
    return absl::OkStatus();
  }
  if (bench.profile) PrintProfile(result);
  absl::PrintF("%s, %d thread%s: loaded in %.1f ms, planned in %.1f ms, %d fallback nodes\n", result.device,
               result.threads, result.threads == 1 ? "" : "s", result.load_ms, result.plan_ms, result.fallback_nodes);
  absl::PrintF("median %.3f ms, fastest %.3f ms, 90th percentile %.3f ms, over %d runs\n", Quantile(result.run_ms, 0.5),
               Quantile(result.run_ms, 0), Quantile(result.run_ms, 0.9), result.run_ms.size());
  return absl::OkStatus();
}

}  // namespace armature::tool
