// What the CPU backend knows of a kind of core: the kernels that it can run and the sizes of its caches.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/host/cores.h"
#include "kernels/cpu/float_kernels.h"

namespace armature::kernels {
struct IntegerKernels;
}

namespace armature::cpu {

struct Machine {
  std::string isa;
  const kernels::FloatKernels* floats = nullptr;
  const kernels::IntegerKernels* integers = nullptr;
  // One core's share.
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  // For float16 arithmetic, or null.
  const kernels::FloatKernels* halves = nullptr;
  // This and the caches may choose tiles and kernels, but never how weights are packed: all kinds share those.
  bool in_order = false;

  bool operator==(const Machine&) const = default;
};

// The instruction sets of this build, plainest first.
std::vector<std::string> KnownIsas();
// One for each of those that this processor has.
std::vector<Machine> AvailableMachines(const CoreKind& kind = HostCoreKinds().front());
// The last of them that is not above `cap`. Empty means no cap.
absl::StatusOr<Machine> BestMachine(const std::string& cap, const CoreKind& kind = HostCoreKinds().front());

}  // namespace armature::cpu
