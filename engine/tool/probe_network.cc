#include "engine/tool/probe_network.h"

#include <cmath>
#include <random>

#include "engine/frontend/stream.h"
#include "engine/tensor/status.h"

namespace armature::tool {
namespace {

// Of every activation. Most lie within 4 of zero.
constexpr float kProbeScale = 1.0f / 32;

// Filters that keep the size of their inputs through a Relu, as floats or as the bytes that stand for them.
frontend::Weights ProbeWeights(std::minstd_rand& random, int64_t fan_in, bool quantized) {
  const float step = std::sqrt(5 / static_cast<float>(fan_in)) / 127;
  const frontend::Weights weights(
      [&random, step](const std::string&, const TensorInfo& wanted) -> absl::StatusOr<std::optional<Tensor>> {
        ARMATURE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(wanted));
        for (int64_t i = 0; i < ElementCount(wanted.shape); ++i) {
          const int steps = static_cast<int>(random() % 255) - 127;
          if (wanted.type == DataType::kFloat32) tensor.values<float>()[i] = static_cast<float>(steps) * step;
          if (wanted.type == DataType::kInt8) tensor.values<int8_t>()[i] = static_cast<int8_t>(steps);
          if (wanted.type == DataType::kInt32) tensor.values<int32_t>()[i] = steps * 32;
        }
        return tensor;
      });
  return quantized ? weights.Quantized(QuantParams::PerTensor(step, 0)) : weights;
}

}  // namespace

absl::StatusOr<Graph> ProbeNetwork(bool quantized) {
  using namespace frontend;
  std::minstd_rand random;
  const auto rounded = [&](const Layer& layer) { return quantized ? layer.OutputQuant(kProbeScale, 0) : layer; };
  const auto relu = [&](const FilterLayer& filter) { return rounded(filter.Fused(ops::Activation::Relu())); };
  const auto filter = [&](int64_t inputs, int64_t outputs, int64_t side) {
    return Convolution(outputs, {side, side}, ProbeWeights(random, inputs * side * side, quantized)).Padding(side / 2);
  };
  const auto bottleneck = [&](int64_t inputs, int64_t outputs, int64_t stride) {
    return relu(filter(inputs, 6 * inputs, 1))
           << relu(DepthwiseConvolution({3, 3}, ProbeWeights(random, 9, quantized)).Padding(1).Stride(stride))
           << rounded(filter(6 * inputs, outputs, 1));
  };

  Stream stream;
  stream << Input("picture", {DataType::kFloat32, {1, 3, 128, 128}});
  if (quantized) stream << Quantization(DataType::kInt8, 1.0f / 127, 0);
  stream << relu(filter(3, 16, 3).Stride(2)) << bottleneck(16, 32, 2) << rounded(Residual(bottleneck(32, 32, 1)))
         << relu(filter(32, 64, 3)) << MaxPooling({2, 2}, 2) << rounded(filter(64, 96, 1));
  if (quantized) stream << Dequantization();
  return (stream << Output("features")).Build();
}

}  // namespace armature::tool
