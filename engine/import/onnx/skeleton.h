// Takes the weights out of an ONNX file before protobuf sees it.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "engine/import/onnx/storage.h"

namespace armature::onnx_import {

// Where a tensor's values lie in the model's own bytes. It stands in a field that ONNX does not have, so that nothing
// else which the file says of the tensor can override it.
struct ValuesPlace {
  static constexpr int kField = 1 << 20;
  uint32_t offset = 0;
  uint32_t length = 0;
};

// The serialised model, with the values of each large tensor replaced by the bytes of a ValuesPlace. They
// can then be read once, straight into an aligned block that goes back to the system when a backend has packed it.
// Protobuf would grow a string for them piece by piece, on a heap that keeps what is freed.
absl::StatusOr<std::string> ReadSkeleton(const ByteSource& model);

}  // namespace armature::onnx_import
