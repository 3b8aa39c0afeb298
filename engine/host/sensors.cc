#include "engine/host/sensors.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "engine/host/system_files.h"

namespace armature {

std::vector<Temperature> ReadTemperatures(const std::filesystem::path& root) {
  std::vector<Temperature> readings;
  for (const std::filesystem::path& zone : EntriesOf(root / "sys/class/thermal")) {
    if (double millidegrees = 0; std::ifstream(zone / "temp") >> millidegrees) {
      readings.push_back({zone.filename(), ReadFirstLine(zone / "type"), millidegrees / 1000});
    }
  }
  return readings;
}

std::optional<double> ReadClockLimit(const CoreKind& kind, const std::filesystem::path& root) {
  std::optional<double> lowest;
  for (const int cpu : kind.cpus) {
    const std::filesystem::path folder = root / absl::StrCat("sys/devices/system/cpu/cpu", cpu, "/cpufreq");
    const auto allowed = static_cast<double>(ReadNumber(folder / "scaling_max_freq"));
    const auto highest = static_cast<double>(ReadNumber(folder / "cpuinfo_max_freq"));
    if (allowed > 0 && highest > 0) lowest = std::min(allowed / highest, lowest.value_or(1));
  }
  return lowest;
}

std::optional<bool> ReadLowVoltage(const std::filesystem::path& root) {
  for (const std::filesystem::path& monitor : EntriesOf(root / "sys/class/hwmon")) {
    if (ReadFirstLine(monitor / "name") == "rpi_volt") return ReadNumber(monitor / "in0_lcrit_alarm") != 0;
  }
  return std::nullopt;
}

}  // namespace armature
