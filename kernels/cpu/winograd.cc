// Winograd's transforms of 3x3 filters and of input and output tiles. The products between them are Gemm's.
#include "kernels/cpu/epilogue.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

// F(4,3) uses 0, +-kNear, +-kFar and infinity. With kNear kFar = 1 the transforms cost what the usual 1 and 2 do, and
// their coefficients lie closer together, which loses less to rounding. F(2,3) uses 0, +-1 and infinity.
constexpr float kNear = 0.70710678118654752f;
constexpr float kFar = 1.41421356237309505f;

// A row for each point p: (1, p, p^2) over the product of p's distances to the other points.
constexpr float kWeights4[6][3] = {
    {1, 0, 0},
    {-1 / 1.5f, -kNear / 1.5f, -0.5f / 1.5f},
    {-1 / 1.5f, kNear / 1.5f, -0.5f / 1.5f},
    {1 / 6.0f, kFar / 6, 2 / 6.0f},
    {1 / 6.0f, -kFar / 6, 2 / 6.0f},
    {0, 0, 1},
};
constexpr float kWeights2[4][3] = {{-1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}};

template <int kSpan>
void TransformWeights(const float (&rows)[kSpan][3], const char* filters, int64_t inputs, int64_t width, char* points) {
  const int64_t row_bytes = width * kRealBytes;
  const auto combine = [](const float(&row)[3], const Vec(&taps)[3]) {
    return MulAdd(Splat(row[0]), taps[0], MulAdd(Splat(row[1]), taps[1], Splat(row[2]) * taps[2]));
  };
  for (int64_t input = 0; input < inputs; ++input, filters += 9 * row_bytes, points += row_bytes) {
    for (int64_t at = 0; at < row_bytes; at += kVecBytes) {
      Vec filter[3][3];
      ARMATURE_UNROLL for (int tap = 0; tap < 9; ++tap) filter[tap / 3][tap % 3] = Load(filters + tap * row_bytes + at);
      for (int x = 0; x < kSpan; ++x) {
        const Vec column[3] = {combine(rows[x], filter[0]), combine(rows[x], filter[1]), combine(rows[x], filter[2])};
        for (int y = 0; y < kSpan; ++y)
          Store(points + (x * kSpan + y) * inputs * row_bytes + at, combine(rows[y], column));
      }
    }
  }
}

ARMATURE_INLINE void ToPoints(const Vec (&d)[6], Vec (&r)[6]) {
  const Vec near_even = MulAdd(d[2], Splat(-2), d[4]), near_odd = MulAdd(d[1], Splat(-2), d[3]);
  const Vec far_even = MulAdd(d[2], Splat(-0.5f), d[4]), far_odd = MulAdd(d[1], Splat(-0.5f), d[3]);
  r[0] = MulAdd(d[2], Splat(-2.5f), d[0] + d[4]);
  r[1] = MulAdd(near_odd, Splat(kNear), near_even);
  r[2] = MulAdd(-near_odd, Splat(kNear), near_even);
  r[3] = MulAdd(far_odd, Splat(kFar), far_even);
  r[4] = MulAdd(-far_odd, Splat(kFar), far_even);
  r[5] = MulAdd(d[3], Splat(-2.5f), d[1] + d[5]);
}

ARMATURE_INLINE void ToPoints(const Vec (&d)[4], Vec (&r)[4]) {
  r[0] = d[2] - d[0];
  r[1] = d[2] + d[1];
  r[2] = d[2] - d[1];
  r[3] = d[3] - d[1];
}

ARMATURE_INLINE void FromPoints(const Vec (&m)[6], Vec (&y)[4]) {
  const Vec near_sum = m[1] + m[2], near_difference = (m[1] - m[2]) * Splat(kNear);
  const Vec far_sum = m[3] + m[4], far_difference = (m[3] - m[4]) * Splat(kFar);
  y[0] = m[0] + near_sum + far_sum;
  y[1] = near_difference + far_difference;
  y[2] = MulAdd(near_sum, Splat(0.5f), far_sum + far_sum);
  y[3] = MulAdd(near_difference, Splat(0.5f), MulAdd(far_difference, Splat(2), m[5]));
}

ARMATURE_INLINE void FromPoints(const Vec (&m)[4], Vec (&y)[2]) {
  y[0] = m[0] + m[1] + m[2];
  y[1] = m[1] - m[2] + m[3];
}

// F(4,3)'s 36 values do not fit the registers. NEON does better to load most inputs twice, for half the points at a
// time.
#ifdef ARMATURE_NEON
constexpr int kMostColumns = 4;
#else
constexpr int kMostColumns = 6;
#endif

// One vector of channels of one tile. In an edge tile, only the rows and columns whose bits are set exist.
template <int kSpan, bool kEdge, typename Lanes>
ARMATURE_INLINE void TransformInput(const char* first, const Image& image, uint32_t rows, uint32_t columns, Lanes lanes,
                                    char* values, int64_t point_stride) {
  constexpr int kColumns = kSpan <= kMostColumns ? kSpan : kSpan / 2;
  const int64_t pixel_stride = image.pixel_stride, row_stride = image.row_stride;
  ARMATURE_UNROLL for (int left = 0; left < kSpan; left += kColumns) {
    const char* input = first;
    Vec half_done[kSpan][kSpan];
    ARMATURE_UNROLL for (int y = 0; y < kSpan; ++y, input += row_stride) {
      const uint32_t inside = (rows >> y & 1) != 0 ? columns : 0;
      Vec row[kSpan];
      ARMATURE_UNROLL for (int x = 0; x < kSpan; ++x) {
        row[x] = !kEdge || (inside >> x & 1) != 0 ? InRegister(Load(input + x * pixel_stride, lanes)) : Vec{};
      }
      ToPoints(row, half_done[y]);
      asm("" : "+r"(input));  // Here and below: keeps the compiler from holding all 36 addresses, which spills.
    }
    ARMATURE_UNROLL for (int x = left; x < left + kColumns; ++x) {
      Vec column[kSpan], points[kSpan];
      ARMATURE_UNROLL for (int y = 0; y < kSpan; ++y) column[y] = half_done[y][x];
      ToPoints(column, points);
      ARMATURE_UNROLL for (const Vec& point : points) {
        Store(values, point);
        values += point_stride;
        asm("" : "+r"(values));
      }
    }
  }
}

template <int kSize>
void TransformInputs(const WinogradInputArgs& args) {
  constexpr int kSpan = kSize + 2;
  constexpr uint32_t kAll = (1 << kSpan) - 1;
  const WinogradTiles tiles = args.tiles;
  const Image image = args.input;
  const auto inside = [](int64_t first, int64_t extent) {
    const auto below = [](int64_t count) { return (uint32_t{1} << Greater(0, Lesser(count, kSpan))) - 1; };
    return below(extent - first) & ~below(-first);
  };
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    const int64_t y = (tiles.first + tile) / tiles.per_row * kSize - args.pad_top;
    const int64_t x = (tiles.first + tile) % tiles.per_row * kSize - args.pad_left;
    const uint32_t rows = inside(y, image.height), columns = inside(x, image.width);
    const char* input = image.data + y * image.row_stride + x * image.pixel_stride;
    char* values = tiles.values + tile * tiles.tile_stride;
    const int64_t interior = rows == kAll && columns == kAll ? tiles.channels / kLanes : 0;
    for (int64_t v = 0; v < interior; ++v, input += kVecBytes, values += kVecBytes) {
      TransformInput<kSpan, false>(input, image, rows, columns, Whole{}, values, tiles.point_stride);
    }
    ForEachVector(tiles.channels - interior * kLanes, [&](int64_t offset, auto lanes) {
      TransformInput<kSpan, true>(input + offset, image, rows, columns, lanes, values + offset, tiles.point_stride);
    });
  }
}

// Where one tile goes. Its last rows and columns may lie past the output.
struct OutputTile {
  char* output;
  const char* residual;
  int64_t rows;
  int64_t columns;
};

template <int kSize, bool kEdge, typename Lanes>
ARMATURE_INLINE void TransformOutput(const WinogradOutputArgs& args, const Epilogue& epilogue, const OutputTile& tile,
                                     const char* values, int64_t offset, Lanes lanes) {
  constexpr int kSpan = kSize + 2;
  const int64_t point_stride = args.tiles.point_stride;
  values += offset;
  Vec half_done[kSpan][kSize];
  ARMATURE_UNROLL for (int x = 0; x < kSpan; ++x) {
    Vec points[kSpan];
    ARMATURE_UNROLL for (Vec& point : points) {
      point = InRegister(Load(values));
      values += point_stride;
      asm("" : "+r"(values));
    }
    FromPoints(points, half_done[x]);
  }
  const Vec bias = Load(args.bias + offset);
  ARMATURE_UNROLL for (int y = 0; y < kSize; ++y) {
    if (kEdge && y >= tile.rows) break;
    Vec row[kSpan], sums[kSize];
    ARMATURE_UNROLL for (int x = 0; x < kSpan; ++x) row[x] = half_done[x][y];
    FromPoints(row, sums);
    ARMATURE_UNROLL for (Vec& sum : sums) sum += bias;
    FinishInRegisters(epilogue, sums, tile.residual != nullptr, [&](int x) {
      const int64_t at = y * args.residual.row_stride + x * args.residual.pixel_stride + offset;
      return !kEdge || x < tile.columns ? Load(tile.residual + at, lanes) : Vec{};
    });
    char* output = tile.output + y * args.output.row_stride + offset;
    const int64_t pixel_stride = args.output.pixel_stride;
    ARMATURE_UNROLL for (int x = 0; x < kSize; ++x) {
      if (!kEdge || x < tile.columns) Store(output + x * pixel_stride, sums[x], lanes);
    }
  }
}

template <int kSize>
void TransformOutputs(const WinogradOutputArgs& args) {
  const WinogradTiles& tiles = args.tiles;
  const bool in_registers = args.epilogue.in_registers();
  const Epilogue epilogue = in_registers ? args.epilogue : Epilogue{};
  for (int64_t index = 0; index < tiles.count; ++index) {
    const int64_t y = (tiles.first + index) / tiles.per_row * kSize, x = (tiles.first + index) % tiles.per_row * kSize;
    char* residual = args.residual.Row(y) + x * args.residual.pixel_stride;
    const OutputTile tile{args.output.Row(y) + x * args.output.pixel_stride, in_registers ? residual : nullptr,
                          Lesser(kSize, args.output.height - y), Lesser(kSize, args.output.width - x)};
    const char* values = tiles.values + index * tiles.tile_stride;
    const int64_t interior = tile.rows == kSize && tile.columns == kSize ? tiles.channels / kLanes : 0;
    for (int64_t v = 0; v < interior; ++v) {
      TransformOutput<kSize, false>(args, epilogue, tile, values, v * kVecBytes, Whole{});
    }
    ForEachVector(tiles.channels - interior * kLanes, [&](int64_t offset, auto lanes) {
      TransformOutput<kSize, true>(args, epilogue, tile, values, interior * kVecBytes + offset, lanes);
    });
    for (int64_t row = 0; row < tile.rows && !in_registers; ++row) {
      FinishInMemory(args.epilogue, {tile.output + row * args.output.row_stride, args.output.pixel_stride},
                     {residual + row * args.residual.row_stride, args.residual.pixel_stride}, tile.columns,
                     tiles.channels);
    }
  }
}

}  // namespace

void WinogradWeights(int size, const char* filters, int64_t inputs, int64_t width, char* points) {
  size == 4 ? TransformWeights(kWeights4, filters, inputs, width, points)
            : TransformWeights(kWeights2, filters, inputs, width, points);
}

void WinogradInput(const WinogradInputArgs& args) {
  args.tiles.size == 4 ? TransformInputs<4>(args) : TransformInputs<2>(args);
}

void WinogradOutput(const WinogradOutputArgs& args) {
  args.tiles.size == 4 ? TransformOutputs<4>(args) : TransformOutputs<2>(args);
}

}  // namespace armature::kernels::ARMATURE_ISA
