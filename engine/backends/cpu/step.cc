#include "engine/backends/cpu/step.h"

#include <algorithm>

#include "engine/backends/team.h"

namespace armature::cpu {

char* Frame::Address(const Operand& operand) const {
  if (!operand) return nullptr;
  const Buffer& buffer = buffers_[operand.buffer];
  const void* base = nullptr;
  switch (buffer.kind) {
    case Buffer::Kind::kArena:
      base = arena() + buffer.index;
      break;
    case Buffer::Kind::kInput:
      base = context_.inputs[buffer.index];
      break;
    case Buffer::Kind::kOutput:
      base = context_.outputs[buffer.index];
      break;
    case Buffer::Kind::kConstant:
      base = buffer.constant;
      break;
  }
  return const_cast<char*>(static_cast<const char*>(base)) + operand.offset;
}

const Sharing& Frame::sharing() const {
  static const Sharing kAlone;
  return context_.pool != nullptr ? context_.pool->team().sharing() : kAlone;
}

int64_t Frame::TaskCount(double cycles) const {
  // Handing out a task and moving its data between cores costs about as much as the smallest one.
  constexpr double kSmallestTask = 2000;
  // Past this, several tasks for each thread let the others relieve one that is held up.
  constexpr double kAmpleTask = 50000;
  constexpr double kMostPerThread = 4;
  const int threads = sharing().fast_threads();
  // Slow cores help only where the tasks stay ample when there are enough to share unevenly.
  if (const int64_t round = sharing().Round(); round > threads && cycles >= kAmpleTask * round) return round;
  if (threads == 1) return 1;
  if (cycles < kSmallestTask * threads) return std::max<int64_t>(1, static_cast<int64_t>(cycles / kSmallestTask));
  return threads * static_cast<int64_t>(std::clamp(cycles / kAmpleTask / threads, 1.0, kMostPerThread));
}

void Frame::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t, char*)> task) const {
  if (context_.pool != nullptr) {
    context_.pool->ParallelFor(count,
                               [&](int64_t index, int thread) { task(index, scratch_ + thread * scratch_bytes_); });
  } else {
    for (int64_t index = 0; index < count; ++index) task(index, scratch_);
  }
}

void Frame::ParallelRanges(int64_t count, int64_t step, double cycles,
                           absl::FunctionRef<void(int64_t, int64_t, char*)> task) const {
  const int64_t tasks = std::min(TaskCount(cycles), DivideUp(count, step));
  ParallelFor(tasks, [&](int64_t index, char* scratch) {
    task(PieceStart(count, tasks, index, step), PieceStart(count, tasks, index + 1, step), scratch);
  });
}

}  // namespace armature::cpu
