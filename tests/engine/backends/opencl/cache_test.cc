// The tuner and the disk cache.
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "engine/backends/opencl/disk_cache.h"
#include "tests/engine/backends/opencl/fixture.h"

namespace armature::opencl {
namespace {

namespace fs = std::filesystem;
using std::chrono_literals::operator""h;

struct EventCounter : Observer {
  bool Wants(Severity) const override { return true; }
  void Report(Severity, std::string_view event, std::string_view) override { ++counts[std::string(event)]; }
  std::map<std::string, int> counts;
};

class Cache : public testing::Test {
 protected:
  ~Cache() override { fs::remove_all(folder_); }

  // As a new process would.
  std::shared_ptr<Backend> Start(const DeviceInfo& device = FirstDevice()) {
    events_->counts.clear();
    return Open(device, {.cache_folder = folder_, .observer = events_});
  }
  // How many programs a new start compiles to give a right answer.
  int CompilesOfAStart(const DeviceInfo& device = FirstDevice()) {
    EXPECT_TRUE(test::IsOk(test::CheckAgainstReference(*Start(device), sample_)));
    return events_->counts["opencl_compile"];
  }
  fs::path Entry(const std::string& extension) const {
    for (const fs::path& path : fs::directory_iterator(folder_)) {
      if (path.extension() == extension) return path;
    }
    throw std::runtime_error("the cache has no " + extension);
  }

  const fs::path folder_ = testing::TempDir() + "opencl_cache_" + std::to_string(getpid());
  const std::shared_ptr<EventCounter> events_ = std::make_shared<EventCounter>();
  const test::Case sample_ = SmallCase();
};

TEST_F(Cache, ASecondStartCompilesNothingUnlessTheDriverChanged) {
  EXPECT_EQ(CompilesOfAStart(), 1);
  EXPECT_EQ(CompilesOfAStart(), 0);
  DeviceInfo updated = FirstDevice();
  updated.identity += " and a half";
  EXPECT_EQ(CompilesOfAStart(updated), 1);
}

TEST_F(Cache, ADamagedProgramIsCompiledAgainAndReplaced) {
  CompilesOfAStart();
  const fs::path program = Entry(".program");
  const std::function<void()> damages[] = {
      [&] { fs::resize_file(program, fs::file_size(program) / 2); },
      [&] { fs::resize_file(program, 0); },
      [&] { std::fstream(program).seekp(200) << "noise"; },
      [&] { std::fstream(program) << "armature-opencl 2"; },
      // Whole, but not something that the driver takes.
      [&] { DiskCache(folder_).Write(program.filename(), "not a program").IgnoreError(); },
  };
  for (const auto& damage : damages) {
    damage();
    EXPECT_EQ(CompilesOfAStart(), 1);
  }
  EXPECT_EQ(CompilesOfAStart(), 0);
}

TEST_F(Cache, AFolderThatCannotBeWrittenIsReportedOnce) {
  // Permissions would not stop root.
  std::ofstream(folder_) << "a file in the folder's place";
  const std::shared_ptr<Backend> backend = Start();
  Compile(*backend, sample_.graph, 1h);
  EXPECT_TRUE(test::IsOk(test::CheckAgainstReference(*backend, sample_)));
  EXPECT_EQ(events_->counts["opencl_cache_unwritable"], 1);
}

TEST_F(Cache, TheLeastRecentlyUsedEntriesMakeRoom) {
  const DiskCache cache(folder_, /*max_bytes=*/3500);
  const auto name = [](const char* key) { return Digest(key) + ".program"; };
  const auto write = [&](const char* key) { ASSERT_TRUE(test::IsOk(cache.Write(name(key), std::string(1000, 'x')))); };
  const auto age = [&](const std::string& file, int hours) {
    fs::last_write_time(folder_ / file, fs::file_time_type::clock::now() - std::chrono::hours(hours));
  };
  for (const char* key : {"a", "b", "c"}) write(key);
  const std::string abandoned = "." + name("e") + ".123";
  for (const std::string& file : {abandoned, std::string("notes.program")}) {
    std::ofstream(folder_ / file) << std::string(5000, 'x');
    age(file, 9);
  }
  age(name("a"), 3);
  age(name("b"), 2);
  age(name("c"), 1);
  EXPECT_TRUE(cache.Read(name("a")));
  write("d");
  for (const char* key : {"a", "c", "d"}) EXPECT_TRUE(cache.Read(name(key))) << key;
  EXPECT_FALSE(cache.Read(name("b")));
  EXPECT_FALSE(fs::exists(folder_ / abandoned));
  EXPECT_TRUE(fs::exists(folder_ / "notes.program"));
}

TEST_F(Cache, TuningTriesEveryVariantAndTheNextStartUsesItsChoice) {
  const std::vector<Launch> variants = ScheduleFor(sample_.graph, FirstDevice()).steps[0].variants;
  const std::string tuned = Compile(*Start(), sample_.graph, 1h)->steps()[0].kernel;
  EXPECT_EQ(Compile(*Start(), sample_.graph)->steps()[0].kernel, tuned);

  // Timing may well keep the first variant, so the records are then made to name others.
  const DiskCache cache(folder_);
  const std::string name = Entry(".tuning").filename();
  const auto kernel_after_recording = [&](size_t choice) {
    std::istringstream records(cache.Read(name).value());
    std::ostringstream changed;
    std::string key;
    for (size_t best = 0, tried = 0; records >> key >> best >> tried;) {
      EXPECT_EQ(tried, variants.size());
      changed << key << " " << choice << " " << tried << "\n";
    }
    EXPECT_TRUE(test::IsOk(cache.Write(name, changed.str())));
    return Compile(*Start(), sample_.graph)->steps()[0].kernel;
  };
  EXPECT_EQ(kernel_after_recording(2), variants[2].name);
  EXPECT_EQ(kernel_after_recording(99), variants[0].name);
}

}  // namespace
}  // namespace armature::opencl
