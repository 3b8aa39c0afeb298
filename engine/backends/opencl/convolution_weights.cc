#include "engine/backends/opencl/convolution_weights.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/opencl/kernel_params.h"
#include "engine/tensor/status.h"

namespace armature::opencl {
namespace {

absl::StatusOr<Tensor> Zeros(const TensorInfo& info) {
  ARMATURE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(info));
  std::memset(tensor.data(), 0, info.bytes());
  return tensor;
}

// `flip` is applied to the bits of each weight.
template <typename Bits>
void Reorder(const Bits* source, const WeightOrder& order, Bits flip, Bits* packed) {
  const int64_t pitch = 4 * Slices(order.outputs.count);
  for (int64_t group = 0; group < order.groups.count; ++group) {
    for (int64_t tap = 0; tap < order.rows.count * order.columns.count; ++tap) {
      const Bits* from = source + order.start + group * order.groups.stride +
                         tap / order.columns.count * order.rows.stride +
                         tap % order.columns.count * order.columns.stride;
      for (int64_t input = 0; input < order.inputs.count; ++input) {
        Bits* row = packed + (input - input % order.rows_per_load) * pitch + input % order.rows_per_load * 4;
        for (int64_t output = 0; output < order.outputs.count; ++output) {
          row[output / 4 * 4 * order.rows_per_load + output % 4] =
              from[input * order.inputs.stride + output * order.outputs.stride] ^ flip;
        }
      }
      packed += order.packed_inputs * pitch;
    }
  }
}

// `values` has 32 bits for each channel, for each channel of a group, or for all of them.
Constant PadChannels(const Constant& values, OutputChannels channels) {
  const int64_t pitch = 4 * Slices(channels.count);
  const TensorInfo info{values.info().type, {channels.groups, pitch}};
  return Constant::Derive(info, absl::StrCat("opencl table of ", channels.count), {values},
                          [=](absl::Span<const Tensor> sources) -> absl::StatusOr<Tensor> {
                            ARMATURE_ASSIGN_OR_RETURN(Tensor table, Zeros(info));
                            const absl::Span<const uint32_t> from = sources[0].values<uint32_t>();
                            for (int64_t i = 0; i < channels.groups * channels.count; ++i) {
                              table.values<uint32_t>()[i / channels.count * pitch + i % channels.count] =
                                  from[i % from.size()];
                            }
                            return table;
                          });
}

}  // namespace

Constant PackWeights(const Constant& weights, const WeightOrder& order) {
  const DataType type = weights.info().type;
  const TensorInfo info{type == DataType::kFloat32 ? type : DataType::kUint8,
                        {order.groups.count, order.rows.count, order.columns.count, order.packed_inputs,
                         4 * Slices(order.outputs.count)}};
  return Constant::Derive(info, "opencl weights " + Bytes(order), {weights},
                          [=](absl::Span<const Tensor> sources) -> absl::StatusOr<Tensor> {
                            ARMATURE_ASSIGN_OR_RETURN(Tensor packed, Zeros(info));
                            if (type == DataType::kFloat32) {
                              Reorder(sources[0].values<uint32_t>().data(), order, 0u,
                                      packed.values<uint32_t>().data());
                            } else {
                              Reorder<uint8_t>(sources[0].values<uint8_t>().data(), order,
                                               type == DataType::kInt8 ? 128 : 0, packed.values<uint8_t>().data());
                            }
                            return packed;
                          });
}

Constant PackBias(const Constant& bias, const TensorInfo& weights, OutputChannels channels) {
  if (bias) return PadChannels(bias, channels);
  return PadChannels(Table(weights.quantized() ? DataType::kInt32 : DataType::kFloat32, std::vector<int32_t>{0}),
                     channels);
}

Constant PackScales(const TensorInfo& weights, OutputChannels channels) {
  return PadChannels(Table(DataType::kFloat32, weights.quant.scales), channels);
}

Constant PackZeroPoints(const TensorInfo& weights, OutputChannels channels) {
  std::vector<int32_t> zero_points = weights.quant.zero_points;
  for (int32_t& zero_point : zero_points) zero_point += MakeQuant(weights).flip;
  return PadChannels(Table(DataType::kInt32, zero_points), channels);
}

}  // namespace armature::opencl
