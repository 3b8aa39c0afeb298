#include "tests/support/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <new>

#include "engine/backends/reference/reference_backend.h"
#include "engine/graph/printers.h"
#include "engine/tensor/status.h"

namespace armature::test {
namespace {

// Four of these make a NaN.
constexpr std::byte kPoison{0xff};
constexpr std::byte kCanary{0xa5};

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Memory between two pages that fault. It ends at the second, and canary bytes fill the gap after the first.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(size_t bytes) : page_(sysconf(_SC_PAGESIZE)), usable_(RoundUp(bytes, page_)) {
    void* block = mmap(nullptr, usable_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    start_ = static_cast<std::byte*>(block) + page_;
    data_ = start_ + usable_ - bytes;
    Protect(PROT_READ | PROT_WRITE);
    std::fill(start_, data_, kCanary);
    std::fill_n(data_, bytes, kPoison);
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(start_ - page_, usable_ + 2 * page_); }

  std::byte* data() const { return data_; }
  void Protect(int access) const { mprotect(start_, usable_, access); }
  bool intact() const { return std::count(start_, data_, kCanary) == data_ - start_; }

 private:
  size_t page_;
  size_t usable_;
  std::byte* start_ = nullptr;
  std::byte* data_ = nullptr;
};

// Puts each buffer as low as it can go, so that a lifetime which is stated too short shows.
ArenaLayout LayOutTightly(absl::Span<const BufferUse> uses, size_t alignment) {
  ArenaLayout layout;
  for (const BufferUse& use : uses) {
    size_t offset = 0;
    for (size_t other = 0; other < layout.offsets.size();) {
      const size_t end = layout.offsets[other] + RoundUp(uses[other].bytes, alignment);
      const bool clashes = uses[other].first_step <= use.last_step && use.first_step <= uses[other].last_step &&
                           offset < end && layout.offsets[other] < offset + use.bytes;
      if (clashes) offset = end;
      other = clashes ? 0 : other + 1;
    }
    layout.offsets.push_back(offset);
    layout.bytes = std::max(layout.bytes, offset + RoundUp(use.bytes, alignment));
  }
  return layout;
}

absl::Status ValidateAll(const Backend& backend, const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    ARMATURE_RETURN_IF_ERROR(Within(ToString(graph, node), backend.Validate(graph, node)));
  }
  return absl::OkStatus();
}

absl::Status CompareWithReference(const Backend& backend, const Case& sample, const HarnessOptions& options) {
  // The reference goes first, since compiling may hand the constants over to the backend.
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Tensor> expected, reference::EvaluateGraph(sample.graph, sample.inputs));
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Tensor> actual,
                            RunGuarded(backend, sample.graph, sample.inputs, options));
  Tolerance tolerance = sample.tolerance;
  if (options.relative_tolerance > 0) tolerance.relative = options.relative_tolerance;
  for (size_t index = 0; index < expected.size(); ++index) {
    ARMATURE_RETURN_IF_ERROR(
        Within(absl::StrCat("output ", index), CheckClose(actual[index], expected[index], tolerance)));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> KernelNames(const Backend& backend, const Graph& graph, bool half_precision) {
  WeightCache weights;
  const auto program = backend.Compile(graph, {weights, LayOutTightly, half_precision}).value();
  std::vector<std::string> kernels;
  for (const PlanStep& step : program->steps()) kernels.push_back(step.kernel);
  return kernels;
}

absl::StatusOr<std::vector<Tensor>> RunGuarded(const Backend& backend, const Graph& graph,
                                               absl::Span<const Tensor> inputs, const HarnessOptions& options) {
  ARMATURE_RETURN_IF_ERROR(ValidateAll(backend, graph));
  WeightCache weights;
  ARMATURE_ASSIGN_OR_RETURN(const std::unique_ptr<Program> program,
                            backend.Compile(graph, {weights, LayOutTightly, options.half_precision}));
  std::deque<GuardedBuffer> buffers;
  std::vector<const void*> sources;
  for (const Tensor& input : inputs) {
    const GuardedBuffer& buffer = buffers.emplace_back(input.info().bytes());
    std::copy_n(input.data(), input.info().bytes(), buffer.data());
    buffer.Protect(PROT_READ);
    sources.push_back(buffer.data());
  }
  std::vector<void*> targets;
  for (ValueId output : graph.outputs()) targets.push_back(buffers.emplace_back(graph.info(output).bytes()).data());
  const int threads = options.pool == nullptr ? 1 : options.pool->threads();
  std::byte* arena = buffers.emplace_back(program->arena_bytes() + threads * program->scratch_bytes()).data();

  ARMATURE_ASSIGN_OR_RETURN(const std::unique_ptr<Queue> queue, backend.MakeQueue());
  ARMATURE_RETURN_IF_ERROR(program->Run({sources, targets, arena, options.pool, queue.get()}));
  if (!std::ranges::all_of(buffers, &GuardedBuffer::intact))
    return absl::DataLossError("wrote before the start of a buffer");
  std::vector<Tensor> outputs;
  for (ValueId output : graph.outputs()) {
    const TensorInfo& info = graph.info(output);
    const void* values = targets[outputs.size()];
    ARMATURE_ASSIGN_OR_RETURN(outputs.emplace_back(), Tensor::Copy(info, values, info.bytes()));
  }
  return outputs;
}

absl::Status CheckAgainstReference(const Backend& backend, const Case& sample, const HarnessOptions& options) {
  const absl::Status status = CompareWithReference(backend, sample, options);
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(status.message(), "\n", ToString(sample.graph)));
}

SweepResult Sweep(const Backend& backend, const Family& family, int count, const HarnessOptions& options) {
  if (const char* wanted = std::getenv("ARMATURE_TEST_SEEDS")) count = std::atoi(wanted);
  SweepResult result;
  for (int seed = 0; seed < count && result.status.ok(); ++seed) {
    const Case sample = family.Make(seed);
    if (const absl::Status verdict = ValidateAll(backend, sample.graph); !verdict.ok()) {
      result.refusals.emplace_back(verdict.message());
      continue;
    }
    ++result.accepted;
    result.status = Within(absl::StrCat(family.name, " seed ", seed, " on ", backend.description()),
                           CheckAgainstReference(backend, sample, options));
  }
  return result;
}

}  // namespace armature::test
