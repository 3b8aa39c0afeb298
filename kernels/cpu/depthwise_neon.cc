// The float 3x3 depthwise convolution of NEON, which loads each column of a strip once for all outputs that it feeds.
//
// Instructions stay in the order written. There are only two sums, so an in-order core has two cycles to spare after
// each pair of multiplies, and those go to the loads and to finishing the outputs before.
#include "kernels/cpu/entry_points.h"
#include "kernels/cpu/strips.h"
#include "kernels/cpu/vector_math.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

template <int kStride>
class StripFilter {
 public:
  ARMATURE_INLINE StripFilter(const DepthwiseArgs& args, const char* weights)
      : input_step_(args.horizontal.dilation * args.input.pixel_stride),
        output_step_(args.horizontal.dilation * args.output.pixel_stride) {
    const Activation& activation = args.epilogue.before;
    const bool clamps = activation.kind == Activation::kClamp;
    low_ = Splat(clamps ? activation.a : -kInfinity);
    high_ = Splat(clamps ? activation.b : kInfinity);
    bias_ = LoadWhole<Vec>(weights);
    ARMATURE_UNROLL for (int tap = 0; tap < 9; ++tap) taps_[tap] = LoadWhole<Vec>(weights + (1 + tap) * kVecBytes);
  }

  // For the vector of channels at `offset`.
  ARMATURE_INLINE void Run(const Strip& strip, int64_t offset) {
    static constexpr Vec kPadding{};
    const int64_t first = strip.starts_inside ? offset - input_step_ : offset;
    ARMATURE_UNROLL for (int row = 0; row < kRows; ++row) {
      const bool inside = strip.inputs[row] != nullptr;
      inputs_[row] = inside ? strip.inputs[row] + first : reinterpret_cast<const char*>(&kPadding);
      steps_[row] = inside ? input_step_ : 0;
    }
    upper_ = strip.outputs[0] + offset;
    lower_ = strip.outputs[1] + offset;
    Vec even[kRows] = {}, odd[kRows] = {};
    if (strip.starts_inside) {
      ARMATURE_UNROLL for (int row = 0; row < kRows; ++row) even[row] = Next(row);
    }
    if constexpr (kStride == 1) {
      ARMATURE_UNROLL for (int row = 0; row < kRows; ++row) odd[row] = Next(row);
    }
    // The first step has nothing to finish, and what it stores is overwritten by the second.
    sums_[0] = sums_[1] = bias_;
    int64_t advance = 0, left = strip.count - !strip.ends_inside;
    for (; left > 1; left -= 2, advance = output_step_) {
      Step<true>(even, odd, advance);
      kStride == 1 ? Step<true>(odd, even, output_step_) : Step<true>(even, odd, output_step_);
    }
    if (left == 1) {
      Step<true>(even, odd, advance);
      if (!strip.ends_inside)
        kStride == 1 ? Step<false>(odd, even, output_step_) : Step<false>(even, odd, output_step_);
    } else if (!strip.ends_inside) {
      Step<false>(even, odd, advance);
    }
    const Vec upper = Clamp(sums_[0], low_, high_), lower = Clamp(sums_[1], low_, high_);
    Store(lower_, lower);
    Store(upper_, upper);
  }

 private:
  static constexpr int kRows = kStride + 3;

  ARMATURE_INLINE Vec Next(int row) {
    const Vec value = LoadWhole<Vec>(inputs_[row]);
    AdvanceNow(inputs_[row], steps_[row]);
    return value;
  }

  // Stores the outputs before, moves on by `advance`, and sums a window. Its right column takes the place of `left`.
  // At stride 2 it loads `middle` too.
  template <bool kHasRight>
  ARMATURE_INLINE void Step(Vec (&left)[kRows], Vec (&middle)[kRows], int64_t advance) {
    Vec done[2] = {sums_[0], sums_[1]};
    ARMATURE_UNROLL for (Vec& sum : sums_) sum = CopyNow(bias_);
    ARMATURE_UNROLL for (int turn = 0; turn < (kHasRight ? 9 : 6); ++turn) {
      const int x = turn / 3, y = turn % 3;
      ARMATURE_UNROLL for (int output = 0; output < 2; ++output) {
        const int row = output * kStride + y;
        sums_[output] = MulAddNow(x == 1 ? middle[row] : left[row], taps_[3 * y + x], sums_[output]);
      }
      // The turn after which each row of a column is loaded: once its register is free, and well before its use.
      constexpr int kMiddleTurns[] = {0, 1, 0, 1, 2}, kRightTurns[][5] = {{1, 3, 4, 6}, {3, 4, 3, 5, 6}};
      ARMATURE_UNROLL for (int row = 0; row < kRows; ++row) {
        if (kStride == 2 && turn == kMiddleTurns[row]) middle[row] = Next(row);
        if (kHasRight && turn == kRightTurns[kStride - 1][row]) left[row] = Next(row);
      }
      ARMATURE_UNROLL for (Vec& value : done) {
        if (turn == 0) value = LargerNow(value, low_);
        if (turn == 2) value = SmallerNow(value, high_);
      }
      if (turn == 5) {
        StoreWhole(lower_, done[1]);
        StoreWhole(upper_, done[0]);
      }
    }
    AdvanceNow(lower_, advance);
    AdvanceNow(upper_, advance);
  }

  const int64_t input_step_, output_step_;
  Vec taps_[9], bias_, low_, high_, sums_[2];
  const char* inputs_[kRows];
  int64_t steps_[kRows];
  char *upper_, *lower_;
};

template <int kStride>
[[gnu::noinline]] void FilterPatch(const DepthwiseArgs& args, const Patch& patch) {
  constexpr int64_t kVectorsOfWeights = 10;
  for (int64_t offset = 0; offset < args.channels * kRealBytes; offset += kVecBytes) {
    StripFilter<kStride> filter(args, args.weights + offset * kVectorsOfWeights);
    for (const Strip *strip = patch.strips, *end = strip + patch.count; strip != end; ++strip)
      filter.Run(*strip, offset);
  }
}

void ActivatePatch(const DepthwiseArgs& args, const Patch& patch) {
  for (const Strip *strip = patch.strips, *end = strip + patch.count; strip != end; ++strip) {
    for (int row = strip->outputs[0] == strip->outputs[1] ? 1 : 0; row < 2; ++row) {
      const Rows pixels{strip->outputs[row], args.horizontal.dilation * args.output.pixel_stride};
      Activate(args.epilogue.before, pixels, pixels, strip->count, args.channels);
    }
  }
}

}  // namespace

void DepthwiseInStrips(const DepthwiseArgs& args) {
  ForEachPatch(args, nullptr, [&](const Patch& patch) {
    args.vertical.stride == 1 ? FilterPatch<1>(args, patch) : FilterPatch<2>(args, patch);
    if (args.epilogue.before.kind > Activation::kClamp) ActivatePatch(args, patch);
  });
}

}  // namespace armature::kernels::ARMATURE_ISA
