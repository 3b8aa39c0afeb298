// A model's inputs and outputs as clients see them: what its file declares, narrowed by its config.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/tensor/tensor_info.h"
#include "proto/model_config.pb.h"
#include "server/repository/picture_spec.h"

namespace armature::server {

struct Port {
  TensorSpec spec;
  // Where the config has `reshape`, the model's shape. It has as many dynamic extents as spec.shape, in the same order.
  std::optional<Shape> model_shape;
  std::optional<PictureSpec> picture;
  std::vector<std::string> labels;
  bool hidden = false;  // An output that the config leaves out.

  // A scalar may also come as [1], and one value a row as [N,1], because Triton has no other way to write them.
  bool Accepts(absl::Span<const int64_t> shape) const;
  Shape ToModelShape(Shape client_shape) const;
  // Fails if the model gave another shape than `reshape` says.
  absl::StatusOr<Shape> ToClientShape(Shape shape_in_model) const;
};

struct Signature {
  // In the model's order.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  // Whether axis 0 counts rows that the scheduler may try to join or split.
  bool has_rows = false;
  // As clients are told. Above 0, the config's dims leave out axis 0.
  int max_batch_size = 0;
  // Only a limit that the config sets refuses a request. Otherwise a large one is split.
  bool enforces_max_batch_size = false;
};

// Checks `config` against the model's tensors. `rows_independent` is what the model says of itself.
absl::StatusOr<Signature> MakeSignature(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs,
                                        bool rows_independent, const inference::ModelConfig& config);

// `config` with every tensor, its type, dims and quantization, and the batch limit filled in.
inference::ModelConfig CompleteConfig(inference::ModelConfig config, const Signature& signature);

// The index of the visible port of that name, or an error that lists the names there are.
absl::StatusOr<int> FindPort(const std::vector<Port>& ports, const char* kind, const std::string& name);

}  // namespace armature::server
