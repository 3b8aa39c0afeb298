// 8-bit depthwise convolution.
//
// Rows are first copied with their padding, and sorted by column so that each tap of a strided filter reads one
// unbroken run. The filter then sees a row as plain bytes and fills every lane, however few the channels.
#include "kernels/cpu/encoding.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

// What the weights of one vector begin with.
struct Head {
  IntVec offsets[4];
  Vec scales[4];
};

// Three taps. The sum of the planes is the weight less its zero point, which may not fit one byte.
template <int kPlanes>
struct Triple {
  TapWeights planes[kPlanes];
};

struct Sums {
  IntVec vectors[4];

  ARMATURE_INLINE explicit Sums(const Head& head) {
    ARMATURE_UNROLL for (int v = 0; v < 4; ++v) vectors[v] = head.offsets[v];
  }
  template <int kPlanes>
  ARMATURE_INLINE void Add(const Taps& taps, const Triple<kPlanes>& weights) {
    ARMATURE_UNROLL for (const TapWeights& plane : weights.planes) MultiplyTaps(vectors, taps, plane);
  }
  ARMATURE_INLINE Bytes Encode(const Head& head, const Encoder& encode) const {
    Vec numbers[4];
    ARMATURE_UNROLL for (int v = 0; v < 4; ++v) numbers[v] = ToFloat(vectors[v]) * head.scales[v];
    return encode(numbers);
  }
};

// Input pixels `from`, `from` + step, ... side by side.
ARMATURE_INLINE void CopyPixels(const IntegerDepthwiseArgs& args, const TermWriter<char>& writer, const char* from,
                                int64_t step, char* to, int64_t pixels) {
  if (args.multiplier > 1) {
    const char flip = args.input_encoding.is_signed == kUnsignedTerms ? 0x80 : 0;
    for (int64_t pixel = 0; pixel < pixels; ++pixel, from += step) {
      for (int64_t channel = 0; channel < args.channels / args.multiplier; ++channel) {
        for (int64_t copy = 0; copy < args.multiplier; ++copy) *to++ = from[channel] ^ flip;
      }
    }
  } else if (step == args.channels) {
    writer.Copy(from, to, pixels * args.channels);
  } else {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      writer.Copy(from + pixel * step, to + pixel * args.channels, args.channels);
    }
  }
}

void CopyRows(const IntegerDepthwiseArgs& shared) {
  const IntegerDepthwiseArgs args = shared;  // Stores of bytes could alias the caller's copy.
  const TermWriter<char> writer(args.input_encoding, args.input, args.channels / args.multiplier);
  const int64_t top = args.vertical.First(args.begin), rows = args.vertical.Span(args.end - args.begin);
  const int64_t pixels = args.RunPixels(), channels = args.channels, stride = args.horizontal.stride;
  const int64_t run_bytes = args.RunBytes(), row_bytes = args.ScratchRowBytes();
  for (int64_t run = 0; run < args.Runs(); ++run) {
    // The pixels of a run are like the taps of a filter whose dilation is the stride.
    const Sweep columns{.size = pixels, .dilation = stride, .pad = args.horizontal.pad - run};
    const Sweep::Taps inside = columns.Within(0, 0, args.input.width);
    char* to = args.scratch + run * run_bytes;
    for (int64_t y = top; y < top + rows; ++y, to += row_bytes) {
      if (y < 0 || y >= args.input.height || inside.end <= inside.begin) {
        writer.Pad(to, pixels * channels);
        continue;
      }
      const char* from = args.input.Row(y) + (inside.begin * stride - columns.pad) * args.input.pixel_stride;
      writer.Pad(to, inside.begin * channels);
      CopyPixels(args, writer, from, stride * args.input.pixel_stride, to + inside.begin * channels,
                 inside.end - inside.begin);
      writer.Pad(to + inside.end * channels, (pixels - inside.end) * channels);
    }
  }
}

// Where in a copied row the first output pixel finds this column of the filter.
ARMATURE_INLINE int64_t ColumnOffset(const IntegerDepthwiseArgs& args, int64_t column) {
  const int64_t x = column * args.horizontal.dilation;
  return x % args.horizontal.stride * args.RunBytes() + x / args.horizontal.stride * args.channels;
}

// Goes down each column of vectors, so that an input row is interleaved once for the up to three outputs that it feeds.
template <int kPlanes, int kStride>
void Filter3x3(const IntegerDepthwiseArgs& args) {
  struct Weights {
    Head head;
    Triple<kPlanes> rows[3];
  };
  const Encoder encode(args.output_encoding);
  const int64_t length = args.output.width * args.channels, rows = args.end - args.begin, period = args.period;
  const int64_t pitch = args.ScratchRowBytes(), output_pitch = args.output.row_stride;
  const int64_t middle = ColumnOffset(args, 1), right = ColumnOffset(args, 2);
  for (int64_t at = 0, phase = 0; at < length; at += kVecBytes, phase = phase + 1 == period ? 0 : phase + 1) {
    const Weights& weights = reinterpret_cast<const Weights*>(args.weights)[phase];
    const Triple<kPlanes> top = weights.rows[0], centre = weights.rows[1], bottom = weights.rows[2];
    const char* from = args.scratch + at - pitch;
    const auto next_row = [&] {
      from += pitch;
      return Interleave(LoadBytes(from), LoadBytes(from + middle), LoadBytes(from + right));
    };
    const int64_t count = Lesser(length - at, kVecBytes);
    char* to = args.output.Row(args.begin) + at;

    Sums current(weights.head), next(weights.head);
    current.Add(next_row(), top);
    if constexpr (kStride == 1) {
      const Taps taps = next_row();
      current.Add(taps, centre);
      next.Add(taps, top);
    }
    for (int64_t row = 0; row < rows; ++row, to += output_pitch) {
      if constexpr (kStride == 2) current.Add(next_row(), centre);
      const Taps taps = next_row();
      current.Add(taps, bottom);
      StoreBytes(to, current.Encode(weights.head, encode), count);
      if constexpr (kStride == 1) {
        next.Add(taps, centre);
        current = next;
      }
      Sums& started = kStride == 1 ? next : current;
      started = Sums(weights.head);
      started.Add(taps, top);
    }
  }
}

template <int kPlanes>
void FilterAny(const IntegerDepthwiseArgs& args) {
  const Encoder encode(args.output_encoding);
  const int64_t length = args.output.width * args.channels, pitch = args.ScratchRowBytes(), period = args.period;
  const int64_t taps = args.vertical.size * args.horizontal.size, triples = (taps + 2) / 3;
  int64_t offsets[kMaxDepthwiseTaps + 2];
  for (int64_t tap = 0; tap < 3 * triples; ++tap) {
    const int64_t row = tap % taps / args.horizontal.size;
    offsets[tap] = row * args.vertical.dilation * pitch + ColumnOffset(args, tap % args.horizontal.size);
  }
  const int64_t phase_bytes = sizeof(Head) + triples * sizeof(Triple<kPlanes>);
  const int64_t rows = args.end - args.begin, step = args.vertical.stride * pitch,
                output_pitch = args.output.row_stride;
  for (int64_t at = 0, phase = 0; at < length; at += kVecBytes, phase = phase + 1 == period ? 0 : phase + 1) {
    const auto& head = *reinterpret_cast<const Head*>(args.weights + phase * phase_bytes);
    const auto* weights = reinterpret_cast<const Triple<kPlanes>*>(&head + 1);
    const int64_t count = Lesser(length - at, kVecBytes);
    const char* from = args.scratch + at;
    char* to = args.output.Row(args.begin) + at;
    for (int64_t row = 0; row < rows; ++row, from += step, to += output_pitch) {
      Sums sums(head);
      for (int64_t triple = 0; triple < triples; ++triple) {
        const int64_t* three = offsets + 3 * triple;
        sums.Add(Interleave(LoadBytes(from + three[0]), LoadBytes(from + three[1]), LoadBytes(from + three[2])),
                 weights[triple]);
      }
      StoreBytes(to, sums.Encode(head, encode), count);
    }
  }
}

template <int kPlanes>
void Filter(const IntegerDepthwiseArgs& args) {
  // NEON has Depthwise3x3.
  if constexpr (!kNeon) {
    const bool is_3x3 = args.vertical.size == 3 && args.horizontal.size == 3 && args.vertical.dilation == 1;
    if (is_3x3 && args.vertical.stride == 1) return Filter3x3<kPlanes, 1>(args);
    if (is_3x3 && args.vertical.stride == 2) return Filter3x3<kPlanes, 2>(args);
  }
  FilterAny<kPlanes>(args);
}

}  // namespace

void IntegerDepthwise(const IntegerDepthwiseArgs& args) {
  CopyRows(args);
  // A word holds any weight.
  if constexpr (sizeof(TapWeight) == 1) {
    if (args.planes == 2) return Filter<2>(args);
  }
  Filter<1>(args);
}

}  // namespace armature::kernels::ARMATURE_ISA
