#include "engine/runtime/executor.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/runtime/memory_planner.h"
#include "engine/runtime/model_state.h"
#include "engine/tensor/status.h"

namespace armature {
namespace {

int ThreadsOf(const RunOptions& options) { return options.pool != nullptr ? options.pool->threads() : 1; }

}  // namespace

class Executor::State {
 public:
  explicit State(Device device) : device_(std::move(device)) {}

  absl::Status Run(const Network& network, Planner& planner, BatchCutter& cutter, absl::Span<const TensorView> inputs,
                   OutputAllocator allocate_output, const RunOptions& options) {
    const int threads = ThreadsOf(options);
    if (!cutter.Cuts(device_, inputs, threads, key_))
      return RunWhole(network, planner, inputs, allocate_output, options);
    const int64_t batch = inputs[0].shape[0];
    batch_outputs_.resize(network.outputs.size());
    for (int64_t first = 0; first < batch; first += threads) {
      const int64_t rows = std::min<int64_t>(threads, batch - first);
      const auto locate = [&](int index, const TensorInfo& info) -> absl::StatusOr<void*> {
        if (first == 0) {
          batch_output_ = info;
          batch_output_.shape[0] = batch;
          ARMATURE_RETURN_IF_ERROR(batch_output_.Validate());
          ARMATURE_ASSIGN_OR_RETURN(batch_outputs_[index], allocate_output(index, batch_output_));
        }
        return static_cast<std::byte*>(batch_outputs_[index]) + info.bytes() / rows * first;
      };
      ARMATURE_RETURN_IF_ERROR(RunWhole(network, planner, piece_.Take(inputs, first, rows), locate, options));
    }
    return absl::OkStatus();
  }

  const Device& device() const { return device_; }

  size_t memory_bytes() const {
    size_t bytes = arena_.bytes;
    for (const Block& block : carried_) bytes += block.bytes;
    for (const std::unique_ptr<Queue>& queue : workspace_.queues) bytes += queue == nullptr ? 0 : queue->memory_bytes();
    return bytes;
  }

  void ReleaseMemory() {
    arena_ = {};
    carried_.clear();
    workspace_ = {};
  }

 private:
  struct Block {
    std::shared_ptr<std::byte> data;
    size_t bytes = 0;
  };

  absl::Status RunWhole(const Network& network, Planner& planner, absl::Span<const TensorView> inputs,
                        OutputAllocator allocate_output, const RunOptions& options) {
    ARMATURE_ASSIGN_OR_RETURN(std::shared_ptr<const Stage> stage, planner.FirstStage(inputs, {}, key_));
    ARMATURE_RETURN_IF_ERROR(OpenQueues());
    if (std::ssize(data_) < network.tensor_count) data_.resize(network.tensor_count);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].data == nullptr && ElementCount(inputs[i].shape) > 0) {
        return Invalid("input \"", network.inputs[i].spec.name, "\" has no data");
      }
      data_[network.inputs[i].tensor] = inputs[i].data;
    }
    for (size_t depth = 0;; ++depth) {
      ARMATURE_RETURN_IF_ERROR(RunStage(*stage, depth, allocate_output, options));
      if (stage->rest.outputs.empty()) return absl::OkStatus();
      ARMATURE_ASSIGN_OR_RETURN(stage, planner.NextStage(*stage, data_, key_));
    }
  }

  absl::Status OpenQueues() {
    while (workspace_.queues.size() < device_.backends().size()) {
      absl::StatusOr<std::unique_ptr<Queue>> queue = device_.backends()[workspace_.queues.size()]->MakeQueue();
      if (!queue.ok()) return queue.status();
      workspace_.queues.push_back(*std::move(queue));
    }
    return absl::OkStatus();
  }

  // What the block held is lost if it grows.
  absl::Status Grow(Block& block, size_t bytes, const RunOptions& options) const {
    if (bytes <= block.bytes) return absl::OkStatus();
    if (options.reserve_memory) ARMATURE_RETURN_IF_ERROR(options.reserve_memory(memory_bytes() - block.bytes + bytes));
    block = {};
    ARMATURE_ASSIGN_OR_RETURN(block.data, AllocateBytes(bytes));
    block.bytes = bytes;
    return absl::OkStatus();
  }

  // Finds memory for each result of the stage: the caller's, or the block that outlasts stages of this depth.
  absl::Status PlaceResults(const Stage& stage, size_t depth, OutputAllocator allocate_output,
                            const RunOptions& options) {
    const Graph& graph = stage.plan.graph();
    const auto info = [&](size_t i) -> const TensorInfo& { return graph.info(graph.outputs()[i]); };
    size_t carried_bytes = 0;
    for (size_t i = 0; i < stage.results.size(); ++i) {
      if (stage.results[i].output < 0) carried_bytes += AlignUp(info(i).bytes(), kArenaAlignment);
    }
    if (carried_.size() <= depth) carried_.resize(depth + 1);
    ARMATURE_RETURN_IF_ERROR(Grow(carried_[depth], carried_bytes, options));

    std::byte* next_carried = carried_[depth].data.get();
    outputs_.resize(stage.results.size());
    for (size_t i = 0; i < stage.results.size(); ++i) {
      if (stage.results[i].output >= 0) {
        ARMATURE_ASSIGN_OR_RETURN(outputs_[i], allocate_output(stage.results[i].output, info(i)));
      } else {
        outputs_[i] = next_carried;
        next_carried += AlignUp(info(i).bytes(), kArenaAlignment);
      }
      data_[stage.results[i].tensor] = outputs_[i];
    }
    return absl::OkStatus();
  }

  absl::Status RunStage(const Stage& stage, size_t depth, OutputAllocator allocate_output, const RunOptions& options) {
    ARMATURE_RETURN_IF_ERROR(Grow(arena_, stage.plan.working_bytes(ThreadsOf(options)), options));
    workspace_.arena = arena_.data.get();
    workspace_.reserve_heap = [this, &options](size_t bytes) {
      return options.reserve_memory ? options.reserve_memory(memory_bytes() + bytes) : absl::OkStatus();
    };
    inputs_.clear();
    for (TensorId tensor : stage.inputs) inputs_.push_back(data_[tensor]);
    ARMATURE_RETURN_IF_ERROR(PlaceResults(stage, depth, allocate_output, options));
    // Spinning helpers would only take the processor from an OpenCL driver.
    const ThreadPool::KeepAwake awake(device_.kind() == Device::Kind::kCpu ? options.pool : nullptr);
    return stage.plan.Run(inputs_, outputs_, workspace_, options);
  }

  const Device device_;
  Block arena_;
  std::vector<Block> carried_;  // What each stage leaves for later ones.
  Workspace workspace_;
  // Of the current run, and kept only for their capacity.
  std::string key_;
  std::vector<const void*> data_;  // By TensorId.
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  BatchPiece piece_;
  TensorInfo batch_output_;
  std::vector<void*> batch_outputs_;
};

Executor::Executor(Device device) : state_(std::make_unique<State>(std::move(device))) {}
Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

absl::Status Executor::Run(const Model& model, absl::Span<const TensorView> inputs, OutputAllocator allocate_output,
                           const RunOptions& options) {
  Model::State& shared = *model.state_;
  ARMATURE_RETURN_IF_ERROR(shared.MatchInputs(inputs));
  return shared.Named(
      state_->Run(shared.network, shared.PlannerFor(device()), shared.cutter, inputs, allocate_output, options));
}

absl::StatusOr<std::vector<Tensor>> Executor::Run(const Model& model, absl::Span<const TensorView> inputs,
                                                  const RunOptions& options) {
  std::vector<Tensor> outputs(model.outputs().size());
  const auto allocate = [&](int index, const TensorInfo& info) -> absl::StatusOr<void*> {
    ARMATURE_ASSIGN_OR_RETURN(outputs[index], Tensor::Allocate(info));
    return outputs[index].data();
  };
  ARMATURE_RETURN_IF_ERROR(Run(model, inputs, allocate, options));
  return outputs;
}

const Device& Executor::device() const { return state_->device(); }

size_t Executor::memory_bytes() const { return state_->memory_bytes(); }

void Executor::ReleaseMemory() { state_->ReleaseMemory(); }

}  // namespace armature
