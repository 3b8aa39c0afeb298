// Takes any bytes as a model file through all that a server does with one: import, batching, planning and a run.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "engine/runtime/executor.h"
#include "engine/tensor/status.h"

namespace armature::test {

// Larger runs find nothing new, and take the time of thousands of small ones.
inline constexpr size_t kMostFuzzedBytes = 1 << 20;
inline constexpr int64_t kMostFuzzedFlops = 20'000'000;

inline absl::Status CheckFuzzedBytes(size_t bytes) {
  return bytes <= kMostFuzzedBytes ? absl::OkStatus() : absl::ResourceExhaustedError("too large to be worth a run");
}

inline absl::Status RunIfSmall(const Model& model, const Device& device, absl::Span<const TensorView> inputs) {
  ARMATURE_ASSIGN_OR_RETURN(const PlanSummary plan, model.Prepare(device, inputs));
  for (const PlanStep& step : plan.steps) {
    if (step.flops > kMostFuzzedFlops) return absl::OkStatus();
  }
  // From malloc, where AddressSanitizer sees a write past the end.
  std::vector<std::vector<std::byte>> outputs(model.outputs().size());
  const auto allocate = [&](int index, const TensorInfo& info) -> absl::StatusOr<void*> {
    ARMATURE_RETURN_IF_ERROR(CheckFuzzedBytes(info.bytes()));
    outputs[index].resize(info.bytes());
    return outputs[index].data();
  };
  return Executor(device).Run(model, inputs, allocate, {.reserve_memory = CheckFuzzedBytes});
}

inline absl::Status Exercise(const uint8_t* data, size_t size, const char* extension) {
  const std::filesystem::path file =
      std::filesystem::temp_directory_path() / absl::StrCat("fuzz_", getpid(), extension);
  std::ofstream(file, std::ios::binary).write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));
  const absl::StatusOr<Model> model = Model::Load(file);
  std::filesystem::remove(file);
  ARMATURE_RETURN_IF_ERROR(model.status());
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Shape> shapes, model->ExampleShapes());

  std::vector<std::vector<uint8_t>> values(shapes.size());
  std::vector<TensorView> inputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const TensorInfo info{model->inputs()[i].type, shapes[i]};
    ARMATURE_RETURN_IF_ERROR(CheckFuzzedBytes(info.bytes()));
    // The file's size chooses between small numbers, which get past checks of indices, and the file's own bytes.
    values[i].resize(info.bytes());
    for (size_t at = 0; at < values[i].size(); ++at) {
      const bool is_small = size % 2 == 0 || info.type == DataType::kBool;
      values[i][at] = is_small ? at % SizeOf(info.type) == 0 && data[at % size] % 2 == 0 : data[at % size];
    }
    inputs.push_back({info.type, shapes[i], values[i].data()});
  }
  model->RowsAreIndependent(inputs);
  ARMATURE_ASSIGN_OR_RETURN(const Device cpu, Device::Cpu());
  RunIfSmall(*model, cpu, inputs).IgnoreError();
  return RunIfSmall(*model, Device::Reference(), inputs);
}

}  // namespace armature::test
