// Packs weights and their per-channel tables as kernels/opencl/weighted.cl describes.
#pragma once

#include <cstdint>

#include "engine/graph/constant.h"

namespace armature::opencl {

// How output channels are grouped in packed weights. A depthwise convolution has them all in one group.
struct OutputChannels {
  int64_t groups = 1;
  int64_t count = 0;  // In each group.
};

// One loop over the source weights.
struct SourceAxis {
  int64_t count = 1;
  int64_t stride = 0;
};

// Says where in the source each packed weight comes from.
struct WeightOrder {
  int64_t start = 0;
  SourceAxis groups, rows, columns, inputs, outputs;
  // inputs.count, or more to add rows of zeros.
  int64_t packed_inputs = 0;
  // How many neighbouring inputs have their weights for one output slice together.
  int64_t rows_per_load = 1;
};

// These are lazy. Quantized weights become uint8, and their zero points follow.
Constant PackWeights(const Constant& weights, const WeightOrder& order);
// float32, or int32 for quantized weights. `bias` may be absent.
Constant PackBias(const Constant& bias, const TensorInfo& weights, OutputChannels channels);
Constant PackScales(const TensorInfo& weights, OutputChannels channels);
Constant PackZeroPoints(const TensorInfo& weights, OutputChannels channels);

}  // namespace armature::opencl
