#include "engine/backends/reference/working_memory.h"

#include <new>
#include <utility>

#include "engine/tensor/tensor.h"

namespace armature::reference {

void* WorkingMemory::do_allocate(size_t bytes, size_t) {
  if (reserve_ && held_ + bytes > granted_) {
    const size_t wanted = ((held_ + bytes) / kLot + 1) * kLot;
    ThrowUnlessOk(reserve_(wanted));
    granted_ = wanted;
  }
  held_ += bytes;
  if (bytes < kLot) return operator new(bytes);
  absl::StatusOr<std::shared_ptr<std::byte>> block = AllocateBytes(bytes);
  ThrowUnlessOk(block.status());
  void* const address = block->get();
  large_blocks_.emplace(address, *std::move(block));
  return address;
}

void WorkingMemory::do_deallocate(void* block, size_t bytes, size_t) {
  held_ -= bytes;
  if (bytes < kLot) return operator delete(block);
  large_blocks_.erase(block);
}

void WorkingMemory::ThrowUnlessOk(const absl::Status& status) {
  if (status.ok()) return;
  refusal_ = status;
  throw std::bad_alloc();
}

}  // namespace armature::reference
