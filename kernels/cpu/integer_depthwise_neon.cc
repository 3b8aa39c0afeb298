// The 8-bit 3x3 depthwise convolution of NEON, whose 32 registers hold a whole filter and whose 64-bit loads are cheap.
//
// It goes along two output rows of eight channels. Each column of the four or five input rows under them is loaded and
// prepared once, for both rows and for all the outputs that it feeds. Instructions stay in the order written, which is
// the one that an in-order core needs.
#include "kernels/cpu/requantize.h"
#include "kernels/cpu/strips.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

// The upper row's two vectors, then the lower row's.
using Sums = IntVec[4];

ARMATURE_ORDERED_1(WidenSigned, int16x8_t, "sxtl %0.8h, %1.8b")
ARMATURE_ORDERED_1(WidenUnsigned, int16x8_t, "uxtl %0.8h, %1.8b")
ARMATURE_ORDERED_2(ZipBytes, Bytes, "zip1 %0.16b, %1.16b, %2.16b")
ARMATURE_ORDERED_2(ZipLowWords, Bytes, "zip1 %0.8h, %1.8h, %2.8h")
ARMATURE_ORDERED_2(ZipHighWords, Bytes, "zip2 %0.8h, %1.8h, %2.8h")

// Widens the inputs, and takes any weights.
template <int kStride, bool kSigned>
struct WordFilter {
  static constexpr int kInputs = kStride + 3;
  struct Column {
    int16x8_t rows[kInputs];
  };

  ARMATURE_INLINE explicit WordFilter(const EightFilters& filters) {
    ARMATURE_UNROLL for (int tap = 0; tap < 9; ++tap) weights[tap] = vld1q_s16(filters.words[tap / 3][tap % 3]);
  }

  ARMATURE_INLINE static Column Prepare(const Bytes (&stored)[kInputs]) {
    Column column;
    ARMATURE_UNROLL for (int row = 0; row < kInputs; ++row) {
      column.rows[row] = kSigned ? WidenSigned(stored[row]) : WidenUnsigned(stored[row]);
    }
    return column;
  }

  // Calls meanwhile(row) for each input row, between the multiplies.
  template <typename Meanwhile>
  ARMATURE_INLINE void Add(Sums& sums, const Column& column, int x, Meanwhile meanwhile) const {
    ARMATURE_UNROLL for (int i = 0; i < 6; ++i) {
      const int y = i / 2, output = i % 2;
      const int16x8_t input = column.rows[output * kStride + y], weight = weights[3 * x + y];
      asm volatile("smlal %0.4s, %1.4h, %2.4h" : "+w"(sums[2 * output]) : "w"(input), "w"(weight));
      if (i < kInputs) meanwhile(i);
      asm volatile("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sums[2 * output + 1]) : "w"(input), "w"(weight));
    }
  }

  int16x8_t weights[9];
};

#ifdef __ARM_FEATURE_DOTPROD
// Gives each channel a lane of four rows. At stride 1 the same lanes serve the lower output, with the weights moved up.
template <int kStride, bool kSigned>
struct ByteFilter {
  static constexpr int kInputs = kStride + 3;
  struct Column {
    Bytes lanes[2 * kStride];
  };

  ARMATURE_INLINE explicit ByteFilter(const EightFilters& filters) {
    ARMATURE_UNROLL for (int x = 0; x < 3; ++x) {
      ARMATURE_UNROLL for (int half = 0; half < 2; ++half) {
        const Bytes loaded = weights[x][half] = vld1q_s8(filters.bytes[x][4 * half]);
        weights[x][2 + half] =
            kStride == 1 ? vreinterpretq_s8_s32(vshlq_n_s32(vreinterpretq_s32_s8(loaded), 8)) : loaded;
      }
    }
  }

  ARMATURE_INLINE static Column Prepare(const Bytes (&stored)[kInputs]) {
    Bytes pairs[kStride + 1];
    ARMATURE_UNROLL for (int pair = 0; pair <= kStride; ++pair) {
      pairs[pair] = ZipBytes(stored[2 * pair], stored[Lesser(2 * pair + 1, kInputs - 1)]);
    }
    if constexpr (!kSigned) {
      ARMATURE_UNROLL for (Bytes& pair : pairs) pair = FlipNow(pair, FlipIf(true));
    }
    Column column;
    ARMATURE_UNROLL for (int pair = 0; pair < kStride; ++pair) {
      column.lanes[2 * pair] = ZipLowWords(pairs[pair], pairs[pair + 1]);
      column.lanes[2 * pair + 1] = ZipHighWords(pairs[pair], pairs[pair + 1]);
    }
    return column;
  }

  template <typename Meanwhile>
  ARMATURE_INLINE void Add(Sums& sums, const Column& column, int x, Meanwhile meanwhile) const {
    ARMATURE_UNROLL for (int v = 0; v < kInputs; ++v) {
      meanwhile(v);
      if (v == 4) break;
      asm volatile("sdot %0.4s, %1.16b, %2.16b"
                   : "+w"(sums[v])
                   : "w"(column.lanes[v % (2 * kStride)]), "w"(weights[x][v]));
    }
  }

  Bytes weights[3][4];
};
#else
template <int kStride, bool kSigned>
using ByteFilter = WordFilter<kStride, kSigned>;
#endif

template <typename Filter, int kStride, typename Requantizer>
[[gnu::noinline]] void FilterEight(const Depthwise3x3Args& args, const Patch& patch, const EightFilters& filters,
                                   int64_t channel) {
  using Column = typename Filter::Column;
  // GCC would keep these on the stack if they were const.
  Filter filter(filters);
  Requantizer requantizer(args.output_encoding);
  IntVec offsets[2] = {vld1q_s32(filters.offsets), vld1q_s32(filters.offsets + 4)};
  Vec scales[2] = {Load(filters.scales), Load(filters.scales + 4)};
  const int64_t input_step = args.horizontal.dilation * args.input.pixel_stride;
  const int64_t output_step = args.horizontal.dilation * args.output.pixel_stride;
  const int padding = args.input_encoding.zero;
  for (const Strip *next = patch.strips, *end = next + patch.count; next != end; ++next) {
    const Strip& strip = *next;
    const char* inputs[Filter::kInputs];
    ARMATURE_UNROLL for (int row = 0; row < Filter::kInputs; ++row) inputs[row] = Opaque(strip.inputs[row]);
    char *upper = strip.outputs[0], *lower = strip.outputs[1];
    int64_t from = channel, to = channel;
    Bytes stored[Filter::kInputs];
    const auto load = [&](int row) __attribute__((always_inline)) {
      stored[row] = LoadLow<Bytes>(inputs[row] + from);
      if (row == Filter::kInputs - 1) AdvanceNow(from, input_step);
    };
    const auto pad = [&](int row) __attribute__((always_inline)) {
      stored[row] = row == 0 ? SplatByte(padding) : stored[0];
    };
    const auto idle = [](int) {};
    Sums sums;
    // Takes an output from its second column on. The next one starts meanwhile, unless this is the last.
    // Through a reference to `load`, GCC would keep the rows on the stack.
    const auto finish = [&, load ](const Column& middle, auto fetch_right, bool last) __attribute__((always_inline)) {
      filter.Add(sums, middle, 1, fetch_right);
      Column right = Filter::Prepare(stored);
      filter.Add(sums, right, 2, idle);
      Vec numbers[4];
      ARMATURE_UNROLL for (int v = 0; v < 4; ++v) numbers[v] = ToFloatNow(sums[v]);
      ARMATURE_UNROLL for (int v = 0; v < 4; ++v) numbers[v] = MultiplyNow(numbers[v], scales[v % 2]);
      int16x8_t words[2];
      requantizer.Round(numbers, words);
      if (!last) sums[0] = CopyNow(offsets[0]);
      Bytes bytes[2] = {requantizer.Low(words[0]), requantizer.Low(words[1])};
      ARMATURE_UNROLL for (int v = 1; v < 4; ++v) {
        if (!last) sums[v] = CopyNow(offsets[v % 2]);
      }
      requantizer.Bound(bytes);
      StoreLow(lower + to, bytes[1]);
      if (!last && kStride == 1) filter.Add(sums, middle, 0, idle);
      if (!last && kStride == 2) filter.Add(sums, right, 0, load);
      StoreLow(upper + to, bytes[0]);
      AdvanceNow(to, output_step);
      return last || kStride == 1 ? right : Filter::Prepare(stored);
    };

    if (strip.starts_inside) {
      from -= input_step;
      ARMATURE_UNROLL for (int row = 0; row < Filter::kInputs; ++row) load(row);
    } else {
      ARMATURE_UNROLL for (int row = 0; row < Filter::kInputs; ++row) pad(row);
    }
    ARMATURE_UNROLL for (int v = 0; v < 4; ++v) sums[v] = CopyNow(offsets[v % 2]);
    filter.Add(sums, Filter::Prepare(stored), 0, load);
    Column middle = Filter::Prepare(stored);
    int64_t left = strip.count;
    if constexpr (kStride == 1) {
      // Two at a time, so that the columns take turns in their registers.
      for (; left > 2; left -= 2) middle = finish(finish(middle, load, false), load, false);
      if (left == 2) middle = finish(middle, load, false);
    } else {
      for (; left > 1; --left) middle = finish(middle, load, false);
    }
    strip.ends_inside ? finish(middle, load, true) : finish(middle, pad, true);
  }
}

template <int kStride, bool kSigned, typename Requantizer>
void FilterPatch(const Depthwise3x3Args& args, const Patch& patch) {
  const EightFilters* filters = args.filters;
  for (int64_t channel = 0; channel < args.channels; channel += 8, ++filters) {
    const auto filter = filters->in_bytes ? FilterEight<ByteFilter<kStride, kSigned>, kStride, Requantizer>
                                          : FilterEight<WordFilter<kStride, kSigned>, kStride, Requantizer>;
    filter(args, patch, *filters, Lesser(channel, args.channels - 8));
  }
}

template <int kStride, bool kSigned>
auto PickRequantizer(const OutputEncoding& encoding) {
  const bool plain = SuitsPlainRequantizer(encoding) && encoding.is_signed == kSigned;
  return plain ? FilterPatch<kStride, kSigned, PlainRequantizer<kSigned>>
               : FilterPatch<kStride, kSigned, GeneralRequantizer>;
}

auto PickFilter(const Depthwise3x3Args& args) {
  const OutputEncoding& output = args.output_encoding;
  const bool is_signed = args.input_encoding.is_signed;
  if (args.vertical.stride == 1) {
    return is_signed ? PickRequantizer<1, true>(output) : PickRequantizer<1, false>(output);
  }
  return is_signed ? PickRequantizer<2, true>(output) : PickRequantizer<2, false>(output);
}

}  // namespace

void Depthwise3x3(const Depthwise3x3Args& args) {
  const Sweep& vertical = args.vertical;
  if (vertical.First(args.begin) < 0 || vertical.First(args.end - 1) + vertical.Span(1) > args.input.height) {
    const Bytes padding = SplatByte(args.input_encoding.zero);
    const int64_t bytes = args.input.width * args.input.pixel_stride;
    for (int64_t at = 0; at < bytes; at += kVecBytes) StoreBytes(args.scratch + at, padding);
  }
  const auto filter = PickFilter(args);
  ForEachPatch(args, args.scratch, [&](const Patch& patch) { filter(args, patch); });
}

}  // namespace armature::kernels::ARMATURE_ISA
