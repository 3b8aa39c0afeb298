// The memory that an operator takes while it runs, which can depend on its inputs' values and so is in no arena.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <memory_resource>
#include <vector>

#include "absl/status/status.h"
#include "engine/backends/backend.h"

namespace armature::reference {

// Whatever grows with a tensor is one of these, made with its call's memory. A plain copy would leave that memory.
template <typename T>
using Buffer = std::pmr::vector<T>;

// Asks before it grows, and throws std::bad_alloc if the answer is no.
class WorkingMemory final : public std::pmr::memory_resource {
 public:
  // `reserve` must outlive it.
  explicit WorkingMemory(const ReserveBytes& reserve) : reserve_(reserve) {}

  // Why it threw.
  const absl::Status& refusal() const { return refusal_; }

 private:
  // It asks for this much at a time, and takes the first lot without asking.
  static constexpr size_t kLot = size_t{64} << 10;

  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* block, size_t bytes, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
  void ThrowUnlessOk(const absl::Status& status);

  const ReserveBytes& reserve_;
  size_t held_ = 0;
  size_t granted_ = kLot;
  std::map<void*, std::shared_ptr<std::byte>> large_blocks_;  // These go back to the system when they are freed.
  absl::Status refusal_;
};

}  // namespace armature::reference
