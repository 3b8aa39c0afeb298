// Depthwise convolution. A tile is a run of output pixels, so that each input is loaded once for all that read it.
#include "kernels/cpu/epilogue.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

constexpr int kPixels = 8;
// Taller filters take the tile's rows from the image again for each vector.
constexpr int kMaxListedRows = 8;

// One output row: the input rows under it, and where its weights start.
struct RowJob {
  const DepthwiseArgs& args;
  const char* inputs[kMaxListedRows];
  int64_t y;
  int64_t first_tap_row;
  int64_t first_input;
  int64_t input_count;
  const char* taps;
  char* output;
  const char* residual;
  Epilogue epilogue;
};

// One row of a filter of known width. In an edge tile, only the columns whose bit is set in `inside` exist.
template <int kWidth, int kStride, bool kEdge, typename Lanes>
ARMATURE_INLINE void AddRow(const char* input, int64_t pixel_stride, const char* taps, uint32_t inside, Lanes lanes,
                            Vec (&sums)[kPixels]) {
  Vec weights[kWidth];
  ARMATURE_UNROLL for (int tap = 0; tap < kWidth; ++tap) weights[tap] = Load(taps + tap * kVecBytes);
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
#ifdef ARMATURE_NEON
  // An in-order core would wait for each load, and then for each sum. With registers for a whole row, it need not.
  if constexpr (kColumns + kWidth + kPixels < 32) {
    Vec values[kColumns];
    ARMATURE_UNROLL for (int column = 0; column < kColumns; ++column) {
      values[column] = !kEdge || __builtin_expect((inside >> column & 1) != 0, 1) ? Load(input, lanes) : Vec{};
      AdvanceNow(input, pixel_stride);
    }
    ARMATURE_UNROLL for (int i = 0; i < kWidth * kPixels; ++i) {
      sums[i % kPixels] =
          MulAddNow(values[i % kPixels * kStride + i / kPixels], weights[i / kPixels], sums[i % kPixels]);
    }
    return;
  }
#endif
  ARMATURE_UNROLL for (int column = 0; column < kColumns; ++column) {
    if (!kEdge || __builtin_expect((inside >> column & 1) != 0, 1)) {
      const Vec value = InRegister(Load(input, lanes));
      ARMATURE_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int tap = column - pixel * kStride;
        if (tap >= 0 && tap < kWidth) sums[pixel] = MulAdd(value, weights[tap], sums[pixel]);
      }
    }
    input += pixel_stride;
    asm("" : "+r"(input));  // Keeps the compiler from holding every column's address, which spills.
  }
}

// One row of any filter.
template <bool kEdge, typename Lanes>
ARMATURE_INLINE void AddAnyRow(const DepthwiseArgs& args, const char* input, const char* taps, int64_t x, Lanes lanes,
                               Vec (&sums)[kPixels]) {
  const Sweep& sweep = args.horizontal;
  for (int64_t tap = 0; tap < sweep.size; ++tap) {
    const Vec weight = Load(taps + tap * kVecBytes);
    const char* from = input + tap * (sweep.dilation * args.input.pixel_stride + args.tap_stride);
    int64_t column = sweep.First(x) + tap * sweep.dilation;
    ARMATURE_UNROLL for (Vec& sum : sums) {
      if (!kEdge || (column >= 0 && column < args.input.width)) sum = MulAdd(Load(from, lanes), weight, sum);
      column += sweep.stride;
      from += sweep.stride * args.input.pixel_stride;
    }
  }
}

// Pixels [x, x + pixels) for the channels in bytes [begin, end). A kWidth of 0 takes any filter.
template <int kWidth, int kStride, bool kEdge, typename Lanes>
[[gnu::noinline]] void RunTile(const RowJob& job, int64_t x, int64_t pixels, int64_t begin, int64_t end, Lanes lanes) {
  const DepthwiseArgs& args = job.args;
  const int64_t first = args.horizontal.First(x), pixel_stride = args.input.pixel_stride;
  const int64_t row_bytes = args.horizontal.size * kVecBytes;
  const int64_t vectors_of_weights = 1 + args.horizontal.size * args.vertical.size;
  const auto below = [](int64_t column) { return (uint32_t{1} << Greater(0, Lesser(column, 31))) - 1; };
  const uint32_t inside = below(args.input.width - first) & ~below(-first);
  for (int64_t offset = begin; offset < end; offset += kVecBytes) {
    Vec sums[kPixels];
    ARMATURE_UNROLL for (Vec& sum : sums) sum = Load(args.weights + offset * vectors_of_weights);
    const char* taps = job.taps + offset * vectors_of_weights;
    for (int64_t row = 0; row < job.input_count; ++row, taps += row_bytes) {
      if constexpr (kWidth > 0) {
        AddRow<kWidth, kStride, kEdge>(job.inputs[row] + first * pixel_stride + offset, pixel_stride, taps, inside,
                                       lanes, sums);
      } else {
        const char* input =
            row < kMaxListedRows ? job.inputs[row] : args.input.Row(job.first_input + row * args.vertical.dilation);
        input += (job.first_tap_row + row) * args.horizontal.size * args.tap_stride;
        AddAnyRow<kEdge>(args, input + first * pixel_stride + offset, taps, x, lanes, sums);
      }
    }
    FinishInRegisters(job.epilogue, sums, job.residual != nullptr, [&](int i) {
      return !kEdge || i < pixels ? Load(job.residual + (x + i) * args.residual.pixel_stride + offset, lanes) : Vec{};
    });
    const int64_t output_stride = args.output.pixel_stride;
    char* output = job.output + x * output_stride + offset;
    ARMATURE_UNROLL for (int i = 0; i < kPixels; ++i, output += output_stride) {
      if (kEdge && i >= pixels) break;
      Store(output, sums[i], lanes);
    }
  }
}

template <int kWidth, int kStride>
void RunRow(const RowJob& job) {
  const DepthwiseArgs& args = job.args;
  const int64_t whole = args.channels / kLanes * kVecBytes;
  for (int64_t x = 0; x < args.output.width; x += kPixels) {
    const int64_t pixels = Lesser(kPixels, args.output.width - x), first = args.horizontal.First(x);
    if (pixels == kPixels && first >= 0 && first + args.horizontal.Span(kPixels) <= args.input.width) {
      RunTile<kWidth, kStride, false>(job, x, pixels, 0, whole, Whole{});
    } else {
      RunTile<kWidth, kStride, true>(job, x, pixels, 0, whole, Whole{});
    }
    if (args.channels % kLanes != 0) {
      RunTile<kWidth, kStride, true>(job, x, pixels, whole, whole + 1, MakeTail(args.channels % kLanes));
    }
    if (!args.epilogue.in_registers()) {
      const int64_t stride = args.residual.pixel_stride;
      FinishInMemory(args.epilogue, {job.output + x * args.output.pixel_stride, args.output.pixel_stride},
                     {args.residual.Row(job.y) + x * stride, stride}, pixels, args.channels);
    }
  }
}

auto PickRow(const DepthwiseArgs& args) {
  const Sweep& sweep = args.horizontal;
  if (sweep.dilation == 1 && sweep.stride <= 2 && args.vertical.size <= kMaxListedRows && args.tap_stride == 0) {
    if (sweep.size == 3) return sweep.stride == 1 ? RunRow<3, 1> : RunRow<3, 2>;
    if (sweep.size == 5) return sweep.stride == 1 ? RunRow<5, 1> : RunRow<5, 2>;
    if (sweep.size == 7 && sweep.stride == 1) return RunRow<7, 1>;
  }
  return RunRow<0, 0>;
}

}  // namespace

void Depthwise(const DepthwiseArgs& args) {
  const auto run_row = PickRow(args);
  const bool in_registers = args.epilogue.in_registers();
  RowJob job{.args = args, .epilogue = in_registers ? args.epilogue : Epilogue{}};
  for (job.y = args.begin; job.y < args.end; ++job.y) {
    const Sweep::Taps rows = args.vertical.Within(job.y, 0, args.input.height);
    job.first_tap_row = rows.begin;
    job.first_input = args.vertical.First(job.y) + rows.begin * args.vertical.dilation;
    job.input_count = rows.end - rows.begin;
    for (int64_t row = 0; row < Lesser(job.input_count, kMaxListedRows); ++row) {
      job.inputs[row] = args.input.Row(job.first_input + row * args.vertical.dilation);
    }
    job.taps = args.weights + (1 + rows.begin * args.horizontal.size) * kVecBytes;
    job.output = args.output.Row(job.y);
    job.residual = in_registers ? args.residual.Row(job.y) : nullptr;
    run_row(job);
  }
}

}  // namespace armature::kernels::ARMATURE_ISA
