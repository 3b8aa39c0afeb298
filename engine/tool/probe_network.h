// A small mobile network with made-up weights, by which a device is checked and timed without a model file.
#pragma once

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace armature::tool {

// From a float32 picture to a float32 feature map. With `quantized`, all between them is int8.
absl::StatusOr<Graph> ProbeNetwork(bool quantized);

}  // namespace armature::tool
