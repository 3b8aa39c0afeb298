// The float matrix kernel's inner loop, scheduled for the Cortex-A53 and A55. Part of neon.h and neon_half.h.
//
// Every 128-bit operand, which is a vector of weights or the groups of two rows, arrives as two halves. Each lower half
// is loaded together with the insert of the operand before, as an A53 starts those two in one cycle.
#pragma once

#include "kernels/simd/neon_ordered.h"

namespace armature::kernels::ARMATURE_ISA {

// For tiles of four rows or more.
template <int kRows, int kVectors>
class InOrderProducts {
 public:
  ARMATURE_INLINE InOrderProducts(const char* const (&rows)[kRows], int64_t at, const char* weights) {
    ARMATURE_UNROLL for (int pair = 0; pair < kRows / 2; ++pair) highs_[pair] = LoadScalar(rows[2 * pair + 1] + at);
    weights_ = LoadWhole<Vec>(weights);
    inputs_[0] = LoadLow<Vec>(rows[0] + at);
    ARMATURE_UNROLL for (int pair = 1; pair < kPairs; ++pair) {
      inputs_[pair] = LoadLow<Vec>(rows[2 * pair] + at);
      InsertHigh(inputs_[pair - 1], highs_[pair - 1]);
    }
  }

  // Multiplies one group of each row. Unless it is the last, it also loads the one at `next`.
  template <bool kLast, int kSlot = 0>
  ARMATURE_INLINE void Step(Vec (&sums)[kRows * kVectors], const char* const (&rows)[kRows], int64_t next,
                            const char* weights) {
    constexpr int kTurn = kSlot / kRows, kRow = kSlot % kRows, kLeft = kTurns - 1 - kTurn;
    const char* following = weights + (kTurn + 1) * sizeof(Vec);
    Vec& sum = sums[kRow * kVectors + kTurn % kVectors];
    sum = MulAddLane<kRow % 2 * kGroup + kTurn / kVectors>(weights_, inputs_[kRow / 2], sum);
    if constexpr (kSlot == 0) {
      second_ = LoadLow<Vec>(following);
      if constexpr (kRows % 2 == 0) InsertHigh(inputs_[kPairs - 1], highs_[kPairs - 1]);
    }
    if constexpr (kRow == 0 && kTurn == 0) high_ = LoadScalar(following + 8);
    if constexpr (kLeft > 0 && kRow == kRows - 3) {
      if (kLeft > 1 || !kLast) third_ = LoadLow<Vec>(following + sizeof(Vec));
      InsertHigh(second_, high_);
    }
    if constexpr (kLeft > (kLast ? 1 : 0) && kRow == kRows - 1) high_ = LoadScalar(following + sizeof(Vec) + 8);
    if constexpr (!kLast && kLeft == 1 && kRow % 2 == 0 && kRow + 1 < kRows) {
      highs_[kRow / 2] = LoadScalar(rows[kRow + 1] + next);
    }
    if constexpr (!kLast && kLeft == 0 && (kRow % 2 == 1 || kRow == kRows - 1)) {
      inputs_[kRow / 2] = LoadLow<Vec>(rows[kRow / 2 * 2] + next);
      if constexpr (kRow == 1) InsertHigh(second_, high_);
      if constexpr (kRow > 1) InsertHigh(inputs_[kRow / 2 - 1], highs_[kRow / 2 - 1]);
    }
    if constexpr (kRow == kRows - 1) {
      weights_ = second_;
      second_ = third_;
    }
    if constexpr (kSlot + 1 < kTurns * kRows) Step<kLast, kSlot + 1>(sums, rows, next, weights);
  }

 private:
  static constexpr int kPairs = (kRows + 1) / 2, kTurns = kGroup * kVectors;

  Vec inputs_[kPairs];
  uint64_t highs_[kRows / 2];
  // The weights of this turn, and the lower halves of those of the next two.
  Vec weights_, second_{}, third_{};
  uint64_t high_ = 0;
};

}  // namespace armature::kernels::ARMATURE_ISA
