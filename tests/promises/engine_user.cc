// A user's program on the first release's engine headers: engine_user FOLDER, where it may write.
// It stands for programs that cannot be changed, so it is only ever added to.
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "engine/backends/plan_step.h"
#include "engine/backends/thread_pool.h"
#include "engine/frontend/graph_builder.h"
#include "engine/frontend/layer.h"
#include "engine/frontend/layers.h"
#include "engine/frontend/stream.h"
#include "engine/frontend/weighted_layers.h"
#include "engine/frontend/weights.h"
#include "engine/graph/constant.h"
#include "engine/graph/dot.h"
#include "engine/graph/graph.h"
#include "engine/graph/printers.h"
#include "engine/graph/visitor.h"
#include "engine/import/onnx/save.h"
#include "engine/ops/activation.h"
#include "engine/ops/convert.h"
#include "engine/ops/convolution.h"
#include "engine/ops/descriptor.h"
#include "engine/ops/detection.h"
#include "engine/ops/eltwise.h"
#include "engine/ops/enum_names.h"
#include "engine/ops/indexing.h"
#include "engine/ops/integer_convolution.h"
#include "engine/ops/matmul.h"
#include "engine/ops/movement.h"
#include "engine/ops/normalization.h"
#include "engine/ops/op.h"
#include "engine/ops/pooling.h"
#include "engine/ops/reduction.h"
#include "engine/ops/resize.h"
#include "engine/ops/ssd.h"
#include "engine/runtime/device.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/model.h"
#include "engine/tensor/observer.h"
#include "engine/tensor/status.h"
#include "engine/tensor/tensor.h"
#include "engine/tensor/tensor_info.h"

#define REQUIRE(...) ((__VA_ARGS__) || (std::cerr << "failed: " #__VA_ARGS__ "\n", std::exit(1), false))

// With both, a name that is added to one must not collide with the other.
using namespace armature;
using namespace armature::frontend;

namespace {

using Floats = std::vector<float>;

Tensor Ramp(const Shape& shape) {
  Tensor ramp = Tensor::Allocate({DataType::kFloat32, shape}).value();
  int count = 0;
  for (float& value : ramp.values<float>()) value = static_cast<float>(++count % 7) / 4;
  return ramp;
}

absl::StatusOr<Tensor> RunOnce(const Device& device, const Graph& graph, const Tensor& x) {
  ARMATURE_ASSIGN_OR_RETURN(const Model model, Model::FromGraph(graph));
  ARMATURE_RETURN_IF_ERROR(Within("checking", model.CheckInputs({x.view()})));
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, Executor(device).Run(model, {x.view()}));
  if (outputs.size() != 1) return Invalid("expected one output, not ", outputs.size());
  return outputs[0];
}

void UseTensors() {
  const TensorInfo info{DataType::kUint8, {1, 2}, QuantParams::PerTensor(0.5f, 128)};
  REQUIRE(info.Validate().ok() && info.rank() == 2 && info.quantized() && info.elements() == 2 && info.bytes() == 2);
  REQUIRE(info.quant == QuantParams{{0.5f}, {128}, 0} && !info.quant.per_channel() && !info.quant.empty());
  REQUIRE(ToString(info) == "uint8[1,2] scale 0.5 zero 128" && ToString(DataType::kBool) == "bool");
  REQUIRE(SizeOf(DataType::kInt64) == 8 && IsFloat(DataType::kFloat16) && kMaxRank >= 8 && kDynamic == -1);
  REQUIRE(ElementCount(info.shape) == 2 && ToString(info.shape) == "[1,2]");

  const Tensor bytes = Tensor::Copy(info, std::vector<uint8_t>{3, 4}).value();
  REQUIRE(bytes.ToInts() == std::vector<int64_t>{3, 4} && bytes.ToFloats() == Floats{3, 4});
  REQUIRE(bytes.As({DataType::kInt8, {2}}).data() == bytes.data() && bytes.type() == DataType::kUint8);
  REQUIRE(Tensor(info, AllocateBytes(2).value()).info() == info && !Tensor::Copy(info, "abc", 3).ok());
  REQUIRE(absl::IsUnimplemented(Unsupported("not ", 1)));
}

void UseLayers(const std::filesystem::path& folder) {
  const Weights any([](const std::string&, const TensorInfo& wanted) { return std::optional(Ramp(wanted.shape)); });
  const Weights slopes = Weights::FromFloats({{"slope", Floats(4, 0.1f)}});
  const Layer own = UnaryLayer([](const Site& site, Edge x, const TensorInfo&) {
    return site.Add(ops::Eltwise{ops::Eltwise::Kind::kAdd}, {x, site.Inner().Add(ops::Floor{}, {x}).at(0)});
  });
  const Shape same = {1, 4, 4, 4};
  const std::pair<Layer, Shape> layers[] = {
      {Convolution(6, {3, 3}, any).Stride(2).Padding(1).Groups(2).Fused(ops::Activation::Relu()), {1, 6, 2, 2}},
      {Convolution(2, {2, 2}, any).Dilation(2).Method(ops::Convolution::Method::kGemm).On(Target::kCpu), {1, 2, 2, 2}},
      {DepthwiseConvolution({2, 2}, any, 2).Stride({1, 2}).Dilation({1, 1}).Padding({0, 0}, {1, 0}), {1, 8, 4, 2}},
      {Deconvolution(3, {2, 2}, any).Stride(2).OutputPadding({1, 0}), {1, 3, 9, 8}},
      {Flatten() << FullyConnected(5, Weights::FromTensors({{"weights", Ramp({5, 64})}})), {1, 5}},
      {BatchNormalization(any, 1e-3f, ops::Activation::BoundedRelu(6)) << PRelu(slopes), same},
      {Activation(ops::Activation::HardSwish()) << ops::Activation::Tanh() << Relu() << Softmax(1), same},
      {Floor() << LogSoftmax(1, 2) << L2Normalize(1) << Normalization({.size = 3}), same},
      {Residual(own.Named("own")) << Eltwise(ops::Eltwise::Kind::kMultiply, Const(Ramp(same))), same},
      {Branches({Relu(), SubStream()}) << Eltwise(ops::Eltwise::Kind::kSubtract, ops::Overflow::kSaturate), same},
      {Split(1, {1, 3}) << Each({Relu(), Floor()}) << Concatenate(1), same},
      {DepthConcatenate({Relu(), Floor()}) << ChannelShuffle(2) << DepthToSpace(2), {1, 2, 8, 8}},
      {Stack(0, {Relu(), Floor()}) << Reduction(ops::Reduction::Kind::kMean, {0}), same},
      {MaxPooling({2, 2}, 2) << Pooling({.kind = ops::Pooling::Kind::kL2}) << GlobalAveragePooling(), {1, 4, 1, 1}},
      {ArgMax(1) << ArgMin(1, DataType::kInt64), {1, 4}},
      {ResizeTo({2, 3}) << ResizeBy({2, 2}, {.mode = ops::Resize::Mode::kLinear}), {1, 4, 4, 6}},
      {Permute({0, 2, 3, 1}, Layout::kNhwc) << Reshape({8, 8}) << Pad({1, 0}, {0, 2}, ops::Pad::Mode::kEdge), {9, 10}},
      {Slice({0, 1, 0, 0}, {1, 3, 4, 4}) << StridedSlice({0, 0, 0, 0}, {1, 2, 4, 4}, {1, 1, 2, 2}), {1, 2, 2, 2}},
      {Quantization(DataType::kUint8, 0.25f, 0) << Relu().OutputQuant(0.125f, 3) << Dequantization(), same},
      {MinMaxQuantization() << MinMaxDequantization(), same},
      {DepthConvert(DataType::kInt16, ops::Overflow::kSaturate) << Dummy({2, 3}), {2, 3}},
  };
  for (const auto& [layer, shape] : layers) {
    Stream stream(Target::kAny);
    stream << Input("x", {DataType::kFloat32, same}, Layout::kNchw);
    stream << From(stream.tail()) << layer << Output("y");
    const Graph graph = stream.Build().value();
    const Tensor y = RunOnce(Device::Cpu().value(), graph, Ramp(same)).value();
    REQUIRE(y.shape() == shape && stream.builder().Info(stream.tail()).value() == y.info());
    const Floats actual = y.ToFloats(), expected = RunOnce(Device::Reference(), graph, Ramp(same)).value().ToFloats();
    for (size_t i = 0; i < actual.size(); ++i) REQUIRE(std::abs(actual[i] - expected[i]) < 1e-3);
  }

  const Weights absent = NpyFolder{folder}("head").Quantized(QuantParams::PerTensor(1, 0));
  REQUIRE(absent.name() == "head" && !absent.Find("bias", {}).value() && !absent.Require("weights", {}).ok());
  REQUIRE(Weights::FromNpy(folder, "tail").name() == "tail" && !ReadNpyTensor(folder / "absent.npy").ok());

  GraphBuilder builder;
  const Edge boxes = builder.AddInput("boxes", {DataType::kFloat32, {2, 4}});
  const Edge deltas = builder.AddConstant(Ramp({2, 4}), Layout::kNchw, "deltas");
  builder.AddOutput("moved", builder.Add(BoundingBoxTransform(deltas, {.image_width = 9, .image_height = 9}), {boxes}));
  REQUIRE(builder.Build().value().nodes().size() == 1);
  builder.AddAll(Layer([](const Site& site, const Edges&) { return site.Fail(Invalid("no")); }, "failing"), {boxes});
  REQUIRE(!builder.status().ok());
}

// y = relu(x) + [0.25, 0.5]
Graph UseGraphs() {
  Graph graph;
  const ValueId x = graph.AddInput("x", {DataType::kFloat32, {1, 2}});
  const Constant source(Ramp({1, 2}));
  const Constant::Recipe copy = [](absl::Span<const Tensor> sources) { return sources[0]; };
  const Constant derived = Constant::Derive(source.info(), "copy", {source}, copy);
  REQUIRE(derived && derived.key() != source.key() && derived.Load().value().ToFloats() == Floats{0.25f, 0.5f});
  const ValueId bias = graph.AddConstant(derived, "bias");
  const ValueId positive = graph.Add(ops::Activation::Relu(), {x}, "relu", Target::kAny).value()[0];
  graph.AddOutput(graph.Add(ops::Eltwise{ops::Eltwise::Kind::kAdd}, {positive, bias}).value()[0], "y");

  const Node& relu = graph.nodes()[0];
  REQUIRE(relu.name == "relu" && relu.input(0) == x && relu.input(1) == kNoValue && relu.target == Target::kAny);
  REQUIRE(relu.op.Is<ops::Activation>() && relu.op.As<ops::Activation>()->a == 0 && relu.op.name() == "Activation");
  REQUIRE(relu.op.Infer(graph.Infos(relu.inputs)).value()[0] == graph.info(relu.outputs[0]));
  REQUIRE(graph.IsConstant(bias) && graph.value(bias).name == "bias" && graph.values().size() == 4);
  REQUIRE(graph.output_names()[0] == "y" && graph.Extract({0}, graph.inputs(), {positive}).nodes().size() == 1);
  const Uses uses(graph);
  REQUIRE(uses.producer(positive) == 0 && uses.only_reader(positive) == 1 && uses.readers(x).size() == 1);
  REQUIRE(uses.is_output(graph.outputs()[0]) && DescribeStep(graph, relu, "cpu", "mine").kernel == "mine");

  std::string seen;
  VisitNodes(graph, NodeVisitor{[&](const Node& node, const ops::Activation&) { seen += node.name; },
                                [&](const Node&, const ops::Eltwise& op) { seen += ops::ToString(op.kind); }});
  REQUIRE(seen == "reluAdd" && ToString(Target::kCpu) == "Cpu" && ops::EnumNames<Layout>()[1] == "Nhwc");
  REQUIRE(ToString(graph).find(ToString(graph, relu)) != std::string::npos && ToDot(graph).starts_with("digraph"));
  REQUIRE(ops::ToString(relu.op).starts_with("Activation{"));
  return graph;
}

struct Counter : Observer {
  bool Wants(Severity severity) const override { return severity >= Severity::kDebug; }
  void Report(Severity, std::string_view, std::string_view) override { ++reports; }
  std::atomic<int> reports = 0;
};

void UseModels(const Graph& graph, const std::filesystem::path& folder) {
  const auto counter = std::make_shared<Counter>();
  REQUIRE(SaveOnnx(graph, folder / "saved.onnx").ok());
  const ModelOptions options{.name = "mine", .half_precision = false, .max_cached_plans = 2, .observer = counter};
  const Model model = Model::Load(folder / "saved.onnx", options).value();
  const TensorSpec& spec = model.inputs()[0];
  REQUIRE(model.name() == "mine" && model.outputs()[0].name == "y" && model.ExampleShapes().value()[0] == spec.shape);
  REQUIRE(spec.has_shape && spec.quant.empty() && spec.extent_names.size() <= spec.shape.size());

  const float values[] = {-1, 2};
  const TensorView inputs[] = {{spec.type, spec.shape, values}};
  const Device cpu = Device::Cpu().value();
  REQUIRE(cpu.kind() == Device::Kind::kCpu && cpu.name() == "cpu" && !cpu.description().empty());
  const PrepareOptions prepare{.tuning_budget = std::chrono::milliseconds(0), .threads = 2};
  const PlanSummary plan = model.Prepare(cpu, inputs, prepare).value();
  REQUIRE(model.IsPrepared(cpu, inputs, 2) && !model.RowsAreIndependent(inputs) && model.memory_bytes() > 0);
  REQUIRE(plan.fallback_nodes == 0 && plan.arena_bytes + plan.scratch_bytes < 1 << 20 && !plan.dot.empty());
  const PlanStep& step = plan.steps.at(0);
  REQUIRE(step.backend == "cpu" && step.flops >= 0 && !(step.node + step.operation + step.shapes).empty());
  REQUIRE(counter->reports > 0);

  ThreadPool pool(2);
  const ThreadPool::KeepAwake awake(&pool);
  std::atomic<int64_t> sum = 0;
  pool.ParallelFor(5, [&](int64_t index, int thread) { sum += thread < pool.threads() ? index : 100; });
  REQUIRE(sum == 10 && CpuQuota() >= 1);

  std::vector<StepTime> profile;
  const RunOptions run{.pool = &pool, .reserve_memory = [](size_t) { return absl::OkStatus(); }, .profile = &profile};
  Floats y(2);
  const auto allocate = [&](int, const TensorInfo&) -> absl::StatusOr<void*> { return y.data(); };
  Executor executor(cpu);
  REQUIRE(executor.Run(model, inputs, OutputAllocator(allocate), run).ok() && y == Floats{0.25f, 2.5f});
  REQUIRE(profile.at(0).seconds >= 0 && profile[0].step.backend == executor.device().name());
  executor.ReleaseMemory();
  REQUIRE(executor.memory_bytes() == 0);

  const OpenClOptions any{
      .any_kind = true, .cache_folder = folder, .hang_timeout = std::chrono::minutes(1), .observer = counter};
  const Device opencl = Device::OpenCl(any).value().at(0);
  REQUIRE(opencl.kind() == Device::Kind::kOpenCl && Executor(opencl).Run(model, inputs).value()[0].ToFloats() == y);
}

}  // namespace

int main(int, char** argv) {
  UseTensors();
  UseLayers(argv[1]);
  UseModels(UseGraphs(), argv[1]);
}
