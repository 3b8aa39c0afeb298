#include "engine/backends/cpu/loop_nest.h"

#include <algorithm>
#include <utility>

#include "engine/backends/denormals.h"

namespace armature::cpu {
namespace {

Offsets Advanced(Offsets offsets, const Loop& loop, int64_t turns) {
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += turns * loop.strides[i];
  return offsets;
}

}  // namespace

Loops LoopsOver(const Shape& shape, const std::vector<std::vector<int64_t>>& strides) {
  Loops loops(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    loops[axis].count = shape[axis];
    for (size_t i = 0; i < strides.size(); ++i) loops[axis].strides[i] = strides[i][axis];
  }
  return loops;
}

std::vector<int64_t> BroadcastStrides(const TensorInfo& info, const Operand& operand, int rank) {
  std::vector<int64_t> strides = Strides(info, operand.pitch);
  for (int axis = 0; axis < info.rank(); ++axis) {
    if (info.shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), rank - info.rank(), 0);
  return strides;
}

Loops Simplified(const Loops& loops) {
  Loops simple;
  for (const Loop& loop : loops) {
    if (loop.count == 1) continue;
    if (!simple.empty() && simple.back().strides == Advanced({}, loop, loop.count)) {
      simple.back() = {simple.back().count * loop.count, loop.strides};
    } else {
      simple.push_back(loop);
    }
  }
  return simple;
}

void EndInRuns(Loops& loops, const Offsets& sizes) {
  const auto runs = [](int64_t stride, int64_t size) { return stride == 0 || stride == size; };
  if (loops.empty() || !std::ranges::equal(loops.back().strides, sizes, runs)) loops.push_back({1, sizes});
}

LoopNest::LoopNest(Loops loops, double cycles) : loops_(std::move(loops)) {
  while (loops_.size() < 2) loops_.insert(loops_.begin(), Loop{});
  for (size_t i = 0; i + 1 < loops_.size(); ++i) all_rows_ *= loops_[i].count;
  constexpr double kCyclesPerRow = 3;
  cycles_ = static_cast<double>(all_rows_) * (static_cast<double>(columns().count) * cycles + kCyclesPerRow);
}

void LoopNest::Run(const Frame& frame, absl::FunctionRef<void(const Offsets&, int64_t, int64_t)> piece) const {
  const auto run = [&](int64_t row, int64_t end_row, int64_t column, int64_t end_column) {
    // Sums of products lose nothing that matters by flushing, but models add 1e-45 to keep a logarithm finite.
    const KeepDenormals keep;
    while (row < end_row) {
      Offsets offsets = Advanced({}, columns(), column);
      int64_t rest = row;
      for (size_t i = loops_.size() - 1; i-- > 0; rest /= loops_[i].count) {
        offsets = Advanced(offsets, loops_[i], rest % loops_[i].count);
      }
      const int64_t count = std::min(end_row - row, rows().count - row % rows().count);
      piece(offsets, count, end_column - column);
      row += count;
    }
  };
  // Whole cache lines of the narrowest float, and whole blocks of a transposition.
  constexpr int64_t kColumnStep = 32;
  if (columns().count / kColumnStep > all_rows_) {
    frame.ParallelRanges(columns().count, kColumnStep, cycles_,
                         [&](int64_t begin, int64_t end, char*) { run(0, all_rows_, begin, end); });
  } else {
    frame.ParallelRanges(all_rows_, 1, cycles_,
                         [&](int64_t begin, int64_t end, char*) { run(begin, end, 0, columns().count); });
  }
}

}  // namespace armature::cpu
