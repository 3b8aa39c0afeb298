#include "engine/backends/opencl/schedule_builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/tensor/float16.h"
#include "engine/tensor/status.h"

namespace armature::opencl {
namespace {

// A GPU's widest memory transaction.
constexpr size_t kAlignment = 128;

size_t Align(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

Constant ToHalf(const Constant& constant) {
  const TensorInfo info{DataType::kFloat16, constant.info().shape};
  return Constant::Derive(
      info, "to half", {constant}, [info](absl::Span<const Tensor> sources) -> absl::StatusOr<Tensor> {
        ARMATURE_ASSIGN_OR_RETURN(Tensor halves, Tensor::Allocate(info));
        std::ranges::transform(sources[0].values<float>(), halves.values<uint16_t>().begin(), FloatToHalf);
        return halves;
      });
}

}  // namespace

ScheduleBuilder::ScheduleBuilder(const Graph& graph, const DeviceInfo& device, bool half_precision, const Uses* uses)
    : graph_(graph), device_(device), half_precision_(half_precision), uses_(uses) {}

void ScheduleBuilder::SetNode(const Node& node) {
  node_ = &node;
  description_ = DescribeStep(graph_, node, "", "");
}

ChannelRun ScheduleBuilder::OutputRun() {
  const ValueId value = node_->outputs[0];
  const TensorInfo& part = output_info();
  if (const int reader = uses_ != nullptr ? uses_->only_reader(value) : -1; reader >= 0) {
    const Node& join = graph_.nodes()[reader];
    const TensorInfo& whole = graph_.info(join.outputs[0]);
    const auto* concatenate = join.op.As<ops::Concatenate>();
    if (concatenate != nullptr && concatenate->axis == part.rank() - 1 && whole.quant == part.quant) {
      int64_t first = 0;
      for (size_t i = 0; join.inputs[i] != value; ++i) first += graph_.info(join.inputs[i]).shape.back();
      // Kernels store whole slices aligned.
      if (first % 4 == 0 && whole.shape.back() % 4 == 0) {
        concatenated_.insert(value);
        return {BlockOf(join.outputs[0]), first, whole.shape.back()};
      }
    }
  }
  return {Output(), 0, part.shape.back()};
}

BlockId ScheduleBuilder::BlockOf(ValueId value) {
  if (value == kNoValue) return kNoBlock;
  const auto [entry, is_new] = placed_.try_emplace(value);
  if (is_new) {
    entry->second =
        graph_.IsConstant(value) ? AddValues(graph_.value(value).constant) : AddTemporary(graph_.info(value));
  }
  return entry->second;
}

BlockId ScheduleBuilder::AddBlock(Block block) {
  schedule_.blocks.push_back(std::move(block));
  return static_cast<BlockId>(schedule_.blocks.size() - 1);
}

BlockId ScheduleBuilder::AddTemporary(const TensorInfo& info) {
  return AddUnconverted({StoredType(info.type), info.shape});
}

BlockId ScheduleBuilder::AddUnconverted(const TensorInfo& info) {
  return AddBlock({Block::Home::kArena, info.bytes()});
}

BlockId ScheduleBuilder::AddValues(const Constant& constant) {
  return AddTable(StoredType(constant.info().type) == constant.info().type ? constant : ToHalf(constant));
}

BlockId ScheduleBuilder::AddTable(const Constant& constant) {
  return AddBlock({.home = Block::Home::kConstant, .bytes = constant.info().bytes(), .constant = constant});
}

BlockId ScheduleBuilder::AddFault(const std::string& message) {
  schedule_.ports.fault_messages.push_back(absl::StrCat("node \"", node_->name, "\": ", message));
  return faults_.emplace_back(AddBlock({Block::Home::kPorts, sizeof(cl_int)}));
}

BlockId ScheduleBuilder::AddInput(const TensorInfo& info) {
  return inputs_.emplace_back(AddBlock({Block::Home::kPorts, info.bytes()}));
}

bool ScheduleBuilder::CanBeOutput(BlockId block) const {
  return schedule_.blocks[block].home != Block::Home::kConstant && std::ranges::count(inputs_, block) == 0;
}

void ScheduleBuilder::AddOutput(BlockId block) {
  schedule_.blocks[block].home = Block::Home::kPorts;
  outputs_.push_back(block);
}

DataType ScheduleBuilder::StoredType(DataType type) const {
  return half_precision_ && type == DataType::kFloat32 ? DataType::kFloat16 : type;
}

absl::StatusOr<std::string> ScheduleBuilder::StorageMacro(const TensorInfo& info) const {
  if (info.type == DataType::kFloat32) {
    if (!half_precision_) return absl::StrCat(" -DSTORAGE=", ARMATURE_STORE_FLOAT);
    // Some compilers define cl_khr_fp16 for a device that lacks it.
    return absl::StrCat(" -DSTORAGE=", ARMATURE_STORE_HALF, device_.half_arithmetic ? " -DHALF_VECTORS" : "");
  }
  if (SizeOf(info.type) == 1 && info.quant.scales.size() == 1)
    return absl::StrCat(" -DSTORAGE=", ARMATURE_STORE_QUANTIZED);
  return Unsupported("the kernel takes float32, or 8 bits quantized per tensor, but not ", ToString(info));
}

void ScheduleBuilder::AddStep(std::vector<BlockId> tensors, std::vector<Launch> variants) {
  std::erase_if(variants, [&](const Launch& variant) { return variant.loop_steps > device_.max_loop_steps; });
  has_overlong_step_ |= variants.empty();
  schedule_.steps.push_back({description_, std::move(tensors), std::move(variants)});
  // A node's work is counted once, however many steps it takes.
  description_.flops = 0;
}

void ScheduleBuilder::LayOutPorts() {
  PortLayout& ports = schedule_.ports;
  std::map<BlockId, Range> ranges;
  const auto append = [&](BlockId id, bool aligned) {
    Block& block = schedule_.blocks[id];
    if (!ranges.contains(id)) {
      block.offset = aligned ? Align(ports.bytes) : ports.bytes;
      ports.bytes = block.offset + block.bytes;
    }
    return ranges[id] = {block.offset, block.bytes};
  };
  ports.faults = {ports.bytes, faults_.size() * sizeof(cl_int)};
  for (BlockId id : faults_) append(id, false);
  for (BlockId id : outputs_) ports.outputs.push_back(append(id, true));
  ports.download_bytes = ports.bytes;
  for (BlockId id : inputs_) ports.inputs.push_back(append(id, true));
}

void ScheduleBuilder::LayOutArena(const CompileContext& context) {
  std::map<BlockId, BufferUse> lifetimes;
  for (int step = 0; step < Int(schedule_.steps.size()); ++step) {
    for (BlockId id : schedule_.steps[step].tensors) {
      if (id == kNoBlock || schedule_.blocks[id].home != Block::Home::kArena) continue;
      lifetimes.try_emplace(id, BufferUse{schedule_.blocks[id].bytes, step}).first->second.last_step = step;
    }
  }
  std::vector<BufferUse> uses;
  for (const auto& [id, use] : lifetimes) uses.push_back(use);
  const ArenaLayout layout = context.lay_out(uses, kAlignment);
  auto offset = layout.offsets.begin();
  for (const auto& [id, use] : lifetimes) schedule_.blocks[id].offset = *offset++;
  schedule_.arena_bytes = layout.bytes;
}

absl::StatusOr<Schedule> ScheduleBuilder::Finish(const CompileContext& context) && {
  LayOutPorts();
  LayOutArena(context);
  const size_t needed = std::max(schedule_.arena_bytes, schedule_.ports.bytes);
  const size_t limit = std::min<size_t>(device_.max_buffer_bytes, std::numeric_limits<cl_uint>::max());
  if (needed > limit) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the plan needs a buffer of ", needed, " bytes, and the OpenCL device allows ", limit));
  }
  return std::move(schedule_);
}

}  // namespace armature::opencl
