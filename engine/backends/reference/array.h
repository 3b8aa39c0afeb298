// Tensors of any type as runs of doubles or of 64-bit integers, so that an operator is written at most twice.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "engine/ops/descriptor.h"

namespace armature::reference {

// Someone else's values, and how they map to real ones.
template <typename Byte>
struct Array {
  Array() = default;
  Array(const TensorInfo& description, Byte* bytes) : info(&description), data(bytes) {
    if (info->quantized()) *this = Channel(0);
  }

  // False for an optional input that is absent.
  explicit operator bool() const { return info != nullptr; }
  const Shape& shape() const { return info->shape; }
  int rank() const { return info->rank(); }
  int64_t elements() const { return info->elements(); }
  size_t element_size() const { return SizeOf(info->type); }
  // Whether its values are real numbers, which are read as doubles, rather than plain integers.
  bool is_real() const { return IsFloat(info->type) || info->quantized(); }

  // The same values under the quantization of one channel. Scales repeat, as a grouped Deconvolution's do.
  Array Channel(int64_t channel) const {
    if (!info->quantized()) return *this;
    const size_t index = channel % info->quant.scales.size();
    return Mapped(info->quant.scales[index], info->quant.zero_points[index]);
  }
  // The stored values less their zero point: integers whose products and sums a double holds exactly.
  Array Centred() const { return quantized ? Mapped(1, zero_point) : *this; }
  // The stored values as they are.
  Array Stored() const {
    Array result = Mapped(1, 0);
    result.quantized = false;
    return result;
  }

  const TensorInfo* info = nullptr;
  Byte* data = nullptr;
  bool quantized = false;
  float scale = 1;
  int32_t zero_point = 0;

 private:
  Array Mapped(float new_scale, int32_t new_zero_point) const {
    Array result = *this;
    result.quantized = true;
    result.scale = new_scale;
    result.zero_point = new_zero_point;
    return result;
  }
};

using Input = Array<const std::byte>;
using Output = Array<std::byte>;

// Elements first, first + step, ... of an array.
struct Stride {
  int64_t first = 0;
  int64_t step = 1;

  // Without the first `skipped` of them.
  Stride From(int64_t skipped) const { return {first + skipped * step, step}; }
};

// Doubles are real values: quantization is applied both ways. A double becomes a plain integer by rounding toward zero
// and saturating.
void Read(const Input& from, Stride where, absl::Span<double> values);
void Write(absl::Span<const double> values, const Output& to, Stride where = {});
// Integers are stored values.
void Read(const Input& from, Stride where, absl::Span<int64_t> values);
void Write(absl::Span<const int64_t> values, const Output& to, Stride where = {},
           ops::Overflow overflow = ops::Overflow::kWrap);

// Calls body(double()) for an array of real numbers, and body(int64_t()) for one of plain integers.
template <typename Body>
auto WithNumberType(const Input& array, const Body& body) {
  return array.is_real() ? body(double()) : body(int64_t());
}

}  // namespace armature::reference
