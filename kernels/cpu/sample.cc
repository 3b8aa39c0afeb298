// Kernels that combine neighbouring pixels without weights of their own: pooling, and the blending behind resizing.
#include "kernels/cpu/entry_points.h"
#include "kernels/cpu/vector_math.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

// Calls body(vectors as a constant, byte offset, lanes) over `count` values, four vectors at a time where it can.
template <int kCount>
struct Vectors {
  static constexpr int kValue = kCount;
};
template <typename Body>
ARMATURE_INLINE void ForEachBlock(int64_t count, Body body) {
  int64_t offset = 0;
  for (; count >= 4 * kLanes; count -= 4 * kLanes, offset += 4 * kVecBytes) body(Vectors<4>{}, offset, Whole{});
  ForEachVector(count, [&](int64_t at, auto lanes) { body(Vectors<1>{}, offset + at, lanes); });
}

// The input rows under one output row.
struct PoolRow {
  const char* first;
  int64_t rows;
  int64_t counted_rows;
  char* output;
};

// Neighbouring pixels whose windows have the same taps.
template <PoolArgs::Kind kKind, int kPixels>
ARMATURE_INLINE void PoolPixels(const PoolArgs& args, const PoolRow& window, int64_t x) {
  const Sweep& sweep = args.horizontal;
  const Image& input = args.input;
  const Sweep::Taps columns = sweep.Within(x, 0, input.width), counted = sweep.Within(x, args.left, args.right);
  const int64_t ring_bytes = input.ring_rows * input.row_stride, row_step = args.vertical.dilation * input.row_stride;
  const int64_t column_step = sweep.dilation * input.pixel_stride, pixel_step = sweep.stride * input.pixel_stride;
  const int64_t start = sweep.First(x) * input.pixel_stride + columns.begin * column_step;
  const Vec share = Splat(1.0f / static_cast<float>(Greater(window.counted_rows * (counted.end - counted.begin), 1)));
  ForEachVector(
      args.channels, [&](int64_t offset, auto lanes) __attribute__((always_inline)) {
        Vec totals[kPixels];
        ARMATURE_UNROLL for (Vec& total : totals) total = Splat(kKind == PoolArgs::kMax ? -kInfinity : 0);
        const char* row = window.first;
        for (int64_t i = 0; i < window.rows; ++i, row += row_step) {
          if (row >= input.data + ring_bytes) row -= ring_bytes;
          const char* from = row + start + offset;
          for (int64_t j = columns.begin; j < columns.end; ++j, from += column_step) {
            ARMATURE_UNROLL for (int p = 0; p < kPixels; ++p) {
              const Vec value = Load(from + p * pixel_step, lanes);
              totals[p] = kKind == PoolArgs::kMax       ? Larger(totals[p], value)
                          : kKind == PoolArgs::kAverage ? totals[p] + value
                                                        : MulAdd(value, value, totals[p]);
            }
          }
        }
        ARMATURE_UNROLL for (int p = 0; p < kPixels; ++p) {
          if (kKind != PoolArgs::kMax) totals[p] *= share;
          Store(window.output + (x + p) * args.output.pixel_stride + offset,
                kKind == PoolArgs::kRootMeanSquare ? Sqrt(totals[p]) : totals[p], lanes);
        }
      });
}

template <PoolArgs::Kind kKind>
void PoolRows(const PoolArgs& args) {
  constexpr int kTogether = 4;
  const Sweep &vertical = args.vertical, &horizontal = args.horizontal;
  for (int64_t y = args.begin; y < args.end; ++y) {
    const Sweep::Taps rows = vertical.Within(y, 0, args.input.height),
                      counted = vertical.Within(y, args.top, args.bottom);
    const PoolRow window{args.input.Row(vertical.First(y) + rows.begin * vertical.dilation), rows.end - rows.begin,
                         counted.end - counted.begin, args.output.Row(y)};
    for (int64_t x = 0; x < args.output.width;) {
      const int64_t first = horizontal.First(x);
      if (x + kTogether <= args.output.width && first >= 0 && first + horizontal.Span(kTogether) <= args.input.width) {
        PoolPixels<kKind, kTogether>(args, window, x);
        x += kTogether;
      } else {
        PoolPixels<kKind, 1>(args, window, x++);
      }
    }
  }
}

}  // namespace

void Pool(const PoolArgs& args) {
  switch (args.kind) {
    case PoolArgs::kMax:
      return PoolRows<PoolArgs::kMax>(args);
    case PoolArgs::kAverage:
      return PoolRows<PoolArgs::kAverage>(args);
    case PoolArgs::kRootMeanSquare:
      return PoolRows<PoolArgs::kRootMeanSquare>(args);
  }
}

void Blend(const BlendArgs& args) {
  const int64_t taps = args.taps;
  for (int64_t run = 0; run < args.runs; ++run) {
    const int64_t* offsets = args.offsets + run * taps;
    const float* weights = args.weights + run * taps;
    char* output = args.output.data + run * args.output.stride;
    ForEachBlock(
        args.length, [&](auto vectors, int64_t offset, auto lanes) __attribute__((always_inline)) {
          Vec sums[vectors.kValue] = {};
          for (int64_t tap = 0; tap < taps; ++tap) {
            const char* from = args.input + offsets[tap] + offset;
            ARMATURE_UNROLL for (int v = 0; v < vectors.kValue; ++v) {
              sums[v] = MulAdd(Load(from + v * kVecBytes, lanes), Splat(weights[tap]), sums[v]);
            }
          }
          ARMATURE_UNROLL for (int v = 0; v < vectors.kValue; ++v)
              Store(output + offset + v * kVecBytes, sums[v], lanes);
        });
  }
}

}  // namespace armature::kernels::ARMATURE_ISA
