// Operators that compute each result from the elements at its own place.
#include <cmath>

#include "engine/backends/opencl/lower.h"
#include "engine/tensor/status.h"

namespace armature::opencl {
namespace {

// The node has one input if `kind` is kBinaryFirst, and otherwise two.
absl::Status AddEltwise(ScheduleBuilder& builder, int kind, const ops::Activation& activation,
                        ops::Overflow overflow = ops::Overflow::kWrap) {
  const TensorInfo& a = builder.input_info(0);
  const TensorInfo& b = builder.input_info(kind == kBinaryFirst ? 0 : 1);
  const TensorInfo& y = builder.output_info();
  const std::vector<int64_t> a_strides = Strides(a.shape, y.rank());
  const std::vector<int64_t> b_strides = Strides(b.shape, y.rank());
  Axes axes;
  for (int axis = 0; axis < y.rank(); ++axis) axes.push_back({y.shape[axis], {a_strides[axis], b_strides[axis]}});
  axes = Merge(axes);
  ARMATURE_ASSIGN_OR_RETURN(const Walk walk, MakeWalk(axes));

  const bool integer = !IsFloat(a.type) && !a.quantized();
  const int width = !integer && axes.back().extent % 4 == 0 ? 4 : 1;
  const EltwiseParams params{.items = Int(y.elements() / width),
                             .width = width,
                             .walk = walk,
                             .kind = kind,
                             .activation = MakeFunction(activation),
                             .a = MakeQuant(a),
                             .b = MakeQuant(b),
                             .y = MakeQuant(y),
                             .type = TypeCode(a.type),
                             .saturate = overflow == ops::Overflow::kSaturate};
  const std::vector<BlockId> tensors = {builder.Input(0), builder.Input(1), builder.Output()};
  if (integer) {
    if (kind == kBinaryPower) return Unsupported("there is no kernel for powers of integers");
    builder.AddFlatStep({"typed.cl", "eltwise_integers"}, params, tensors);
    return absl::OkStatus();
  }
  ARMATURE_ASSIGN_OR_RETURN(const std::string storage, builder.StorageMacro(a));
  const bool rare = kind == kBinaryPower || kind == kBinaryModulo || kind == kBinaryRemainder;
  const std::string macros = storage + FunctionMacro(builder.device(), {params.activation});
  builder.AddFlatStep({"eltwise.cl", "eltwise", rare ? macros + " -DPOWERS_AND_REMAINDERS" : macros}, params, tensors);
  return absl::OkStatus();
}

}  // namespace

absl::Status Lower(ScheduleBuilder& builder, const ops::Activation& op) {
  if (op.is_identity() && op.output_quant.empty()) return Lower(builder, ops::Reinterpret());
  return AddEltwise(builder, kBinaryFirst, op);
}

absl::Status Lower(ScheduleBuilder& builder, const ops::Eltwise& op) {
  static_assert(static_cast<int>(ops::Eltwise::Kind::kSquaredDifference) == kBinarySquaredDifference);
  return AddEltwise(builder, static_cast<int>(op.kind), op.activation, op.overflow);
}

absl::Status Lower(ScheduleBuilder& builder, const ops::PRelu&) { return AddEltwise(builder, kBinaryPRelu, {}); }

absl::Status Lower(ScheduleBuilder& builder, const ops::BoundingBoxTransform& op) {
  const TensorInfo& deltas = builder.input_info(1);
  ARMATURE_ASSIGN_OR_RETURN(const std::string storage, builder.StorageMacro(deltas));
  const BoxParams params{.items = Int(deltas.elements() / 4),
                         .classes = MakeDivisor(deltas.shape[1] / 4),
                         .right = std::floor(op.image_width / op.scale + 0.5f) - 1,
                         .bottom = std::floor(op.image_height / op.scale + 0.5f) - 1,
                         .scale = op.scale,
                         .out_scale = op.apply_scale ? op.scale : 1,
                         .clip = op.clip,
                         .end_offset = op.correct_transform_coords ? 1.0f : 0.0f,
                         .weights = {op.weights[0], op.weights[1], op.weights[2], op.weights[3]}};
  builder.AddFlatStep({"boxes.cl", "transform_boxes", storage}, params,
                      {builder.Input(0), builder.Input(1), builder.Output()});
  return absl::OkStatus();
}

}  // namespace armature::opencl
