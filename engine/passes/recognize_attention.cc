// softmax(scale q k' + mask) v becomes one node, whose scores never leave the cache. It takes its heads side by side,
// as the projections make them, so the Permutes that are emitted here cancel the model's own.
#include <algorithm>

#include "engine/passes/patterns.h"
#include "engine/passes/rules.h"

namespace armature::passes {
namespace {

struct Scores {
  Match<ops::MatMul> product;
  ValueId mask = kNoValue;
  bool mask_replaces = false;
};

// The mask is added to the product, or says where that is overwritten.
Scores MatchScores(Rewriter& graph, ValueId value) {
  const auto product_at = [&](ValueId operand) {
    return graph.shape(operand) == graph.shape(value) ? graph.SolelyMadeBy<ops::MatMul>(operand) : Match<ops::MatMul>();
  };
  const auto sum = MatchEltwise(graph, graph.SoleProducer(value), ops::Eltwise::Kind::kAdd);
  const auto choice = graph.SolelyMadeBy<ops::Select>(value);
  for (int side : {0, 1}) {
    if (sum && product_at(sum.input(side))) return {product_at(sum.input(side)), sum.input(1 - side)};
    if (choice && product_at(choice.input(1 + side)) && graph.Scalar(choice.input(2 - side)).value_or(0) <= -1) {
      const ValueId zero = graph.AddScalar(DataType::kFloat32, 0);
      return {product_at(choice.input(1 + side)), graph.Add(ops::Select{}, WithInput(*choice.node, 1 + side, zero)),
              true};
    }
  }
  return {product_at(value)};
}

// PyTorch replaces the NaNs of a row that is masked altogether by zeros. This is the softmax before such a guard.
Match<ops::Softmax> MatchGuardedSoftmax(const Rewriter& graph, ValueId value) {
  const auto choice = graph.SolelyMadeBy<ops::Select>(value);
  if (!choice || graph.Scalar(choice.input(1)) != 0.0f || graph.shape(choice.input(2)) != graph.shape(value)) return {};
  const auto is_nan = graph.MadeBy<ops::Compare>(choice.input(0));
  const bool fits = is_nan && is_nan->kind == ops::Compare::Kind::kNotEqual && is_nan.input(0) == choice.input(2) &&
                    is_nan.input(1) == choice.input(2);
  return fits ? graph.MadeBy<ops::Softmax>(choice.input(2)) : Match<ops::Softmax>();
}

Shape LeadingAxes(Shape shape) {
  shape.resize(shape.size() - 2);
  return shape;
}

// From [batch, heads, positions, depth], or with the last two `transposed`, to [batch, positions, heads depth].
ValueId JoinHeads(Rewriter& graph, ValueId x, bool transposed, int64_t batch, int64_t heads) {
  const Shape shape = graph.shape(x);
  x = graph.Add(ops::Reshape{{batch, heads, shape.end()[-2], shape.end()[-1]}}, {x});
  x = graph.Add(ops::Permute{transposed ? ops::Ints{0, 3, 1, 2} : ops::Ints{0, 2, 1, 3}}, {x});
  return graph.Add(ops::Reshape{{batch, shape.end()[transposed ? -1 : -2], -1}}, {x});
}

// Leading axes may be taken as batch or as heads. With one, it is heads if a Permute brought it to the front.
int64_t CountHeads(const Rewriter& graph, ValueId q, const Shape& leading) {
  if (leading.size() == 2) return leading[1];
  const auto permute = graph.MadeBy<ops::Permute>(q);
  return permute && permute->order == ops::Ints{1, 0, 2} ? leading[0] : 1;
}

}  // namespace

ValueId RecognizeAttention(Rewriter& graph, const Node& node) {
  const auto* mix = node.op.As<ops::MatMul>();
  if (mix == nullptr || mix->transpose_a || mix->scale != 1 || !IsFloat32(graph, node)) return kNoValue;
  const Match<ops::Softmax> guarded = MatchGuardedSoftmax(graph, node.inputs[0]);
  const Match<ops::Softmax> softmax = guarded ? guarded : graph.SolelyMadeBy<ops::Softmax>(node.inputs[0]);
  const int rank = graph.rank(node.inputs[0]);
  if (!softmax || softmax->log || softmax->beta != 1 || softmax->axis != rank - 1 || rank < 3 || rank > 4)
    return kNoValue;
  const auto [scores, mask, mask_replaces] = MatchScores(graph, softmax.input(0));
  if (!scores) return kNoValue;
  const std::vector<ValueId> operands = {scores.input(0), scores.input(1), node.inputs[1]};
  const Shape result = graph.shape(node.outputs[0]);
  const Shape leading = LeadingAxes(result);
  const auto fits = [&](ValueId x) { return LeadingAxes(graph.shape(x)) == leading && graph.info(x).elements() > 0; };
  if (!std::ranges::all_of(operands, fits)) return kNoValue;

  const int64_t heads = CountHeads(graph, operands[0], leading);
  const int64_t batch = ElementCount(leading) / heads;
  std::vector<ValueId> inputs = {JoinHeads(graph, operands[0], scores->transpose_a, batch, heads),
                                 JoinHeads(graph, operands[1], !scores->transpose_b, batch, heads),
                                 JoinHeads(graph, operands[2], mix->transpose_b, batch, heads)};
  if (mask != kNoValue) {
    Shape shape = graph.shape(mask);
    shape.insert(shape.begin(), rank - shape.size(), 1);
    if (rank == 3) shape.insert(shape.begin() + (heads == 1 ? 1 : 0), 1);
    inputs.push_back(graph.Add(ops::Reshape{shape}, {mask}));
  }
  ValueId mixed = graph.Add(ops::Attention{heads, scores->scale, mask_replaces, static_cast<bool>(guarded)}, inputs);
  mixed = graph.Add(ops::Reshape{{batch, result.end()[-2], heads, result.end()[-1]}}, {mixed});
  return graph.Add(ops::Reshape{result}, {graph.Add(ops::Permute{{0, 2, 1, 3}}, {mixed})});
}

}  // namespace armature::passes
