// What the reference backend takes while it runs is asked for first.
#include <algorithm>
#include <cstring>

#include "engine/graph/graph.h"
#include "engine/runtime/executor.h"
#include "tests/engine/runtime/allocation_count.h"
#include "tests/support/expect.h"

namespace armature::test {
namespace {

constexpr int64_t kMany = 40'000;
// The reference maps larger blocks itself, once it has asked. As doubles or indices, kMany values are far above it.
constexpr size_t kLargestUnasked = 64 << 10;

struct Use {
  absl::Status status;
  size_t most_asked = 0;
  size_t largest_from_heap = 0;
};

Use RunOnZeros(const ops::Op& op, const std::vector<TensorInfo>& inputs, size_t budget = SIZE_MAX) {
  Graph graph;
  std::vector<ValueId> ids;
  std::vector<Tensor> tensors;
  std::vector<TensorView> views;
  for (const TensorInfo& info : inputs) {
    ids.push_back(graph.AddInput("x", info));
    std::memset(tensors.emplace_back(Must(Tensor::Allocate(info))).data(), 0, info.bytes());
    views.push_back({info.type, info.shape, tensors.back().data()});
  }
  for (ValueId output : Must(graph.Add(op, ids))) graph.AddOutput(output, "y");
  const Model model = Must(Model::FromGraph(graph));
  Use use;
  const RunOptions options{.reserve_memory = [&](size_t bytes) {
    use.most_asked = std::max(use.most_asked, bytes);
    return bytes <= budget ? absl::OkStatus() : absl::ResourceExhaustedError("over budget");
  }};
  TakeLargestAllocationOfThisThread();
  use.status = Executor(Device::Reference()).Run(model, views, options).status();
  use.largest_from_heap = TakeLargestAllocationOfThisThread();
  return use;
}

TensorInfo Floats(Shape shape) { return {DataType::kFloat32, std::move(shape)}; }
TensorInfo Indices(Shape shape) { return {DataType::kInt64, std::move(shape)}; }

TEST(WorkingMemory, SearchesAlongALineNeedNone) {
  for (const ops::Op& op : std::vector<ops::Op>{ops::TopK{5}, ops::ArgMinMax{}, ops::CumulativeSum{}, ops::NonZero{}}) {
    const Use use = RunOnZeros(op, {Floats({kMany})}, 0);
    EXPECT_TRUE(use.status.ok()) << use.status;
    EXPECT_LE(use.largest_from_heap, kLargestUnasked) << op.name();
  }
}

TEST(WorkingMemory, IsAskedForAndMayBeRefused) {
  const TensorInfo line = Floats({kMany}), image = Floats({1, 1, 1, kMany}), rows = Floats({1, kMany, 1}),
                   one = Floats({1});
  const std::pair<ops::Op, std::vector<TensorInfo>> cases[] = {
      {ops::TopK{kMany}, {line}},
      {ops::Reduction{.axes = {0}}, {image}},
      {ops::Softmax{}, {line}},
      {ops::LayerNormalization{}, {line}},
      {ops::GroupNormalization{}, {image, one, one}},
      {ops::BatchNormalization{}, {Floats({1, kMany}), line, line}},
      {ops::Normalization{}, {image}},
      {ops::Pooling{}, {image}},
      {ops::Convolution{}, {image, Floats({1, 1, 1, 1})}},
      {ops::FullyConnected{}, {Floats({kMany, 1}), Floats({1, 1})}},
      {ops::MatMul{}, {rows, Floats({1, 1})}},
      {ops::Attention{}, {Floats({1, 1, 1}), rows, rows}},
      {ops::Pad{{0}, {kMany}}, {one}},
      {ops::Resize{{kMany}}, {one}},
      {ops::Resize{.sizes = {1}, .mode = ops::Resize::Mode::kLinear, .antialias = true}, {line}},
      {ops::GridSample{}, {Floats({1, kMany, 1, 1}), Floats({1, 1, 1, 2})}},
      {ops::RoiAlign{.height = kMany}, {Floats({1, 1, 1, 1}), Floats({1, 4}), Indices({1})}},
      {ops::GatherElements{}, {one, Indices({kMany})}},
      {ops::ScatterNd{}, {one, Indices({kMany, 1}), line}},
      {ops::MinMaxQuantization{}, {image}},
      {ops::BoundingBoxTransform{9, 9}, {Floats({kMany, 4}), Floats({kMany, 4})}},
      {ops::NonMaxSuppression{9}, {Floats({1, kMany, 4}), Floats({1, 1, kMany})}},
      {ops::DetectionPostProcess{}, {Floats({1, kMany, 4}), rows, Floats({kMany, 4})}},
  };
  for (const auto& [op, inputs] : cases) {
    SCOPED_TRACE(op.name());
    const Use use = RunOnZeros(op, inputs);
    EXPECT_TRUE(use.status.ok()) << use.status;
    EXPECT_GE(use.most_asked, kMany * sizeof(double));
    EXPECT_LE(use.largest_from_heap, kLargestUnasked);
    EXPECT_TRUE(FailsWith(RunOnZeros(op, inputs, use.most_asked - 1).status, "over budget"));
  }
}

}  // namespace
}  // namespace armature::test
