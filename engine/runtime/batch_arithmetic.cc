#include "engine/runtime/batch_arithmetic.h"

#include <cstring>
#include <vector>

#include "engine/backends/reference/reference_backend.h"
#include "engine/tensor/status.h"

namespace armature {
namespace {

// Whether each of the first input's values is below the second's.
absl::StatusOr<std::vector<int64_t>> Order(const AtBatch<Node>& node) {
  ARMATURE_ASSIGN_OR_RETURN(const Tensor x, node.graph.value(node.item.inputs[0]).constant.Load());
  ARMATURE_ASSIGN_OR_RETURN(const Tensor y, node.graph.value(node.item.inputs[1]).constant.Load());
  ARMATURE_ASSIGN_OR_RETURN(const auto below, reference::Evaluate(ops::Compare{ops::Compare::Kind::kLess}, {&x, &y}));
  return below[0].ToInts();
}

bool KeepsWholeNumbers(const ops::Activation& activation) {
  using enum ops::Activation::Kind;
  const auto kind = activation.kind;
  return kind == kIdentity || kind == kClamp || kind == kAbs || kind == kFloor || kind == kCeil || kind == kRound;
}

template <typename... Descriptors>
bool IsAnyOf(const ops::Op& op) {
  return (op.Is<Descriptors>() || ...);
}

}  // namespace

Dependence DependenceOf(const AtBatch<ValueId>& a, const AtBatch<ValueId>& b) {
  const Constant& first = a.graph.value(a.item).constant;
  const Constant& second = b.graph.value(b.item).constant;
  if (!first || !second || first.info() != second.info()) return Dependence::kOther;
  if (first.key() == second.key()) return Dependence::kNone;
  const absl::StatusOr<Tensor> x = first.Load(), y = second.Load();
  if (!x.ok() || !y.ok() || x->info().quantized()) return Dependence::kOther;

  const std::vector<int64_t> x_whole = x->ToInts(), y_whole = y->ToInts();
  const std::vector<float> x_real = x->ToFloats(), y_real = y->ToFloats();
  const size_t size = SizeOf(x->type());
  Dependence dependence = Dependence::kNone;
  for (size_t i = 0; i < x_whole.size(); ++i) {
    if (std::memcmp(x->data() + i * size, y->data() + i * size, size) == 0) continue;
    const bool whole = x_real[i] == static_cast<float>(x_whole[i]) && y_real[i] == static_cast<float>(y_whole[i]);
    const bool divides = x_whole[i] > 0 && x_whole[i] % a.batch == 0 && y_whole[i] % b.batch == 0;
    if (!whole || !divides || x_whole[i] / a.batch != y_whole[i] / b.batch) return Dependence::kOther;
    dependence = Dependence::kProportional;
  }
  return dependence;
}

bool IsPredictable(const AtBatch<Node>& a, const AtBatch<Node>& b, bool second_input_is_fixed) {
  const ops::Op& op = a.item.op;
  if (const auto* activation = op.As<ops::Activation>()) return KeepsWholeNumbers(*activation);
  if (const auto* eltwise = op.As<ops::Eltwise>()) {
    using enum ops::Eltwise::Kind;
    const auto kind = eltwise->kind;
    const bool tame = kind == kAdd || kind == kSubtract || kind == kMultiply || kind == kDivide ||
                      kind == kFloorDivide || kind == kMin || kind == kMax;
    return tame && KeepsWholeNumbers(eltwise->activation);
  }
  // Numbers that differ at both sizes are equal in between if they have changed places.
  if (op.Is<ops::Compare>()) return Order(a) == Order(b);
  if (IsAnyOf<ops::Gather, ops::GatherElements, ops::GatherNd>(op)) return second_input_is_fixed;
  return IsAnyOf<ops::Reshape, ops::Flatten, ops::Permute, ops::Slice, ops::StridedSlice, ops::Split, ops::Concatenate,
                 ops::Stack, ops::Pad, ops::Expand, ops::Tile, ops::Select, ops::DepthConvert, ops::Reduction>(op);
}

}  // namespace armature
