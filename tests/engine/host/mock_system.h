// A folder that stands for "/", with the files by which Linux describes a board.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/host/cores.h"

namespace armature::test {

// A run of like cores. A zero leaves the file out.
struct Cluster {
  int cores = 0;
  int part = 0;
  int capacity = 0;
  int max_mhz = 0;
  int l1_kib = 0;
  int l2_kib = 0;
  bool shares_l2 = false;
};

class MockSystem {
 public:
  MockSystem() { std::filesystem::create_directories(root_); }
  ~MockSystem() { std::filesystem::remove_all(root_); }

  const std::filesystem::path& root() const { return root_; }

  void Write(const std::string& file, const absl::AlphaNum& text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / "new") << text.Piece() << "\n";
    std::filesystem::rename(root_ / "new", root_ / file);
  }

  // Returns the numbers of all the cores.
  std::vector<int> AddCores(const std::vector<Cluster>& clusters) const {
    std::vector<int> cpus;
    std::string cpuinfo;
    for (const Cluster& cluster : clusters) {
      const std::string members = absl::StrCat(cpus.size(), "-", cpus.size() + cluster.cores - 1);
      for (int i = 0; i < cluster.cores; ++i) {
        const int cpu = cpus.emplace_back(cpus.size());
        absl::StrAppend(&cpuinfo, "processor\t: ", cpu, "\nBogoMIPS\t: 48.00\nCPU implementer\t: 0x41\nCPU part\t: 0x",
                        absl::Hex(cluster.part), "\n\n");
        const std::string folder = absl::StrCat("sys/devices/system/cpu/cpu", cpu, "/");
        if (cluster.capacity > 0) Write(folder + "cpu_capacity", cluster.capacity);
        if (cluster.max_mhz > 0) Write(folder + "cpufreq/cpuinfo_max_freq", cluster.max_mhz * 1000);
        Write(folder + "topology/thread_siblings_list", cpu);
        AddCache(folder + "cache/index0/", 1, "Data", cluster.l1_kib, absl::StrCat(cpu));
        AddCache(folder + "cache/index1/", 1, "Instruction", 48, absl::StrCat(cpu));
        AddCache(folder + "cache/index2/", 2, "Unified", cluster.l2_kib,
                 cluster.shares_l2 ? members : absl::StrCat(cpu));
        AddCache(folder + "cache/index3/", 3, "Unified", 3072, members);
      }
    }
    Write("proc/cpuinfo", cpuinfo);
    Write("sys/devices/system/cpu/online", FormatCpuList(cpus));
    return cpus;
  }

  std::vector<CoreKind> KindsOf(const std::vector<Cluster>& clusters) const {
    return ReadCoreKinds(root_, AddCores(clusters));
  }

 private:
  void AddCache(const std::string& folder, int level, const char* type, int kib, const std::string& sharers) const {
    Write(folder + "level", level);
    Write(folder + "type", type);
    Write(folder + "shared_cpu_list", sharers);
    if (kib > 0) Write(folder + "size", absl::StrCat(kib, "K"));
  }

  static inline int count_ = 0;
  const std::filesystem::path root_ = absl::StrCat(::testing::TempDir(), "armature-root-", getpid(), "-", count_++);
};

// Four Cortex-A55, then two pairs of Cortex-A76 that were binned to different clocks.
inline std::vector<Cluster> Rk3588() {
  return {{4, 0xd05, 414, 1800, 32, 128}, {2, 0xd0b, 1002, 2256, 64, 512}, {2, 0xd0b, 1024, 2304, 64, 512}};
}

}  // namespace armature::test
