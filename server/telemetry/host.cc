#include "server/telemetry/host.h"

#include <unistd.h>

#include <ctime>
#include <fstream>
#include <string>

#include "engine/host/sensors.h"
#include "server/telemetry/log.h"

namespace armature::server {

void CollectProcess(Scrape& scrape) {
  scrape.Counter("process_cpu_seconds_total", "User and system CPU time.", {},
                 static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  double mapped_pages = 0;
  double resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages) {
    scrape.Gauge("process_resident_memory_bytes", "Memory in RAM.", {}, resident_pages * getpagesize());
  }
}

void CollectSensors(Scrape& scrape, const std::filesystem::path& root) {
  for (const Temperature& reading : ReadTemperatures(root)) {
    scrape.Gauge("armature_temperature_celsius", "What the board's thermal zones report.",
                 {{"zone", reading.zone}, {"type", Printable(reading.type)}}, reading.celsius);
  }
  if (const std::optional<bool> low = ReadLowVoltage(root)) {
    scrape.Gauge("armature_low_voltage", "Whether a Raspberry Pi's supply has just sagged.", {}, *low ? 1 : 0);
  }
}

}  // namespace armature::server
