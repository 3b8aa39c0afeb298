// The vector layer for any processor: four floats, in whatever the compiler makes of them.
#pragma once

namespace armature::kernels::ARMATURE_ISA {

using Real = float;
using Vec [[gnu::vector_size(16)]] = float;
using IntVec [[gnu::vector_size(16)]] = int32_t;
inline constexpr int kLanes = 4;

inline constexpr int kPanelVectors = 2;
inline constexpr int kTileRows[] = {0, 4, 4};

ARMATURE_INLINE Vec Splat(float value) { return value - Vec{}; }
ARMATURE_INLINE Vec MulAdd(Vec a, Vec b, Vec c) { return a * b + c; }
inline constexpr bool kMinMaxPassEitherNaN = false;
ARMATURE_INLINE Vec Min(Vec a, Vec b) { return a < b ? a : b; }
ARMATURE_INLINE Vec Max(Vec a, Vec b) { return a > b ? a : b; }

template <typename Function>
ARMATURE_INLINE Vec EachLane(Vec x, Function f) {
  return Vec{f(x[0]), f(x[1]), f(x[2]), f(x[3])};
}
ARMATURE_INLINE Vec Sqrt(Vec x) {
  return EachLane(x, [](float v) { return __builtin_sqrtf(v); });
}
ARMATURE_INLINE Vec Floor(Vec x) {
  return EachLane(x, [](float v) { return __builtin_floorf(v); });
}
ARMATURE_INLINE Vec Round(Vec x) {
  return EachLane(x, [](float v) { return __builtin_rintf(v); });
}

}  // namespace armature::kernels::ARMATURE_ISA

#include "kernels/simd/broadcast_group.h"
#include "kernels/simd/lanewise_tail.h"
