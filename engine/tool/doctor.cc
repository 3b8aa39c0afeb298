// Prints one Markdown table. Each row goes out as soon as it is known, so that a driver that crashes loses none.
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "engine/backends/cpu/cpu_backend.h"
#include "engine/host/limits.h"
#include "engine/host/sensors.h"
#include "engine/host/system_files.h"
#include "engine/tensor/status.h"
#include "engine/tool/commands.h"
#include "engine/tool/difference.h"
#include "engine/tool/inputs.h"
#include "engine/tool/probe_network.h"
#include "engine/tool/runner.h"
#include "engine/tool/setup.h"
#include "formats/text_table.h"

namespace armature::tool {
namespace {

constexpr double kSecondsPerCheck = 0.3;
// A few steps of the output, since a rounding that falls the other way grows from layer to layer.
constexpr double kInt8Bound = 5e-2;

void PrintRow(const std::string& item, const std::string& finding) {
  const auto cell = [](const std::string& text) {
    return absl::StrReplaceAll(formats::Printable(text), {{"|", "\\|"}});
  };
  absl::PrintF("| %-32s | %s |\n", cell(item), cell(finding));
  std::fflush(stdout);
}

std::string SystemName() {
  std::ifstream release("/etc/os-release");
  for (std::string line; std::getline(release, line);) {
    absl::string_view name = line;
    if (absl::ConsumePrefix(&name, "PRETTY_NAME=")) return absl::StrReplaceAll(name, {{"\"", ""}});
  }
  return "unknown";
}

void PrintMachine() {
  utsname kernel{};
  uname(&kernel);
  PrintRow("Armature", ARMATURE_VERSION);
  if (const std::string board = ReadFirstLine("/sys/firmware/devicetree/base/model"); !board.empty()) {
    PrintRow("board", board);
  }
  PrintRow("system", absl::StrCat(SystemName(), ", Linux ", kernel.release, " on ", kernel.machine, ", pages of ",
                                  getpagesize() >> 10, " KiB"));
  for (const CoreKind& kind : HostCoreKinds()) PrintRow("cores", ToString(kind));
  PrintRow("instruction sets", absl::StrJoin(cpu::AvailableIsas(), ", "));
  const std::optional<double> quota = CgroupCpuLimit();
  PrintRow("CPU quota", quota ? absl::StrCat(*quota, " cores") : "none");
  PrintRow("memory limit", absl::StrCat(MemoryLimit() >> 20, " MiB"));
}

void PrintHealth() {
  std::vector<std::string> temperatures;
  for (const Temperature& reading : ReadTemperatures()) {
    temperatures.push_back(absl::StrFormat("%s %.0f C", reading.type, reading.celsius));
  }
  PrintRow("temperature", temperatures.empty() ? "not reported" : absl::StrJoin(temperatures, ", "));
  std::vector<std::string> limits;
  for (const CoreKind& kind : HostCoreKinds()) {
    const std::optional<double> limit = ReadClockLimit(kind);
    if (!limit) continue;
    limits.push_back(*limit < 1 ? absl::StrFormat("%s is HELD TO %.0f%% of its clock", kind.name, 100 * *limit)
                                : kind.name + " may use its full clock");
  }
  if (const std::optional<bool> low = ReadLowVoltage()) limits.push_back(*low ? "LOW VOLTAGE" : "voltage is good");
  PrintRow("throttling", limits.empty() ? "not reported" : absl::StrJoin(limits, ", "));
}

// The probe network in one precision, and the reference's answer.
struct Probe {
  std::string precision;
  bool half = false;
  double bound = 0;
  Model model;
  std::vector<Tensor> inputs;
  Tensor expected;
};

absl::StatusOr<Probe> MakeProbe(const std::string& precision, bool quantized, bool half, double bound) {
  ARMATURE_ASSIGN_OR_RETURN(const Graph graph, ProbeNetwork(quantized));
  ARMATURE_ASSIGN_OR_RETURN(const Model model, Model::FromGraph(graph, {.name = "probe", .half_precision = half}));
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, MakeInputs(model, {}, /*may_guess=*/true));
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                            Executor(Device::Reference()).Run(model, ViewsOf(inputs)));
  return Probe{precision, half, bound, model, inputs, outputs[0]};
}

absl::StatusOr<double> CheckAndTime(const Probe& probe, const Device& device, int threads) {
  Runner runner(probe.model, device, ViewsOf(probe.inputs), threads);
  ARMATURE_RETURN_IF_ERROR(runner.Time(0, 1).status());
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<double> times, runner.Time(kSecondsPerCheck, kMinRuns));
  const Difference difference = Compare(runner.outputs()[0], probe.expected, probe.bound);
  if (!difference.in_bounds) return absl::DataLossError(absl::StrCat("WRONG by ", difference.text));
  return Quantile(times, 0.5);
}

class Examination {
 public:
  explicit Examination(std::vector<Probe> probes) : probes_(std::move(probes)) {}

  void Check(const std::string& item, const Device& device, int threads) {
    std::vector<std::string> findings;
    for (const Probe& probe : probes_) {
      if (probe.half && !device.has_half_precision()) continue;
      const absl::StatusOr<double> ms = CheckAndTime(probe, device, threads);
      failures_ += !ms.ok();
      findings.push_back(ms.ok() ? absl::StrFormat("%s right in %.2f ms", probe.precision, *ms)
                                 : absl::StrCat(probe.precision, " FAILED: ", ms.status().message()));
    }
    PrintRow(item, absl::StrJoin(findings, ", "));
  }

  // On a thread of its own, as a driver that is loaded later would inherit the pinning.
  absl::Status CheckCpu(const CoreKind& kind, int threads) {
    ARMATURE_ASSIGN_OR_RETURN(const Device device, Device::CpuFor(kind));
    std::thread([&] {
      PinToKind(kind);
      Check(absl::StrCat(Describe(device), ", ", threads == 1 ? "one " + kind.name : absl::StrCat(threads, " threads")),
            device, threads);
    }).join();
    return absl::OkStatus();
  }

  int failures() const { return failures_; }

 private:
  const std::vector<Probe> probes_;
  int failures_ = 0;
};

}  // namespace

absl::Status Doctor(const Options& options) {
  PrintRow("item", "finding");
  absl::PrintF("|---|---|\n");
  PrintMachine();
  ARMATURE_ASSIGN_OR_RETURN(const Probe float32, MakeProbe("float32", false, false, kFloat32Bound));
  ARMATURE_ASSIGN_OR_RETURN(const Probe int8, MakeProbe("int8", /*quantized=*/true, false, kInt8Bound));
  ARMATURE_ASSIGN_OR_RETURN(const Probe float16, MakeProbe("float16", false, /*half=*/true, kFloat16Bound));
  Examination examination({float32, int8, float16});
  for (const CoreKind& kind : HostCoreKinds()) ARMATURE_RETURN_IF_ERROR(examination.CheckCpu(kind, 1));
  if (ThreadCount(options) > 1) {
    ARMATURE_RETURN_IF_ERROR(examination.CheckCpu(HostCoreKinds().front(), ThreadCount(options)));
  }
  // Now that the cores have worked.
  PrintHealth();

  const absl::StatusOr<std::vector<Device>> devices = OpenClDevices(options);
  if (!devices.ok()) PrintRow("OpenCL", std::string(devices.status().message()));
  for (const Device& device : devices.value_or(std::vector<Device>())) examination.Check(Describe(device), device, 1);
  // With only PoCL installed, say, the user still wants to know what became of the GPU.
  if (const absl::Status gpu = Device::OpenCl().status(); devices.ok() && !gpu.ok()) {
    PrintRow("GPU", std::string(gpu.message()));
  }
  if (examination.failures() == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(examination.failures(), " checks failed"));
}

}  // namespace armature::tool
