// A graph as kernel launches and the memory they work on. Plain data: making one calls no driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/backends/plan_step.h"
#include "engine/graph/constant.h"

namespace armature::opencl {

struct KernelSource {
  std::string file;
  std::string function;
  std::string macros;  // " -DNAME=VALUE" each.
};

// One way to run a step. After PIECE, the kernel takes `params`, the step's tensors and any local memory.
struct Launch {
  // Tells it from the step's other variants: "convolution_direct_4x8/64".
  std::string name;
  KernelSource source;
  std::string params;  // The bytes of a struct of kernels/opencl/params.h.
  size_t groups = 0;
  size_t group_size = 0;
  size_t local_bytes = 0;
  // How often a work-item goes round its loops, where that grows with the tensors.
  int64_t loop_steps = 0;
};

// An index into Schedule::blocks.
using BlockId = int;
// Passed to a kernel as a null pointer.
inline constexpr BlockId kNoBlock = -1;

// The memory of one tensor and of its views.
struct Block {
  // kPorts is the buffer that holds the graph's inputs and outputs. Each constant has a buffer to itself.
  enum class Home { kArena, kPorts, kConstant };
  Home home = Home::kArena;
  size_t bytes = 0;
  size_t offset = 0;
  Constant constant;
};

struct Step {
  PlanStep description;
  std::vector<BlockId> tensors;
  // The likeliest to be fastest first.
  std::vector<Launch> variants;
};

struct Range {
  size_t offset = 0;
  size_t bytes = 0;
};

// Where things lie in the ports buffer. Inputs come last, so that one download takes all the rest.
struct PortLayout {
  // Each work-group adds one to this as it ends. A driver may kill a job and still report success, so only the count
  // shows that all the work was done.
  static constexpr Range kTally{0, 4};

  std::vector<Range> inputs;
  std::vector<Range> outputs;
  // For each node that can meet an index out of range, an int that its kernel then sets.
  Range faults;
  std::vector<std::string> fault_messages;
  size_t download_bytes = kTally.bytes;
  size_t bytes = kTally.bytes;
};

struct Schedule {
  std::vector<Block> blocks;
  std::vector<Step> steps;
  size_t arena_bytes = 0;
  PortLayout ports;
};

}  // namespace armature::opencl
