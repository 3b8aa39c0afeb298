// The weights with which elements along one axis make up a value that lies between them.
#pragma once

#include <cmath>
#include <cstdint>

#include "engine/backends/reference/working_memory.h"

namespace armature::reference {

struct Tap {
  int64_t index = 0;
  double weight = 0;
};
using Taps = Buffer<Tap>;

inline double LinearWeight(double distance) { return std::fmax(1 - std::fabs(distance), 0); }

// Keys' cubic convolution kernel, whose slope at distance 1 is `a`.
inline double CubicWeight(double distance, double a) {
  const double d = std::fabs(distance);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

}  // namespace armature::reference
