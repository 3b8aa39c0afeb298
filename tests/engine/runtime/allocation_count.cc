#include "tests/engine/runtime/allocation_count.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

namespace {
thread_local size_t allocations = 0;
thread_local size_t largest_allocation = 0;
}  // namespace

size_t armature::test::AllocationsOfThisThread() { return allocations; }

size_t armature::test::TakeLargestAllocationOfThisThread() { return std::exchange(largest_allocation, 0); }

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  largest_allocation = std::max(largest_allocation, bytes);
  return std::malloc(bytes > 0 ? bytes : 1);
}

void* operator new(size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t) noexcept { std::free(block); }
