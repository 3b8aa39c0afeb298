// The commands of armature-model. Each prints its result to standard output.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace armature::tool {

// The flags that all commands take.
struct Options {
  std::filesystem::path model;
  std::string device;               // "cpu", "opencl" or "reference". Empty if not given.
  int threads = 0;                  // 0 takes the CPU quota.
  std::vector<std::string> shapes;  // NAME=1,3,224,224
  std::vector<std::string> inputs;  // NAME=FILE.npy
  bool half = false;
  double tune_seconds = 0;
  std::filesystem::path cache_folder;
  bool verbose = false;
};

struct BenchOptions {
  double seconds = 2;
  bool json = false;
  bool profile = false;
};

absl::Status Inspect(const Options& options, bool dot);
absl::Status Run(const Options& options, const std::filesystem::path& output_folder);
absl::Status Bench(const Options& options, const BenchOptions& bench);
// Fails if a device's results are too far from the reference's.
absl::Status Verify(const Options& options);
// Describes the machine, and checks and times each device. Fails if one computes wrongly or not at all.
absl::Status Doctor(const Options& options);

}  // namespace armature::tool
