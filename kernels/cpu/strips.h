// How NEON's 3x3 depthwise kernels walk an image: along two output rows at a time, with a filter in registers.
//
// Both axes have the same stride and dilation, of which one is 1 and the stride at most 2, and the middle column of
// every window is inside the image.
#pragma once

#include "kernels/cpu/float_kernels.h"
#include "kernels/simd/simd.h"

namespace armature::kernels::ARMATURE_ISA {

// Two output rows and the input rows under them, from the first output and the middle of its window on.
struct Strip {
  const char* inputs[5];
  char* outputs[2];  // The same where there is no lower row, so the upper one must be stored last.
  int64_t count;
  // Whether the first window's left column, and the last one's right, are in the image.
  bool starts_inside, ends_inside;
};

// Strips that are few and short enough for their lines to stay in the first-level cache, from some channels to the
// next.
struct Patch {
  static constexpr int kMostStrips = 16;
  Strip strips[kMostStrips];
  int count = 0;
};

// Pixels that lie an even number of lines apart share a part of the cache's sets.
ARMATURE_INLINE int64_t MostPixelsInPatch(int64_t pixel_stride) {
  constexpr int64_t kLines = 512, kLeast = 64;
  const int64_t crowding = Greater(1, (pixel_stride & -pixel_stride) / kCacheLine);
  return Greater(kLeast, kLines / Greater(2, crowding)) * Greater(1, kCacheLine / pixel_stride);
}

// Rows y and y + dilation, from their start.
ARMATURE_INLINE Strip RowsAt(const WindowArgs& args, int64_t y, const char* padding) {
  const Sweep& sweep = args.vertical;
  const bool both = y + sweep.dilation < args.end;
  Strip strip{.outputs = {args.output.Row(y), args.output.Row(both ? y + sweep.dilation : y)}};
  for (int row = 0; row < sweep.stride + 3; ++row) {
    const int64_t input = sweep.First(y) + (both || row < 3 ? row : 0) * sweep.dilation;
    strip.inputs[row] = input >= 0 && input < args.input.height ? args.input.Row(input) : padding;
  }
  return strip;
}

// Rows outside the image are read from `padding`, which is as long as one inside, or are null if it is.
template <typename Visit>
ARMATURE_INLINE void ForEachPatch(const WindowArgs& args, const char* padding, Visit visit) {
  // A dilated filter is a plain one on each of dilation x dilation interleaved images.
  const int64_t dilation = args.horizontal.dilation, stride = args.horizontal.stride, width = args.output.width;
  const int64_t most_pixels = MostPixelsInPatch(args.input.pixel_stride);
  const int64_t longest = most_pixels / (stride + 3) / stride;
  Patch patch;
  int64_t pixels = 0;
  for (int64_t y = args.begin; y < args.end; ++y) {
    if ((y - args.begin) / dilation % 2 != 0) continue;
    const Strip rows = RowsAt(args, y, padding);
    for (int64_t phase = 0; phase < Lesser(dilation, width); ++phase) {
      for (int64_t x = phase, count = 0; x < width; x += count * dilation) {
        count = Lesser(longest, (width - x + dilation - 1) / dilation);
        const int64_t more = count * stride * (stride + 3);
        if (patch.count == Patch::kMostStrips || pixels + more > most_pixels) {
          visit(patch);
          patch.count = 0;
          pixels = 0;
        }
        pixels += more;
        Strip& strip = patch.strips[patch.count++];
        const int64_t middle = args.horizontal.First(x) + dilation;
        for (int row = 0; row < stride + 3; ++row) {
          const char* start = rows.inputs[row];
          strip.inputs[row] = start == nullptr ? nullptr : start + middle * args.input.pixel_stride;
        }
        for (int row = 0; row < 2; ++row) strip.outputs[row] = rows.outputs[row] + x * args.output.pixel_stride;
        strip.count = count;
        strip.starts_inside = middle >= dilation;
        strip.ends_inside = middle + ((count - 1) * stride + 1) * dilation < args.input.width;
      }
    }
  }
  visit(patch);
}

}  // namespace armature::kernels::ARMATURE_ISA
