// Pooling, resizing and local normalization.
#include <algorithm>

#include "engine/backends/opencl/lower.h"
#include "engine/backends/resize_taps.h"
#include "engine/tensor/status.h"

namespace armature::opencl {
namespace {

WindowAxis CentredWindow(int64_t extent, int64_t size) {
  // What lies further than the extent from the centre is cut anyway.
  const int64_t before = std::min((size - 1) / 2, extent);
  const int64_t after = std::min(size / 2, extent);
  return {.in_extent = Int(extent),
          .positions = MakeDivisor(extent),
          .taps = MakeDivisor(before + 1 + after),
          .pad = Int(before)};
}

// An `axis` of -1 stands for one of extent 1.
std::pair<WindowAxis, BlockId> AddResizeTable(ScheduleBuilder& builder, const ops::Resize& op, int axis) {
  const int64_t extent = axis < 0 ? 1 : builder.input_info().shape[axis];
  const ResizeTaps table = axis < 0 ? ResizeTaps{.taps = {{0, 1}}} : MakeResizeTaps(op, axis, extent);
  const WindowAxis window{.in_extent = Int(extent),
                          .positions = MakeDivisor(table.taps.size() / table.width),
                          .taps = MakeDivisor(table.width)};
  return {window, builder.AddTable(Table(DataType::kInt32, table.taps))};
}

}  // namespace

absl::Status Lower(ScheduleBuilder& builder, const ops::Pooling& op) {
  const TensorInfo& x = builder.input_info();
  const TensorInfo& y = builder.output_info();
  if (x.rank() != 4 || op.layout != ops::Layout::kNhwc)
    return Unsupported("the kernel takes two spatial axes, channels last");
  ARMATURE_ASSIGN_OR_RETURN(const std::string storage, builder.StorageMacro(x));
  const bool global = op.kernel.empty();
  if (global && (op.kind == ops::Pooling::Kind::kAverage || op.kind == ops::Pooling::Kind::kMax)) {
    using Kind = ops::Reduction::Kind;
    return Lower(builder, ops::Reduction{op.kind == ops::Pooling::Kind::kMax ? Kind::kMax : Kind::kMean, {1, 2}});
  }
  const ops::Window window = global ? ops::Window{{1, 1}, {1, 1}, {0, 0}, {0, 0}} : op.window;
  const ops::Ints taps = global ? ops::Ints{x.shape[1], x.shape[2]} : op.kernel;
  ARMATURE_ASSIGN_OR_RETURN(const WindowAxis rows, MakeWindowAxis(x.shape[1], y.shape[1], taps[0], window, 0));
  ARMATURE_ASSIGN_OR_RETURN(const WindowAxis columns, MakeWindowAxis(x.shape[2], y.shape[2], taps[1], window, 1));
  const int padding = op.count_padding ? 1 : 0;
  static_assert(static_cast<int>(ops::Pooling::Kind::kLp) == kPoolLp);
  const PoolParams params{.items = Int(Product(y.shape, 0, 3) * Slices(y.shape[3])),
                          .rows = rows,
                          .columns = columns,
                          .rows_counted_from = -padding * rows.pad,
                          .rows_counted_to = rows.in_extent + padding * Int(window.pads_after[0]),
                          .columns_counted_from = -padding * columns.pad,
                          .columns_counted_to = columns.in_extent + padding * Int(window.pads_after[1]),
                          .channels = Int(y.shape[3]),
                          .slices = MakeDivisor(Slices(y.shape[3])),
                          .kind = static_cast<int>(op.kind),
                          .power = op.p,
                          .x = MakeQuant(x),
                          .y = MakeQuant(y)};
  builder.AddFlatStep({"window.cl", "pool", storage}, params, {builder.Input(), builder.Output()},
                      WindowSteps(rows, columns));
  return absl::OkStatus();
}

absl::Status Lower(ScheduleBuilder& builder, const ops::Resize& op) {
  const TensorInfo& x = builder.input_info();
  ARMATURE_ASSIGN_OR_RETURN(const std::string storage, builder.StorageMacro(x));
  if (op.sampling == ops::Resize::Sampling::kCrop) return Unsupported("the kernel does not crop");
  int last = x.rank() - 1;
  while (last >= 0 && !op.Changes(last, x.shape[last])) --last;
  for (int axis = 0; axis < last - 1; ++axis) {
    if (op.Changes(axis, x.shape[axis])) return Unsupported("the kernel resizes two neighbouring axes at most");
  }
  const auto [rows, row_table] = AddResizeTable(builder, op, std::max(last - 1, -1));
  const auto [columns, column_table] = AddResizeTable(builder, op, last);
  const int64_t channels = Product(x.shape, last + 1, x.rank());
  const ResizeParams params{.items = Int(builder.output_info().elements() / channels * Slices(channels)),
                            .rows = rows,
                            .columns = columns,
                            .channels = Int(channels),
                            .slices = MakeDivisor(Slices(channels)),
                            .x = MakeQuant(x)};
  builder.AddFlatStep({"window.cl", "resize", storage}, params,
                      {builder.Input(), row_table, column_table, builder.Output()}, WindowSteps(rows, columns));
  return absl::OkStatus();
}

absl::Status Lower(ScheduleBuilder& builder, const ops::Normalization& op) {
  using Over = ops::Normalization::Over;
  const TensorInfo& x = builder.input_info();
  ARMATURE_ASSIGN_OR_RETURN(const std::string storage, builder.StorageMacro(x));
  const int width_axis = x.rank() - (op.layout == ops::Layout::kNhwc ? 2 : 1);
  const int axis = op.over == Over::kChannels ? ops::ChannelAxis(op.layout, x.rank()) : width_axis;
  const bool square = op.over == Over::kWidthAndHeight;
  const auto size = static_cast<float>(op.size);
  const NormalizeParams params{.items = Int(x.elements()),
                               .rows = square ? CentredWindow(x.shape[axis - 1], op.size) : CentredWindow(1, 1),
                               .columns = CentredWindow(x.shape[axis], op.size),
                               .inner = MakeDivisor(Product(x.shape, axis + 1, x.rank())),
                               .kappa = op.kappa,
                               .coefficient = op.scaled ? op.alpha / (square ? size * size : size) : op.alpha,
                               .beta = op.beta};
  builder.AddFlatStep({"window.cl", "normalize_locally", storage}, params, {builder.Input(), builder.Output()},
                      WindowSteps(params.rows, params.columns));
  return absl::OkStatus();
}

}  // namespace armature::opencl
