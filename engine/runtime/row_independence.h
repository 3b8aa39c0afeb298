// Decides whether a network treats the rows of a batch apart, so that requests may be joined and split.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "engine/graph/network.h"
#include "engine/runtime/lru_cache.h"
#include "engine/tensor/tensor.h"

namespace armature {

// A count up to which every batch has independent rows, or else 0. It is so high that a larger batch would have a
// tensor with an extent of over 2^29, or of over 8 TiB. `shapes` has one of rank 1 or more for each input; their axis 0
// is ignored.
int64_t MostIndependentRows(const Network& network, const std::vector<Shape>& shapes);

// MostIndependentRows, with its answers remembered. Thread-safe.
class RowIndependence {
 public:
  explicit RowIndependence(const Network& network) : network_(network) {}

  // `inputs` match the network's.
  int64_t MostRows(absl::Span<const TensorView> inputs);
  bool Holds(absl::Span<const TensorView> inputs);

 private:
  const Network& network_;
  LruCache<int64_t> answers_{256};
};

}  // namespace armature
