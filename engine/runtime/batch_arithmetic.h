// Follows the batch size through the shape arithmetic that folds away when a network is expanded.
//
// It is seen at two sizes. Every number must be the same at both, or else the same positive multiple of each, and only
// operations that are monotonic or convex in such numbers may touch the multiples. What holds at the two sizes then
// holds at all between them.
#pragma once

#include <cstdint>

#include "engine/graph/graph.h"

namespace armature {

// Something of a graph that was expanded for `batch` rows.
template <typename T>
struct AtBatch {
  const Graph& graph;
  int64_t batch;
  const T& item;
};

enum class Dependence { kNone, kProportional, kOther };

// How a constant depends on the batch size. With kProportional, some of its elements may still be fixed.
Dependence DependenceOf(const AtBatch<ValueId>& a, const AtBatch<ValueId>& b);

// For a node of constants, of which some are proportional: whether its results at the two sizes speak for those
// between.
bool IsPredictable(const AtBatch<Node>& a, const AtBatch<Node>& b, bool second_input_is_fixed);

}  // namespace armature
