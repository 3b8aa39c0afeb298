// The parts of the server that read or write the host's files: the log, the memory limit and the thermal zones.
#include "server/telemetry/host.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "formats/file.h"
#include "server/devices/memory_budget.h"
#include "server/telemetry/log.h"
#include "tests/engine/host/mock_system.h"
#include "tests/support/expect.h"

namespace armature::server {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Host : public ::testing::Test, protected test::MockSystem {};

TEST_F(Host, BudgetFollowsTheTightestCgroup) {
  Write("proc/self/cgroup", "0::/pods/ours\n");
  Write("sys/fs/cgroup/pods/ours/memory.max", "max\n");
  Write("sys/fs/cgroup/pods/memory.max", "1000000\n");
  EXPECT_EQ(DefaultMemoryBudget(root()), 800000);

  Write("proc/self/cgroup", "4:memory:/docker/unseen\n3:cpu:/\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "500000\n");
  EXPECT_EQ(DefaultMemoryBudget(root()), 400000);
}

TEST_F(Host, OnlyZonesWithAReadingAreReported) {
  Write("sys/class/thermal/thermal_zone0/temp", "48250\n");
  Write("sys/class/thermal/thermal_zone0/type", "cpu-thermal\n");
  Write("sys/class/thermal/cooling_device0/type", "pwm-fan\n");
  Scrape scrape;
  CollectSensors(scrape, root());
  EXPECT_THAT(scrape.ToText(),
              HasSubstr(R"(armature_temperature_celsius{zone="thermal_zone0",type="cpu-thermal"} 48.25)"));
  EXPECT_THAT(scrape.ToText(), Not(HasSubstr("pwm-fan")));
}

TEST_F(Host, LogCountsWhatItHoldsBackAndKeepsTextAsText) {
  std::FILE* file = std::fopen((root() / "log").c_str(), "w");
  Time now = Time() + std::chrono::hours(1);
  Log log({.file = file, .now = [&] { return now; }});
  for (int i = 0; i < Log::kBurstLines + 7; ++i) log.Write(Severity::kWarning, "flood", "again");
  now += std::chrono::seconds(1);
  log.Write(Severity::kWarning, "flood", "a\n\"b\" {} \xff", {{"request_id", "7"}, {"trace_id", ""}});
  std::fclose(file);

  const std::string text = test::Must(formats::ReadFile(root() / "log"));
  EXPECT_EQ(std::ranges::count(text, '\n'), Log::kBurstLines + 1);
  EXPECT_THAT(text,
              HasSubstr("\"message\":\"a\\n\\\"b\\\" {} \xef\xbf\xbd\",\"request_id\":\"7\",\"suppressed\":7}\n"));
  EXPECT_EQ(log.counts().begin()->second, Log::kBurstLines + 8);
}

}  // namespace
}  // namespace armature::server
