// Ways of walking over tensors: in runs under any strides, in lines along an axis, and as images.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "engine/backends/reference/array.h"

namespace armature::reference {

using ops::Ints;

// The row-major strides of `shape`, in elements.
Ints DenseStrides(const Shape& shape);
// The strides under which a tensor of `shape` is seen as one of `rank` axes, broadcast along those where it has 1.
Ints BroadcastStrides(const Shape& shape, int rank);

// Neighbouring elements of the walked shape, and where they lie in each operand.
struct Run {
  static constexpr int64_t kLongest = 1024;
  int64_t first = 0;
  int64_t count = 0;
  std::array<Stride, 3> operands;
};

// Covers `shape` with runs, in no promised order. `strides` has a list for each of up to three operands.
void ForEachRun(const Shape& shape, absl::Span<const Ints> strides, absl::FunctionRef<void(const Run&)> visit);

// Calls visit(first, values) for each piece, in order, of `count` elements of `from`. It may overwrite them.
template <typename T, typename Visit>
void ReadInPieces(const Input& from, Stride where, int64_t count, const Visit& visit) {
  T buffer[Run::kLongest];
  for (int64_t first = 0; first < count; first += Run::kLongest) {
    const absl::Span<T> values(buffer, std::min(count - first, Run::kLongest));
    Read(from, where.From(first), values);
    visit(first, values);
  }
}

// The elements that differ only in their index along one axis.
struct Line {
  int64_t outer = 0;
  int64_t inner = 0;
  int64_t step = 1;

  // The line in a tensor that has this extent along the axis.
  Stride In(int64_t extent) const { return {outer * extent * step + inner, step}; }
};

void ForEachLine(const Shape& shape, int64_t axis, absl::FunctionRef<void(const Line&)> visit);

// A value for each of three spatial axes. Tensors with fewer have axes of extent 1 in front.
using Triple = std::array<int64_t, 3>;

Triple ToTriple(absl::Span<const int64_t> values, int64_t in_front);
void ForEachPoint(const Triple& extents, absl::FunctionRef<void(const Triple& point, int64_t index)> visit);

// A tensor with a batch axis, a channel axis and any number of others, whose elements are its pixels.
struct Image {
  Image(const Shape& shape, ops::Layout layout);

  Stride Pixel(int64_t item, int64_t pixel) const {
    return {item * channels * pixels + pixel * pixel_step, channel_step};
  }
  Stride Plane(int64_t item, int64_t channel) const {
    return {item * channels * pixels + channel * channel_step, pixel_step};
  }
  int64_t PixelAt(const Triple& point) const { return (point[0] * extents[1] + point[1]) * extents[2] + point[2]; }

  int64_t batch;
  int64_t channels;
  int64_t pixels;
  Triple extents;  // Spatial axes beyond three are merged into the first.
  int64_t channel_step;
  int64_t pixel_step;
};

// A completed ops::Window over three axes.
struct Window3 {
  explicit Window3(const ops::Window& window);

  Triple strides;
  Triple dilations;
  Triple pads_before;
  Triple pads_after;
};

}  // namespace armature::reference
