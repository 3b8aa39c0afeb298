// Collects the steps of a graph, node by node, and gives each tensor its place.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/backend.h"
#include "engine/backends/opencl/device_info.h"
#include "engine/backends/opencl/kernel_params.h"
#include "engine/backends/opencl/schedule.h"

namespace armature::opencl {

// Some of the channels of a tensor that has `pitch` of them.
struct ChannelRun {
  BlockId block = kNoBlock;
  int64_t first = 0;
  int64_t pitch = 0;
};

// Tensors are dense and in the graph's own layout, so a reshape is a view. With half precision, every float32 tensor
// is stored as float16.
class ScheduleBuilder {
 public:
  // All must outlive it. Without `uses`, each node is lowered as if it stood alone.
  ScheduleBuilder(const Graph& graph, const DeviceInfo& device, bool half_precision, const Uses* uses = nullptr);

  const Graph& graph() const { return graph_; }
  const DeviceInfo& device() const { return device_; }
  bool half_precision() const { return half_precision_; }

  // The node that the next steps belong to.
  void SetNode(const Node& node);
  const Node& node() const { return *node_; }
  const TensorInfo& input_info(size_t index = 0) const { return graph_.info(node_->inputs[index]); }
  const TensorInfo& output_info() const { return graph_.info(node_->outputs[0]); }
  // kNoBlock for an absent input.
  BlockId Input(size_t index = 0) { return BlockOf(node_->input(index)); }
  BlockId Output(size_t index = 0) { return BlockOf(node_->outputs[index]); }
  // In place of Output, for a kernel that can write straight into the channel concatenation that follows it.
  ChannelRun OutputRun();
  bool IsConcatenatedInPlace(ValueId value) const { return concatenated_.contains(value); }

  BlockId BlockOf(ValueId value);
  // Makes `value` lie in `block`.
  void Place(ValueId value, BlockId block) { placed_[value] = block; }
  BlockId AddTemporary(const TensorInfo& info);
  // A constant that is stored as tensors of its type are, and one that is stored as it is.
  BlockId AddValues(const Constant& constant);
  BlockId AddTable(const Constant& constant);
  // An int that the host clears before the run. If a kernel sets it, the run ends in INVALID_ARGUMENT.
  BlockId AddFault(const std::string& message);
  // The graph's next input or output, in its own type. An output's block must be a temporary or another output's.
  BlockId AddInput(const TensorInfo& info);
  void AddOutput(BlockId block);
  BlockId AddUnconverted(const TensorInfo& info);
  bool CanBeOutput(BlockId block) const;

  DataType StoredType(DataType type) const;
  // The STORAGE macro for a kernel that computes on such a tensor. Refuses all but float32 and 8 bits per tensor.
  absl::StatusOr<std::string> StorageMacro(const TensorInfo& info) const;

  // Leaves out the variants whose work-items would run for too long on this device.
  void AddStep(std::vector<BlockId> tensors, std::vector<Launch> variants);
  // For a kernel with a work-item for each of params.items.
  template <typename Params>
  void AddFlatStep(const KernelSource& source, const Params& params, std::vector<BlockId> tensors,
                   int64_t loop_steps = 0) {
    AddStep(std::move(tensors),
            FlatLaunches(device_, source.function, source, Bytes(params), params.items, loop_steps));
  }
  // Whether a step was left with no variant.
  bool has_overlong_step() const { return has_overlong_step_; }

  // Lays out the arena and the ports.
  absl::StatusOr<Schedule> Finish(const CompileContext& context) &&;

 private:
  BlockId AddBlock(Block block);
  void LayOutPorts();
  void LayOutArena(const CompileContext& context);

  const Graph& graph_;
  const DeviceInfo& device_;
  const bool half_precision_;
  const Uses* const uses_;
  const Node* node_ = nullptr;
  PlanStep description_;
  Schedule schedule_;
  bool has_overlong_step_ = false;
  std::map<ValueId, BlockId> placed_;
  std::set<ValueId> concatenated_;
  std::vector<BlockId> inputs_;
  std::vector<BlockId> faults_;
  std::vector<BlockId> outputs_;
};

}  // namespace armature::opencl
