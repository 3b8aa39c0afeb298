#include "engine/tool/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace armature::tool {
namespace {

double RelativeError(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double magnitude = std::numeric_limits<float>::min();
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i]) && std::isfinite(actual[i])) {
      magnitude = std::max<double>(magnitude, std::fabs(expected[i]));
      error = std::max(error, std::fabs(double{actual[i]} - expected[i]));
    } else if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return error / magnitude;
}

}  // namespace

Difference Compare(const Tensor& actual, const Tensor& expected, double float_bound) {
  if (actual.shape() != expected.shape()) {
    return {absl::StrCat(ToString(actual.shape()), " for ", ToString(expected.shape())), false};
  }
  if (IsFloat(expected.type())) {
    const double error = RelativeError(actual.ToFloats(), expected.ToFloats());
    return {absl::StrFormat("%.1e", error), error <= float_bound};
  }
  const std::vector<int64_t> got = actual.ToInts();
  const std::vector<int64_t> wanted = expected.ToInts();
  uint64_t most = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    most = std::max(most, static_cast<uint64_t>(std::max(got[i], wanted[i])) - std::min(got[i], wanted[i]));
  }
  return {most == 0 ? "exact" : absl::StrCat("off by ", most), most <= (expected.info().quantized() ? 1 : 0)};
}

}  // namespace armature::tool
