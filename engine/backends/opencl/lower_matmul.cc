// Products of computed matrices.
#include "engine/backends/opencl/lower.h"
#include "engine/tensor/status.h"

namespace armature::opencl {
namespace {

// A slice can be read whole along a tensor's last axis, if that is a multiple of four.
std::string WidthMacros(const MatMulParams& params) {
  if (params.depth % 4 != 0 || params.a_depth_stride != 1) return "";
  if (params.b_depth_stride == 1) return " -DWIDE -DB_BY_DEPTH";
  return params.columns % 4 == 0 ? " -DWIDE" : "";
}

}  // namespace

absl::Status Lower(ScheduleBuilder& builder, const ops::MatMul& op) {
  const TensorInfo& a = builder.input_info(0);
  const TensorInfo& b = builder.input_info(1);
  const Shape& shape = builder.output_info().shape;
  ARMATURE_ASSIGN_OR_RETURN(const std::string storage, builder.StorageMacro(a));
  ARMATURE_RETURN_IF_ERROR(builder.StorageMacro(b).status());

  const size_t rank = shape.size();
  const std::vector<int64_t> a_strides = Strides(a.shape, rank);
  const std::vector<int64_t> b_strides = Strides(b.shape, rank);
  Axes batches;
  for (size_t axis = 0; axis + 2 < rank; ++axis) batches.push_back({shape[axis], {a_strides[axis], b_strides[axis]}});
  ARMATURE_ASSIGN_OR_RETURN(const Walk walk, MakeWalk(Merge(batches)));
  const int rows = Int(shape[rank - 2]);
  const int columns = Int(shape[rank - 1]);
  const MatMulParams params{
      .items = Int(Product(shape, 0, rank - 2) * Slices(rows) * Slices(columns)),
      .rows = rows,
      .columns = columns,
      .depth = Int(a.shape[a.rank() - (op.transpose_a ? 2 : 1)]),
      .row_tiles = MakeDivisor(Slices(rows)),
      .column_tiles = MakeDivisor(Slices(columns)),
      .batches = walk,
      .a_row_stride = Int(a_strides[rank - (op.transpose_a ? 1 : 2)]),
      .a_depth_stride = Int(a_strides[rank - (op.transpose_a ? 2 : 1)]),
      .b_depth_stride = Int(b_strides[rank - (op.transpose_b ? 1 : 2)]),
      .b_column_stride = Int(b_strides[rank - (op.transpose_b ? 2 : 1)]),
      .scale = op.scale * MakeQuant(a).scale * MakeQuant(b).scale,
      .a = MakeQuant(a),
      .b = MakeQuant(b),
      .y = MakeQuant(builder.output_info()),
  };
  builder.AddFlatStep({"matmul.cl", "matmul", storage + WidthMacros(params)}, params,
                      {builder.Input(0), builder.Input(1), builder.Output()}, params.depth);
  return absl::OkStatus();
}

}  // namespace armature::opencl
