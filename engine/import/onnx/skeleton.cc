#include "engine/import/onnx/skeleton.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <climits>
#include <optional>

#include "engine/tensor/status.h"

namespace armature::onnx_import {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

// Shorter fields are copied as they are.
constexpr int kLargeField = 4096;

// The messages on the way from a model to a tensor's values.
enum class Part { kModel, kFunction, kGraph, kNode, kAttribute, kTensor, kValues };

struct Nesting {
  Part outer;
  int field;
  Part inner;
};

// Packed floats are the same bytes as raw ones.
constexpr Nesting kNestings[] = {
    {Part::kModel, onnx::ModelProto::kGraphFieldNumber, Part::kGraph},
    {Part::kModel, onnx::ModelProto::kFunctionsFieldNumber, Part::kFunction},
    {Part::kFunction, onnx::FunctionProto::kNodeFieldNumber, Part::kNode},
    {Part::kGraph, onnx::GraphProto::kNodeFieldNumber, Part::kNode},
    {Part::kGraph, onnx::GraphProto::kInitializerFieldNumber, Part::kTensor},
    {Part::kNode, onnx::NodeProto::kAttributeFieldNumber, Part::kAttribute},
    {Part::kAttribute, onnx::AttributeProto::kGFieldNumber, Part::kGraph},
    {Part::kAttribute, onnx::AttributeProto::kTFieldNumber, Part::kTensor},
    {Part::kTensor, onnx::TensorProto::kRawDataFieldNumber, Part::kValues},
    {Part::kTensor, onnx::TensorProto::kFloatDataFieldNumber, Part::kValues},
};

std::optional<Part> Inner(Part outer, uint32_t tag) {
  if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) return std::nullopt;
  for (const Nesting& nesting : kNestings) {
    if (nesting.outer == outer && nesting.field == Wire::GetTagFieldNumber(tag)) return nesting.inner;
  }
  return std::nullopt;
}

class SourceStream : public io::CopyingInputStream {
 public:
  explicit SourceStream(const ByteSource& source) : source_(source) {}

  int Read(void* buffer, int size) override {
    const uint64_t from = position_;
    const int count = Skip(size);
    return source_.Read(from, count, buffer).ok() ? count : -1;
  }
  int Skip(int size) override {
    const int count = static_cast<int>(std::min<uint64_t>(size, source_.size() - position_));
    position_ += count;
    return count;
  }

 private:
  const ByteSource& source_;
  uint64_t position_ = 0;
};

bool CopyMessage(io::CodedInputStream& in, Part part, int length, std::string& copy);

bool CopyNestedField(io::CodedInputStream& in, uint32_t tag, Part part, io::CodedOutputStream& out) {
  int length = 0;
  if (!in.ReadVarintSizeAsInt(&length) || length > in.BytesUntilLimit()) return false;
  if (length >= kLargeField && part == Part::kValues) {
    const ValuesPlace place{static_cast<uint32_t>(in.CurrentPosition()), static_cast<uint32_t>(length)};
    Wire::WriteBytes(ValuesPlace::kField, std::string(reinterpret_cast<const char*>(&place), sizeof(place)), &out);
    return in.Skip(length);
  }
  std::string contents;
  if (!(length >= kLargeField ? CopyMessage(in, part, length, contents) : in.ReadString(&contents, length))) {
    return false;
  }
  out.WriteTag(tag);
  out.WriteVarint32(contents.size());
  out.WriteString(contents);
  return true;
}

bool CopyMessage(io::CodedInputStream& in, Part part, int length, std::string& copy) {
  const auto [outer_limit, depth_left] = in.IncrementRecursionDepthAndPushLimit(length);
  if (depth_left < 0) return false;
  io::StringOutputStream stream(&copy);
  io::CodedOutputStream out(&stream);
  while (const uint32_t tag = in.ReadTag()) {
    const std::optional<Part> inner = Inner(part, tag);
    if (!(inner ? CopyNestedField(in, tag, *inner, out) : Wire::SkipField(&in, tag, &out))) return false;
  }
  return in.BytesUntilLimit() == 0 && in.DecrementRecursionDepthAndPopLimit(outer_limit);
}

}  // namespace

absl::StatusOr<std::string> ReadSkeleton(const ByteSource& model) {
  if (model.size() >= INT_MAX) {
    return Invalid("the file has ", model.size(), " bytes; an ONNX model of 2 GiB or more needs external weights");
  }
  SourceStream source(model);
  io::CopyingInputStreamAdaptor buffered(&source);
  io::CodedInputStream in(&buffered);
  std::string skeleton;
  if (!CopyMessage(in, Part::kModel, static_cast<int>(model.size()), skeleton)) {
    return Invalid("not an ONNX model, or one that is cut off");
  }
  return skeleton;
}

}  // namespace armature::onnx_import
