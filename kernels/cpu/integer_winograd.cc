// The 8-bit 3x3 convolution by Winograd's F(4,3), for processors that multiply words about as fast as bytes.
//
// The points are 0, +-1, +-2 and infinity, and weights are scaled to whole numbers, so nothing is ever rounded. Sums
// wrap, which leaves 576 times the true one modulo 2^32.
#include "kernels/cpu/requantize.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

constexpr int kSize = IntegerWinogradArgs::kSize, kSpan = kSize + 2, kPoints = kSpan * kSpan;
constexpr int kPanel = IntegerWinogradArgs::kPanel, kVectors = kPanel / kLanes, kWordLanes = 2 * kLanes;

using Words = BytesOf<kWordLanes>::Words;
typedef uint32_t Sums __attribute__((vector_size(kVecBytes)));

ARMATURE_INLINE void ToPoints(const Words (&d)[kSpan], Words (&r)[kSpan]) {
  const Words far_even = d[4] - d[2], far_odd = d[3] - d[1];
  const Words near_even = d[4] - (d[2] << 2), near_odd = d[3] - (d[1] << 2);
  r[0] = ((d[0] - d[2]) << 2) + far_even;
  r[1] = near_even + near_odd;
  r[2] = near_even - near_odd;
  r[3] = far_even + (far_odd << 1);
  r[4] = far_even - (far_odd << 1);
  r[5] = d[5] - d[3] - (far_odd << 2);
}

// The weights of the last point have a quarter of the others' scale, to fit a word.
ARMATURE_INLINE void FromPoints(const Sums (&m)[kSpan], Sums (&y)[kSize]) {
  const Sums near_sum = m[1] + m[2], near_difference = m[1] - m[2];
  const Sums far_sum = m[3] + m[4], far_difference = (m[3] - m[4]) << 1;
  y[0] = m[0] + near_sum + far_sum;
  y[1] = near_difference + far_difference;
  y[2] = near_sum + (far_sum << 2);
  y[3] = near_difference + ((far_difference + m[5]) << 2);
}

// Multiplying by the inverse of 9 modulo 2^32 leaves 64 times the sum.
ARMATURE_INLINE IntVec Unscale(Sums scaled) { return reinterpret_cast<IntVec>(scaled * 0x38e38e39u) >> 6; }

struct Corner {
  int64_t y, x;
};
ARMATURE_INLINE Corner CornerOf(const IntegerWinogradArgs& args, int64_t tile) {
  const int64_t per_row = (args.output.width + kSize - 1) / kSize;
  return {(args.first_tile + tile) / per_row * kSize, (args.first_tile + tile) % per_row * kSize};
}

// To [point][tile][channel], from the inputs made signed.
[[gnu::noinline]] void TransformInput(const IntegerWinogradArgs& args, int64_t tile, const char* padding, char* to) {
  const Corner corner = CornerOf(args, tile);
  const char* pixels[kSpan][kSpan];
  for (int row = 0; row < kSpan; ++row) {
    const int64_t y = args.vertical.First(corner.y) + row;
    for (int64_t column = 0, x = args.horizontal.First(corner.x); column < kSpan; ++column, ++x) {
      const bool inside = y >= 0 && y < args.input.height && x >= 0 && x < args.input.width;
      pixels[row][column] = inside ? args.input.Row(y) + x * args.input.pixel_stride : padding;
    }
  }
  const int8_t flip = args.input_encoding.is_signed ? 0 : INT8_MIN;
  const int64_t channels = args.channels, point_stride = args.InputPointBytes();
  for (int64_t channel = 0; channel < channels; channel += kWordLanes, to += kVecBytes) {
    Words half_done[kSpan][kSpan];
    ARMATURE_UNROLL for (int y = 0; y < kSpan; ++y) {
      Words row[kSpan];
      ARMATURE_UNROLL for (int x = 0; x < kSpan; ++x) row[x] = LoadWords<Words>(pixels[y][x] + channel, flip);
      ToPoints(row, half_done[y]);
    }
    char* values = to;
    ARMATURE_UNROLL for (int x = 0; x < kSpan; ++x) {
      Words column[kSpan], points[kSpan];
      ARMATURE_UNROLL for (int y = 0; y < kSpan; ++y) column[y] = half_done[y][x];
      ToPoints(column, points);
      ARMATURE_UNROLL for (const Words& point : points) {
        StoreBytes(values, reinterpret_cast<Bytes>(point));
        values = Opaque(values + point_stride);
      }
    }
  }
}

// One point of some tiles by one panel, to [tile][point][channel].
template <int kRows = kWordRows>
[[gnu::noinline]] void MultiplyPoint(const int16_t* inputs, int64_t tiles, int64_t depth, const int16_t* weights,
                                     int32_t* products) {
  for (; tiles >= kRows; tiles -= kRows, inputs += kRows * depth) {
    IntVec sums[kRows][kVectors] = {};
    MultiplyWords(sums, inputs, depth, weights);
    ARMATURE_UNROLL for (int row = 0; row < kRows; ++row, products += kPoints * kPanel) {
      ARMATURE_UNROLL for (int v = 0; v < kVectors; ++v) {
        StoreBytes(products + v * kLanes, reinterpret_cast<Bytes>(sums[row][v]));
      }
    }
  }
  if constexpr (kRows > 1) {
    if (tiles > 0) MultiplyPoint<kRows - 1>(inputs, tiles, depth, weights, products);
  }
}

[[gnu::noinline]] void TransformOutput(const IntegerWinogradArgs& args, int64_t tile, int64_t channel,
                                       const int32_t* products, const GeneralRequantizer& requantizer) {
  Vec numbers[kSize][kSize * kVectors];
  for (int v = 0; v < kVectors; ++v, products += kLanes) {
    Sums half_done[kSpan][kSize];
    ARMATURE_UNROLL for (int x = 0; x < kSpan; ++x) {
      Sums points[kSpan];
      ARMATURE_UNROLL for (int y = 0; y < kSpan; ++y) points[y] = LoadAs<Sums>(products + (x * kSpan + y) * kPanel);
      FromPoints(points, half_done[x]);
    }
    const auto offsets = LoadAs<IntVec>(args.offsets + channel + v * kLanes);
    const Vec scales = Load(args.scales + channel + v * kLanes);
    ARMATURE_UNROLL for (int y = 0; y < kSize; ++y) {
      Sums row[kSpan], sums[kSize];
      ARMATURE_UNROLL for (int x = 0; x < kSpan; ++x) row[x] = half_done[x][y];
      FromPoints(row, sums);
      ARMATURE_UNROLL for (int x = 0; x < kSize; ++x) {
        numbers[y][x * kVectors + v] = ToFloat(Unscale(sums[x]) + offsets) * scales;
      }
    }
  }
  const Corner corner = CornerOf(args, tile);
  const int64_t stride = args.output.pixel_stride, columns = args.output.width - corner.x;
  for (int64_t y = 0, rows = Lesser(kSize, args.output.height - corner.y); y < rows; ++y) {
    char* to = args.output.Row(corner.y + y) + corner.x * stride + channel;
    constexpr int kPixels = kVecBytes / kPanel;
    ARMATURE_UNROLL for (int first = 0; first < kSize; first += kPixels) {
      Vec some[4];
      ARMATURE_UNROLL for (int v = 0; v < 4; ++v) some[v] = numbers[y][first * kVectors + v];
      Bytes bytes[1];
      Requantize(requantizer, some, bytes);
      ARMATURE_UNROLL for (int x = first; x < first + kPixels; ++x) {
        if (x < columns) StorePiece<kPanel>(to + x * stride, Collect(bytes[0]), x - first);
      }
    }
  }
}

}  // namespace

void IntegerWinograd(const IntegerWinogradArgs& args) {
  const int64_t depth = args.channels, point_stride = args.InputPointBytes();
  auto* products = reinterpret_cast<int32_t*>(args.scratch + kPoints * point_stride);
  // Until the products need its place, that holds a pixel of padding.
  __builtin_memset(products, args.input_encoding.zero, depth);
  for (int64_t tile = 0; tile < args.tiles; ++tile) {
    TransformInput(args, tile, reinterpret_cast<const char*>(products), args.scratch + tile * depth * sizeof(int16_t));
  }
  const GeneralRequantizer requantizer(args.output_encoding);
  for (int64_t channel = args.first_output; channel < args.end_output; channel += kPanel) {
    for (int point = 0; point < kPoints; ++point) {
      MultiplyPoint(reinterpret_cast<const int16_t*>(args.scratch + point * point_stride), args.tiles, depth,
                    args.weights + (channel * kPoints + point * kPanel) * depth, products + point * kPanel);
    }
    for (int64_t tile = 0; tile < args.tiles; ++tile) {
      TransformOutput(args, tile, channel, products + tile * kPoints * kPanel, requantizer);
    }
  }
}

}  // namespace armature::kernels::ARMATURE_ISA
