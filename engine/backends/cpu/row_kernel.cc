#include "engine/backends/cpu/row_kernel.h"

#include <algorithm>

namespace armature::cpu {

ConvolutionShape::ConvolutionShape(const Graph& graph, const Node& node) {
  const Shape& weights = graph.info(node.inputs[ops::kWeights]).shape;
  const Shape& output = graph.info(node.outputs[0]).shape;
  inputs = weights[1];
  outputs = weights[0];
  if (const auto* connected = node.op.As<ops::FullyConnected>()) {
    height = ElementCount(output) / outputs;
    epilogue = connected->epilogue;
    return;
  }
  const auto& convolution = *node.op.As<ops::Convolution>();
  const ops::Window& window = convolution.window;
  groups = convolution.groups;
  outputs /= groups;
  vertical = SweepOf(window, 0, weights[2]);
  horizontal = SweepOf(window, 1, weights[3]);
  batch = output[0];
  height = output[1];
  width = output[2];
  input_width = graph.info(node.inputs[0]).shape[2];
  padded = vertical.pad != 0 || horizontal.pad != 0 || window.pads_after != ops::Ints{0, 0};
  epilogue = convolution.epilogue;
}

bool ConvolutionShape::pointwise() const {
  return taps() == 1 && !padded && vertical.stride == 1 && horizontal.stride == 1;
}

bool ConvolutionShape::fits_strips() const {
  const kernels::Sweep &down = vertical, &across = horizontal;
  return down.size == 3 && across.size == 3 && down.stride == across.stride && down.dilation == across.dilation &&
         (down.stride == 1 || (down.stride == 2 && down.dilation == 1)) && across.First(0) + across.dilation >= 0 &&
         across.First(width - 1) + across.dilation < input_width;
}

bool ConvolutionShape::fits_winograd() const {
  const auto fits = [](const kernels::Sweep& sweep) {
    return sweep.size == 3 && sweep.stride == 1 && sweep.dilation == 1;
  };
  return groups == 1 && fits(vertical) && fits(horizontal);
}

kernels::Sweep SweepOf(const ops::Window& window, int axis, int64_t size) {
  return {size, window.strides[axis], size > 1 ? window.dilations[axis] : 1, window.pads_before[axis]};
}

int64_t UnbrokenRows(const RowTask& task, int64_t y, int64_t limit, bool input_too) {
  const auto cut = [&](const kernels::Image& image) {
    if (image.ring_rows > 0) limit = std::min(limit, image.ring_rows - y % image.ring_rows);
  };
  cut(task.output);
  if (input_too) cut(task.input);
  return limit;
}

}  // namespace armature::cpu
