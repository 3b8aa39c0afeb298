// How far a device's result is from the reference's.
#pragma once

#include <string>

#include "engine/tensor/tensor.h"

namespace armature::tool {

// As shares of a tensor's largest magnitude.
inline constexpr double kFloat32Bound = 1e-3;
inline constexpr double kFloat16Bound = 2e-2;

struct Difference {
  std::string text;
  bool in_bounds = true;
};

// Quantized values may be one step apart, and other integers not at all.
Difference Compare(const Tensor& actual, const Tensor& expected, double float_bound);

}  // namespace armature::tool
