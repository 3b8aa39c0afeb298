// Follows the rows of a batch through a network, by each operator's own rule and before anything is folded.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/graph/graph.h"

namespace armature {

inline constexpr int64_t kTracedBatch = 2;

// A network as it expands for one batch size.
struct Probe {
  int64_t batch = 0;
  Graph graph;
  std::vector<Node> nodes;  // With those that were folded.

  bool IsEmpty(ValueId value) const { return graph.info(value).elements() == 0; }
};

// Index i of `axis` belongs to row (i / run) % batch: reshapes may merge the batch with the axes on either side.
struct Rows {
  int axis = 0;
  int64_t run = 1;
  bool operator==(const Rows&) const = default;
};

// By ValueId. A value without rows should be the same size for every batch.
using RowsOfValues = std::vector<std::optional<Rows>>;

// Nothing if a node mixes rows, or if a row of an output depends on its place. `traced` has kTracedBatch rows. `larger`
// has more, and only shows which axes grow.
std::optional<RowsOfValues> TraceRows(const Probe& traced, const Probe& larger);

}  // namespace armature
