#include "engine/host/cores.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/host/core_models.h"
#include "engine/host/system_files.h"

namespace armature {
namespace {

// The two pairs of Cortex-A76 in an RK3588 are binned to clocks that differ by a few per cent, and are one kind.
constexpr double kLeastSpeedWithinKind = 0.88;

std::vector<int> ParseCpuList(const std::string& text) {
  std::vector<int> cpus;
  for (const absl::string_view range : absl::StrSplit(text, ',')) {
    int first = 0;
    int last = 0;
    const int ends = std::sscanf(std::string(range).c_str(), "%d-%d", &first, &last);
    for (int cpu = first; ends > 0 && cpu <= std::max(first, last); ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

// A core's lines of /proc/cpuinfo, which a container that hides /sys still has.
struct Identity {
  std::string name;
  int implementer = 0;
  int part = 0;
};

std::map<int, Identity> ReadIdentities(const std::filesystem::path& root) {
  std::map<int, Identity> identities;
  int cpu = 0;
  std::ifstream lines(root / "proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    const std::pair<absl::string_view, absl::string_view> field = absl::StrSplit(line, absl::MaxSplits(':', 1));
    const absl::string_view key = absl::StripAsciiWhitespace(field.first);
    const std::string value(absl::StripAsciiWhitespace(field.second));
    const auto number = static_cast<int>(std::strtol(value.c_str(), nullptr, 0));
    if (key == "processor") cpu = number;
    if (key == "model name") identities[cpu].name = value;
    if (key == "CPU implementer") identities[cpu].implementer = number;
    if (key == "CPU part") identities[cpu].part = number;
  }
  return identities;
}

// Puts the sizes that sysfs has in place of the model's usual ones.
void ReadCaches(const std::filesystem::path& folder, CoreKind& core) {
  const size_t siblings = ParseCpuList(ReadFirstLine(folder / "topology/thread_siblings_list")).size();
  for (int index = 0;; ++index) {
    const std::filesystem::path cache = folder / absl::StrCat("cache/index", index);
    const int64_t level = ReadNumber(cache / "level");
    if (level != 1 && level != 2) return;
    const int64_t bytes = ReadNumber(cache / "size") << 10;  // "512K"
    if (bytes <= 0 || ReadFirstLine(cache / "type") == "Instruction") continue;
    const size_t sharers = ParseCpuList(ReadFirstLine(cache / "shared_cpu_list")).size();
    const size_t cores = std::max<size_t>(1, sharers / std::max<size_t>(1, siblings));
    (level == 1 ? core.l1_bytes : core.l2_bytes) = bytes / static_cast<int64_t>(cores);
  }
}

// A kind for each core, with speeds in any unit.
std::vector<CoreKind> ReadCores(const std::filesystem::path& root, const std::vector<int>& cpus) {
  std::map<int, Identity> identities = ReadIdentities(root);
  std::vector<CoreKind> cores;
  std::vector<int64_t> capacities;
  std::vector<int64_t> clocks;
  for (const int cpu : cpus) {
    const Identity& identity = identities[cpu];
    const CoreModel model = FindCoreModel(identity.implementer, identity.part);
    CoreKind& core = cores.emplace_back(CoreKind{.name = model.name.empty() ? identity.name : std::string(model.name),
                                                 .cpus = {cpu},
                                                 .threads = 1,
                                                 .speed = model.work_per_cycle,
                                                 .in_order = model.in_order,
                                                 .l1_bytes = model.l1_kib << 10,
                                                 .l2_bytes = model.l2_kib << 10});
    if (core.name.empty())
      core.name = identity.part == 0 ? "unknown core" : absl::StrCat("part 0x", absl::Hex(identity.part));
    const std::filesystem::path folder = root / absl::StrCat("sys/devices/system/cpu/cpu", cpu);
    ReadCaches(folder, core);
    capacities.push_back(ReadNumber(folder / "cpu_capacity"));
    clocks.push_back(ReadNumber(folder / "cpufreq/cpuinfo_max_freq"));
  }
  // Where the device tree gives no capacities, the kernel reports the same one for unequal cores.
  const auto [least, most] = std::ranges::minmax(capacities);
  const bool has_clocks = std::ranges::min(clocks) > 0;
  for (size_t i = 0; i < cores.size(); ++i) {
    if (least > 0 && least < most) {
      cores[i].speed = static_cast<double>(capacities[i]);
    } else if (has_clocks) {
      cores[i].speed *= static_cast<double>(clocks[i]);
    }
  }
  return cores;
}

std::vector<int> AllowedCpus() {
  std::vector<int> cpus;
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  const int count = known ? CPU_SETSIZE : static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
  for (int cpu = 0; cpu < count; ++cpu) {
    if (!known || CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

int CoreKind::ThreadsOn(const std::vector<int>& online) const {
  const auto working = std::ranges::count_if(cpus, [&](int cpu) { return std::ranges::count(online, cpu) > 0; });
  return working == std::ssize(cpus) ? threads : std::min(threads, static_cast<int>(working));
}

std::vector<CoreKind> ReadCoreKinds(const std::filesystem::path& root, const std::vector<int>& cpus) {
  std::vector<CoreKind> cores = ReadCores(root, cpus);
  std::ranges::stable_sort(cores, std::greater(), &CoreKind::speed);
  const double fastest = cores.front().speed;
  std::vector<CoreKind> kinds;
  for (CoreKind& core : cores) {
    core.speed /= fastest;
    const auto same = std::ranges::find_if(kinds, [&](const CoreKind& kind) {
      return kind.name == core.name && kind.l1_bytes == core.l1_bytes && kind.l2_bytes == core.l2_bytes &&
             core.speed >= kLeastSpeedWithinKind * kind.speed;
    });
    if (same == kinds.end()) {
      kinds.push_back(std::move(core));
    } else {
      same->cpus.insert(std::ranges::upper_bound(same->cpus, core.cpus[0]), core.cpus[0]);
      ++same->threads;
    }
  }
  for (auto kind = kinds.rbegin(); kind != kinds.rend(); ++kind) {
    const auto namesakes = std::ranges::count(kinds, kind->name, &CoreKind::name);
    if (namesakes > 1) absl::StrAppend(&kind->name, " #", namesakes);
  }
  return kinds;
}

const std::vector<CoreKind>& HostCoreKinds() {
  static const std::vector<CoreKind> kinds = ReadCoreKinds("/", AllowedCpus());
  return kinds;
}

std::vector<CoreKind> TakeFastest(std::vector<CoreKind> kinds, int threads) {
  for (CoreKind& kind : kinds) kind.threads = 0;
  for (int left = std::max(threads, 1); left > 0;) {
    for (CoreKind& kind : kinds) {
      const int taken = std::min(left, static_cast<int>(kind.cpus.size()));
      kind.threads += taken;
      left -= taken;
    }
  }
  std::erase_if(kinds, [](const CoreKind& kind) { return kind.threads == 0; });
  return kinds;
}

std::vector<int> OnlineCpus(const std::filesystem::path& root) {
  return ParseCpuList(ReadFirstLine(root / "sys/devices/system/cpu/online"));
}

void PinToKind(const CoreKind& kind, pthread_t thread) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : kind.cpus) CPU_SET(cpu, &set);
  pthread_setaffinity_np(thread, sizeof(set), &set);
}

std::string FormatCpuList(const std::vector<int>& cpus) {
  std::string text;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    absl::StrAppend(&text, first > 0 ? "," : "", cpus[first], last > first ? absl::StrCat("-", cpus[last]) : "");
  }
  return text;
}

std::string ToString(const CoreKind& kind) {
  return absl::StrCat(kind.cpus.size(), " x ", kind.name, " (cores ", FormatCpuList(kind.cpus), "), ",
                      kind.l1_bytes >> 10, " KiB of L1 and ", kind.l2_bytes >> 10, " KiB of L2 each",
                      kind.speed < 1 ? absl::StrCat(", at ", std::lround(100 * kind.speed), "% of the fastest") : "");
}

}  // namespace armature
