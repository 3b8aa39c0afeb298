// The reference's function for each operator.
#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/backends/reference/array.h"
#include "engine/backends/reference/working_memory.h"
#include "engine/ops/op.h"

namespace armature::reference {

// The operands of a completed operator that passed Infer. Some output has elements, and none overlaps anything else.
struct Call {
  absl::Span<const Input> inputs;
  absl::Span<const Output> outputs;
  std::pmr::memory_resource* memory = nullptr;

  // Absent past the end.
  Input input(size_t index) const { return index < inputs.size() ? inputs[index] : Input(); }
  const Output& output() const { return outputs[0]; }

  template <typename T>
  Buffer<T> Filled(int64_t count, T value = {}) const {
    return Buffer<T>(count, value, memory);
  }
  template <typename T>
  Buffer<T> ReadAll(const Input& from) const {
    Buffer<T> values = Filled<T>(from.elements());
    Read(from, {}, absl::MakeSpan(values));
    return values;
  }
  // The values of an optional input, or else `count` of `absent`.
  Buffer<double> ReadOr(const Input& from, int64_t count, double absent) const {
    return from ? ReadAll<double>(from) : Filled(count, absent);
  }
};

// activation.cc and eltwise.cc
absl::Status Compute(const ops::Activation& op, const Call& call);
absl::Status Compute(const ops::Floor& op, const Call& call);
absl::Status Compute(const ops::PRelu& op, const Call& call);

absl::Status Compute(const ops::Eltwise& op, const Call& call);
absl::Status Compute(const ops::Compare& op, const Call& call);
absl::Status Compute(const ops::Select& op, const Call& call);

// convert.cc
absl::Status Compute(const ops::DepthConvert& op, const Call& call);
absl::Status Compute(const ops::Quantization& op, const Call& call);
absl::Status Compute(const ops::Dequantization& op, const Call& call);
absl::Status Compute(const ops::MinMaxQuantization& op, const Call& call);
absl::Status Compute(const ops::MinMaxDequantization& op, const Call& call);

// weighted.cc
absl::Status Compute(const ops::Convolution& op, const Call& call);
absl::Status Compute(const ops::DepthwiseConvolution& op, const Call& call);
absl::Status Compute(const ops::Deconvolution& op, const Call& call);
absl::Status Compute(const ops::FullyConnected& op, const Call& call);
absl::Status Compute(const ops::MatMul& op, const Call& call);
absl::Status Compute(const ops::Attention& op, const Call& call);

// pooling.cc
absl::Status Compute(const ops::Pooling& op, const Call& call);
absl::Status Compute(const ops::MaxPoolingIndices& op, const Call& call);

// normalization.cc
absl::Status Compute(const ops::BatchNormalization& op, const Call& call);
absl::Status Compute(const ops::Normalization& op, const Call& call);
absl::Status Compute(const ops::L2Normalize& op, const Call& call);
absl::Status Compute(const ops::LayerNormalization& op, const Call& call);
absl::Status Compute(const ops::GroupNormalization& op, const Call& call);
absl::Status Compute(const ops::Softmax& op, const Call& call);

// reduction.cc
absl::Status Compute(const ops::Reduction& op, const Call& call);
absl::Status Compute(const ops::ArgMinMax& op, const Call& call);
absl::Status Compute(const ops::CumulativeSum& op, const Call& call);
absl::Status Compute(const ops::TopK& op, const Call& call);

// movement.cc
absl::Status Compute(const ops::Reshape& op, const Call& call);
absl::Status Compute(const ops::Reinterpret& op, const Call& call);
absl::Status Compute(const ops::Flatten& op, const Call& call);
absl::Status Compute(const ops::Permute& op, const Call& call);
absl::Status Compute(const ops::Slice& op, const Call& call);
absl::Status Compute(const ops::StridedSlice& op, const Call& call);
absl::Status Compute(const ops::Split& op, const Call& call);
absl::Status Compute(const ops::Concatenate& op, const Call& call);
absl::Status Compute(const ops::Stack& op, const Call& call);
absl::Status Compute(const ops::Pad& op, const Call& call);
absl::Status Compute(const ops::Expand& op, const Call& call);
absl::Status Compute(const ops::Tile& op, const Call& call);
absl::Status Compute(const ops::DepthToSpace& op, const Call& call);
absl::Status Compute(const ops::SpaceToDepth& op, const Call& call);
absl::Status Compute(const ops::ChannelShuffle& op, const Call& call);
absl::Status Compute(const ops::Dummy& op, const Call& call);

// indexing.cc
absl::Status Compute(const ops::Gather& op, const Call& call);
absl::Status Compute(const ops::GatherElements& op, const Call& call);
absl::Status Compute(const ops::GatherNd& op, const Call& call);
absl::Status Compute(const ops::ScatterElements& op, const Call& call);
absl::Status Compute(const ops::ScatterNd& op, const Call& call);
absl::Status Compute(const ops::NonZero& op, const Call& call);

// resize.cc and sampling.cc
absl::Status Compute(const ops::Resize& op, const Call& call);
absl::Status Compute(const ops::GridSample& op, const Call& call);
absl::Status Compute(const ops::RoiAlign& op, const Call& call);

// detection.cc
absl::Status Compute(const ops::BoundingBoxTransform& op, const Call& call);
absl::Status Compute(const ops::NonMaxSuppression& op, const Call& call);

// ssd.cc and integer_convolution.cc
absl::Status Compute(const ops::DetectionPostProcess& op, const Call& call);
absl::Status Compute(const ops::IntegerConvolution& op, const Call& call);

}  // namespace armature::reference
