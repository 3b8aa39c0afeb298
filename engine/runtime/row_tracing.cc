// Rows start at the inputs, and wherever a constant is repeated as often as the batch size says. Counting along such a
// constant numbers them, as arange(n) does. Those numbers may only lead each row back to its own data, which is how
// transformers look up their masks.
#include "engine/runtime/row_tracing.h"

#include <algorithm>
#include <utility>

namespace armature {
namespace {

// What a row of a value depends on. Each takes in those before it.
enum class Content {
  kOwnRow,    // The same row of the inputs, at most.
  kNumbered,  // Its number: each element is an int64 that changes by a fixed step from row to row.
  kOther,
};

int64_t ElementsAfter(const Shape& shape, int axis) {
  return ElementCount(absl::MakeConstSpan(shape).subspan(axis + 1));
}

std::optional<Rows> RowsAfterReshape(const Shape& from, const Rows& rows, const Shape& to) {
  const int64_t stride = rows.run * ElementsAfter(from, rows.axis);
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    const int64_t after = ElementsAfter(to, axis);
    if (stride % after == 0 && to[axis] * after % (stride * kTracedBatch) == 0) return Rows{axis, stride / after};
  }
  return std::nullopt;
}

// The rows that a node makes by repeating its input. `larger` is its output's shape for a larger batch.
std::optional<Rows> RepeatedRows(const Node& node, const Shape& shape, const Shape& larger) {
  if (!node.op.Is<ops::Expand>() && !node.op.Is<ops::Tile>()) return std::nullopt;
  const auto grows = std::ranges::mismatch(shape, larger).in1;
  if (grows == shape.end() || *grows % kTracedBatch != 0) return std::nullopt;
  return Rows{static_cast<int>(grows - shape.begin()), *grows / kTracedBatch};
}

class Tracer {
 public:
  explicit Tracer(const Probe& traced)
      : traced_(traced), graph_(traced.graph), rows_(graph_.values().size()), contents_(rows_.size()) {
    for (ValueId input : graph_.inputs()) rows_[input] = Rows{};
  }

  // False if the node mixes rows.
  bool Follow(const Node& node, const Shape& larger_output) {
    if (std::ranges::all_of(node.outputs, [&](ValueId output) { return traced_.IsEmpty(output); })) return true;
    if (NumbersRows(node)) return Set(node, rows_[node.inputs[0]], Content::kNumbered);
    if (PicksOwnRows(node)) {
      const std::optional<Rows> rows = RowsAfter(node, 1);
      return rows &&
             Set(node, rows, contents_[node.inputs[0]] == Content::kOwnRow ? Content::kOwnRow : Content::kOther);
    }
    std::optional<Rows> agreed;
    Content content = Content::kOwnRow;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (node.inputs[input] == kNoValue || !rows_[node.inputs[input]]) continue;
      const std::optional<Rows> after = RowsAfter(node, input);
      if (!after || (agreed && agreed != after)) return false;
      agreed = after;
      content = std::max(content, contents_[node.inputs[input]]);
    }
    if (!agreed) agreed = RepeatedRows(node, graph_.info(node.outputs[0]).shape, larger_output);
    return Set(node, agreed, content == Content::kNumbered && !KeepsSteps(node) ? Content::kOther : content);
  }

  std::optional<RowsOfValues> Finish() && {
    for (ValueId output : graph_.outputs()) {
      if (rows_[output] != Rows{} || !IsOutermost(output) || contents_[output] != Content::kOwnRow) return std::nullopt;
    }
    return std::move(rows_);
  }

 private:
  bool Set(const Node& node, const std::optional<Rows>& rows, Content content) {
    for (ValueId output : node.outputs) {
      if (!traced_.IsEmpty(output)) rows_[output] = rows, contents_[output] = content;
    }
    return true;
  }

  // Whether it has rows, each of which is one run along its axis.
  bool IsOutermost(ValueId value) const {
    return rows_[value] && graph_.info(value).shape[rows_[value]->axis] == kTracedBatch * rows_[value]->run;
  }

  std::optional<Rows> RowsAfter(const Node& node, int input) const {
    const Shape& from = graph_.info(node.inputs[input]).shape;
    const Rows rows = rows_[node.inputs[input]].value_or(Rows{});
    if (node.op.Is<ops::Reshape>() || node.op.Is<ops::Flatten>()) {
      return RowsAfterReshape(from, rows, graph_.info(node.outputs[0]).shape);
    }
    const int axis = node.op.CarriedAxis(graph_.Infos(node.inputs), input, rows.axis);
    const auto keeps_extent = [&](ValueId output) {
      const Shape& to = graph_.info(output).shape;
      return axis < std::ssize(to) && to[axis] == from[rows.axis];
    };
    if (axis == ops::kNoAxis || !std::ranges::all_of(node.outputs, keeps_extent)) return std::nullopt;
    return Rows{axis, rows.run};
  }

  bool NumbersRows(const Node& node) const {
    const auto* sum = node.op.As<ops::CumulativeSum>();
    const ValueId x = node.inputs[0];
    return sum != nullptr && !sum->reverse && graph_.IsConstant(x) && graph_.info(x).type == DataType::kInt64 &&
           IsOutermost(x) && rows_[x]->axis == sum->axis && contents_[x] == Content::kOwnRow;
  }

  // For a node with a numbered input.
  bool KeepsSteps(const Node& node) const {
    const ops::Op& op = node.op;
    if (!graph_.IsConstant(node.outputs[0])) return false;
    if (const auto* eltwise = op.As<ops::Eltwise>();
        eltwise != nullptr && eltwise->activation.is_identity() && eltwise->overflow == ops::Overflow::kWrap) {
      using enum ops::Eltwise::Kind;
      const bool one_is_fixed = contents_[node.inputs[0]] != contents_[node.inputs[1]];
      return eltwise->kind == kAdd || eltwise->kind == kSubtract || (eltwise->kind == kMultiply && one_is_fixed);
    }
    return op.Is<ops::Reshape>() || op.Is<ops::Flatten>() || op.Is<ops::Permute>() || op.Is<ops::Expand>() ||
           op.Is<ops::Concatenate>();
  }

  // Whether the node gathers along the rows of its data, and each row of its indices stays within the same one there.
  bool PicksOwnRows(const Node& node) const {
    const auto* gather = node.op.As<ops::Gather>();
    const auto* by_tuples = node.op.As<ops::GatherNd>();
    if (gather == nullptr && (by_tuples == nullptr || by_tuples->batch_dims != 0)) return false;
    const ValueId data = node.inputs[0], indices = node.inputs[1];
    if (contents_[indices] != Content::kNumbered || !graph_.IsConstant(indices) || !IsOutermost(data)) return false;
    const auto [axis, run] = *rows_[data];
    const Shape& shape = graph_.info(indices).shape;
    const int64_t length = gather != nullptr ? 1 : shape.back(), place = gather != nullptr ? axis - gather->axis : axis;
    const absl::StatusOr<Tensor> tensor = graph_.value(indices).constant.Load();
    if (place < 0 || place >= length || !tensor.ok()) return false;

    const absl::Span<const int64_t> numbers = tensor->values<int64_t>();
    const int64_t to_next_row = rows_[indices]->run * ElementsAfter(shape, rows_[indices]->axis);
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      if (i / to_next_row % kTracedBatch != 0) continue;
      const int64_t first = numbers[i], second = numbers[i + to_next_row];
      if (i % length == place ? first < 0 || first >= run || second != first + run : second != first) return false;
    }
    return true;
  }

  const Probe& traced_;
  const Graph& graph_;
  RowsOfValues rows_;
  std::vector<Content> contents_;
};

}  // namespace

std::optional<RowsOfValues> TraceRows(const Probe& traced, const Probe& larger) {
  if (traced.nodes.size() != larger.nodes.size()) return std::nullopt;
  Tracer tracer(traced);
  for (size_t i = 0; i < traced.nodes.size(); ++i) {
    if (!tracer.Follow(traced.nodes[i], larger.graph.info(larger.nodes[i].outputs[0]).shape)) return std::nullopt;
  }
  return std::move(tracer).Finish();
}

}  // namespace armature
