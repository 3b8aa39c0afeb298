#include "engine/runtime/network_file.h"

#include "absl/strings/match.h"
#include "engine/import/onnx/import.h"
#include "engine/import/tflite/import.h"

namespace armature {

absl::StatusOr<Network> ImportNetwork(const std::filesystem::path& file) {
  return absl::EqualsIgnoreCase(file.extension().string(), ".tflite") ? ImportTflite(file) : ImportOnnx(file);
}

}  // namespace armature
