// Runs graphs on a backend under guard, and compares the results with the reference's.
#pragma once

#include <string>
#include <vector>

#include "engine/backends/backend.h"
#include "tests/support/cases.h"

namespace armature::test {

struct HarnessOptions {
  ThreadPool* pool = nullptr;
  bool half_precision = false;
  // If above zero, replaces the relative tolerance of each case.
  double relative_tolerance = 0;
};

// Validates, compiles and runs. Inputs are read-only. They, the outputs and the arena each end at a page that faults,
// and start after bytes that are checked; outputs and arena hold NaNs at first.
absl::StatusOr<std::vector<Tensor>> RunGuarded(const Backend& backend, const Graph& graph,
                                               absl::Span<const Tensor> inputs, const HarnessOptions& options = {});

// The kernel of each step.
std::vector<std::string> KernelNames(const Backend& backend, const Graph& graph, bool half_precision = false);

// An error prints the graph.
absl::Status CheckAgainstReference(const Backend& backend, const Case& sample, const HarnessOptions& options = {});

struct SweepResult {
  int accepted = 0;
  // Why Backend::Validate refused each of the others.
  std::vector<std::string> refusals;
  // The first accepted case that went wrong, with its seed.
  absl::Status status;
};

// Checks the family's cases for the seeds from 0 up to `count`, which ARMATURE_TEST_SEEDS replaces if it is set.
SweepResult Sweep(const Backend& backend, const Family& family, int count, const HarnessOptions& options = {});

}  // namespace armature::test
