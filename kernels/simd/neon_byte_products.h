// Products of 8-bit values with `sdot`, and for matrices with `smmla` where there is that. Part of neon_bytes.h.
#pragma once

namespace armature::kernels::ARMATURE_ISA {

inline constexpr bool kRotatesTerms = false;

#ifdef __ARM_FEATURE_MATMUL_INT8

inline constexpr int kTermGroup = 8;
// 24 accumulators, 3 vectors of inputs and 2 of weights: 29 of 32 registers.
inline constexpr int kProductRows = 6;

// `smmla` keeps two channels of two rows in each accumulator. A last odd row is paired with zeros.
template <bool kInOrder, int kRows, int kVectors>
ARMATURE_INLINE void MultiplyRun(IntVec (&sums)[kRows][kVectors], const int32_t* offsets,
                                 const Term* const (&rows)[kRows], Stream& stream) {
  constexpr int kPairs = (kRows + 1) / 2;
  int64x2_t pairs[kPairs][2 * kVectors];
  ARMATURE_UNROLL for (int half = 0; half < 2 * kVectors; ++half) {
    const int32x2_t two = vld1_s32(offsets + 2 * half);
    ARMATURE_UNROLL for (auto& pair : pairs) pair[half] = vreinterpretq_s64_s32(vcombine_s32(two, two));
  }
  int64_t at = 0;
  do {
    Bytes terms[kPairs];
    ARMATURE_UNROLL for (int row = 0; row < kRows; row += 2) {
      terms[row / 2] = LoadLow<Bytes>(rows[row] + at);
      if (row + 1 < kRows) InsertHigh(terms[row / 2], LoadScalar(rows[row + 1] + at));
    }
    Bytes weights = LoadWhole<Bytes>(stream.weights);
    ARMATURE_UNROLL for (int half = 0; half < 2 * kVectors; ++half) {
      const Bytes loaded = weights;
      if (half + 1 < 2 * kVectors) weights = LoadWhole<Bytes>(stream.weights + (half + 1) * sizeof(Bytes));
      ARMATURE_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
        int64x2_t sum = pairs[pair][half];
        asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(terms[pair]), "w"(loaded));
        pairs[pair][half] = sum;
      }
    }
    stream.weights += 2 * kVectors * sizeof(Bytes);
    stream.Prefetch();
    stream.upcoming += stream.upcoming_step;
  } while ((at = *stream.steps++) != 0);
  ARMATURE_UNROLL for (int row = 0; row < kRows; ++row) {
    ARMATURE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64x2_t front = pairs[row / 2][2 * v], back = pairs[row / 2][2 * v + 1];
      sums[row][v] = vreinterpretq_s32_s64(row % 2 == 0 ? vzip1q_s64(front, back) : vzip2q_s64(front, back));
    }
  }
}

#else

inline constexpr int kTermGroup = 4;
// 24 accumulators, 6 vectors of inputs and 2 of weights: all 32 registers.
inline constexpr int kProductRows = 6;

#define ARMATURE_SCHEDULED_PRODUCTS

// Each vector of weights is loaded while the one before it is multiplied, and each row's terms soon after the last are
// used up. A Cortex-A55 starts one other instruction beside each `sdot`, so the rest are spread among them.
template <bool kInOrder, int kRows, int kVectors>
ARMATURE_INLINE void MultiplyRun(IntVec (&sums)[kRows][kVectors], const int32_t* offsets,
                                 const Term* const (&rows)[kRows], Stream& stream) {
  constexpr bool kSplits = kInOrder && kRows >= 4;
  // The terms of the other rows are loaded only once their step has begun.
  constexpr int kEarlyRows = kRows < 4 ? kRows : 4, kTurns = 2 * kVectors;
  Bytes terms[kRows], weights = LoadWhole<Bytes>(stream.weights);
  ARMATURE_UNROLL for (int row = 0; row < kRows; ++row) {
    StartRow<kInOrder>(sums, row, offsets);
    if (row < kEarlyRows) terms[row] = LoadLow<Bytes>(rows[row]);
  }
  uint64_t high = kSplits ? LoadScalar(stream.weights + sizeof(Bytes) + 8) : 0;
  int64_t at = 0;
  do {
    ARMATURE_UNROLL for (int turn = 0; turn < kTurns; ++turn) {
      const int8_t* next = stream.weights + (turn + 1) * sizeof(Bytes);
      Bytes upcoming = kSplits ? weights : LoadWhole<Bytes>(next);
      ARMATURE_UNROLL for (int row = 0; row < kRows; ++row) {
        IntVec& sum = sums[row][turn % kVectors];
        if (turn < kVectors) {
          asm volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(weights), "w"(terms[row]));
        } else {
          asm volatile("sdot %0.4s, %1.16b, %2.4b[1]" : "+w"(sum) : "w"(weights), "w"(terms[row]));
        }
        if (kSplits && row == 0) upcoming = LoadLow<Bytes>(next);
        if (const int late = kEarlyRows + row - 1; turn == 0 && row > 0 && late < kRows) {
          terms[late] = LoadLow<Bytes>(rows[late] + at);
        }
        if (turn == 0 && row == (kRows > 4 ? 3 : 0)) at = LoadScalar(stream.steps);
        if (kSplits && row == kRows - 2) InsertHigh(upcoming, high);
        if (const int used = row - (kRows > 4); turn == kTurns - 1 && used >= 0 && used < kEarlyRows) {
          terms[used] = LoadLow<Bytes>(rows[used] + at);
        }
        if (kSplits && row == kRows - 1) high = LoadScalar(next + sizeof(Bytes) + 8);
        if (turn == 1 && row == (kRows > 1)) stream.Prefetch();
        if (turn == kTurns / 2 && row == 0) AdvanceNow(stream.steps, 1);
        if (turn == kTurns - 2 && row == kRows / 2) AdvanceNow(stream.upcoming, stream.upcoming_step);
      }
      weights = upcoming;
    }
    stream.weights += kTurns * sizeof(Bytes);
  } while (at != 0);
}

// One turn of a step for a single row, with all of the turn's weights at hand.
ARMATURE_INLINE Bytes LoadTerms(const Term* from) { return LoadLow<Bytes>(from); }
template <int kTurn, int kCount>
ARMATURE_INLINE void MultiplyTurn(IntVec (&sums)[kCount], const Bytes (&weights)[kCount], Bytes terms) {
  ARMATURE_UNROLL for (int i = 0; i < kCount; ++i) {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sums[i]) : "w"(weights[i]), "w"(terms), "i"(kTurn));
  }
}

#endif

using TapWeight = int8_t;
inline constexpr int kTapGroup = 4;
struct Taps {
  Bytes groups[4];
};
using TapWeights = Taps;

// The fourth tap has the weight zero, so any value will do for it.
ARMATURE_INLINE Taps Interleave(Bytes a, Bytes b, Bytes c) {
  const int8x16x2_t front = vzipq_s8(a, b), back = vzipq_s8(c, c);
  Taps taps;
  ARMATURE_UNROLL for (int half = 0; half < 2; ++half) {
    const int16x8_t x = vreinterpretq_s16_s8(front.val[half]), y = vreinterpretq_s16_s8(back.val[half]);
    taps.groups[2 * half] = vreinterpretq_s8_s16(vzip1q_s16(x, y));
    taps.groups[2 * half + 1] = vreinterpretq_s8_s16(vzip2q_s16(x, y));
  }
  return taps;
}

ARMATURE_INLINE void MultiplyTaps(IntVec (&sums)[4], const Taps& taps, const TapWeights& weights) {
  ARMATURE_UNROLL for (int v = 0; v < 4; ++v) sums[v] = vdotq_s32(sums[v], taps.groups[v], weights.groups[v]);
}

}  // namespace armature::kernels::ARMATURE_ISA
