// Non-maximum suppression, which the detection operators share.
#pragma once

#include <algorithm>

#include "engine/backends/reference/working_memory.h"
#include "engine/ops/detection.h"

namespace armature::reference {

// In float32, so that an overlap which equals the threshold there equals it here.
struct Box {
  float low[2];
  float high[2];

  Box(const float* values, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      low[axis] = centred ? values[axis] - values[axis + 2] / 2 : std::min(values[axis], values[axis + 2]);
      high[axis] = centred ? values[axis] + values[axis + 2] / 2 : std::max(values[axis], values[axis + 2]);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

// The boxes that one class keeps, best first. It works in the memory of `boxes`.
Buffer<int64_t> Suppress(const ops::NonMaxSuppression& op, const Buffer<Box>& boxes, const float* scores);

}  // namespace armature::reference
