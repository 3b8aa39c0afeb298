// Cuts a batch of large pictures into pieces of a row for each thread, whose tensors stay in the cache between layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "engine/graph/network.h"
#include "engine/runtime/device.h"
#include "engine/runtime/lru_cache.h"
#include "engine/runtime/row_independence.h"
#include "engine/tensor/tensor.h"

namespace armature {

// Some rows of each input. It keeps its memory from batch to batch.
class BatchPiece {
 public:
  // The result lasts until the next call.
  absl::Span<const TensorView> Take(absl::Span<const TensorView> inputs, int64_t first, int64_t rows);

 private:
  std::vector<Shape> shapes_;
  std::vector<TensorView> views_;
};

// Thread-safe. Keys are composed in a string of the caller's, so that a known answer allocates nothing.
class BatchCutter {
 public:
  BatchCutter(const Network& network, RowIndependence& independence) : network_(network), independence_(independence) {}

  // Whether `inputs`, which match the network's, are to be run `threads` rows at a time.
  bool Cuts(const Device& device, absl::Span<const TensorView> inputs, int threads, std::string& key);

 private:
  const Network& network_;
  RowIndependence& independence_;
  LruCache<int64_t> most_rows_{256};  // Of a batch that is cut.
};

}  // namespace armature
