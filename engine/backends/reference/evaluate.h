// Computes any operator on memory that the caller provides.
#pragma once

#include "engine/backends/reference/compute.h"
#include "engine/graph/graph.h"

namespace armature::reference {

// Also takes outputs that are all empty. `reserve`, if set, is asked for the operator's working memory. Running out of
// that is RESOURCE_EXHAUSTED.
absl::Status Dispatch(const ops::Op& op, absl::Span<const Input> inputs, absl::Span<const Output> outputs,
                      const ReserveBytes& reserve = nullptr);

// `status`, naming the node if it is an error.
absl::Status AtNode(const Node& node, const absl::Status& status);

}  // namespace armature::reference
