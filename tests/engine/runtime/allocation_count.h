// Counts calls of operator new, which this test program replaces.
#pragma once

#include <cstddef>

namespace armature::test {

size_t AllocationsOfThisThread();
// In bytes, since the last call.
size_t TakeLargestAllocationOfThisThread();

}  // namespace armature::test
