// Appends nodes to a graph, folding those whose inputs are all constant.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/graph/graph.h"

namespace armature {

// Computes one node. An absent optional input is null.
using Evaluator = std::function<absl::StatusOr<std::vector<Tensor>>(const ops::Op&, absl::Span<const Tensor* const>)>;

// Errors stick: after the first, every call returns a harmless value (a float32 scalar constant) and status() tells.
// So a chain of calls needs one check, at its end, or before code that relies on a result's shape.
class Emitter {
 public:
  // All must outlive it. `record`, if given, gets every node that is added, whether or not it is folded.
  Emitter(Graph& graph, const Evaluator& evaluate, std::vector<Node>* record = nullptr);

  // Name and target for the nodes that follow.
  void SetNode(std::string name, Target target = Target::kAny);

  // The first output.
  ValueId Add(const ops::Op& op, std::vector<ValueId> inputs);
  std::vector<ValueId> AddAll(const ops::Op& op, std::vector<ValueId> inputs, int output_count);
  ValueId AddConstant(Constant constant);
  // Converts `values` to info.type.
  ValueId AddInts(TensorInfo info, absl::Span<const int64_t> values);
  ValueId AddFloats(TensorInfo info, absl::Span<const float> values);
  ValueId AddScalar(DataType type, double value);

  // By value, since adding to the graph moves what it holds.
  TensorInfo info(ValueId value) const { return graph_.info(value); }
  Shape shape(ValueId value) const { return graph_.info(value).shape; }
  DataType type(ValueId value) const { return graph_.info(value).type; }
  int rank(ValueId value) const { return graph_.info(value).rank(); }
  bool IsConstant(ValueId value) const { return graph_.IsConstant(value); }
  // The values of a constant.
  absl::StatusOr<Tensor> Read(ValueId value) const;

  const Graph& graph() const { return graph_; }
  const absl::Status& status() const { return status_; }

 protected:
  ValueId Fail(absl::Status status);

 private:
  absl::StatusOr<std::vector<ValueId>> Emit(const ops::Op& op, std::vector<ValueId> inputs);
  absl::StatusOr<std::vector<ValueId>> Fold(const ops::Op& op, const std::vector<ValueId>& inputs,
                                            const std::vector<TensorInfo>& results, bool at_once);
  ValueId WithQuantizedSource(const ops::Op& op, ValueId input, ValueId result);
  ValueId AddTensor(absl::StatusOr<Tensor> tensor);

  Graph& graph_;
  const Evaluator& evaluate_;
  std::vector<Node>* record_;
  std::string name_;
  Target target_ = Target::kAny;
  absl::Status status_;
};

}  // namespace armature
