#include "client/command/tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace armature::client {
namespace {

constexpr size_t kMaxMessageBytes = INT32_MAX;  // Protobuf's limit.

struct ElementType {
  std::string_view datatype;
  std::string_view numpy;
  size_t size;
};

constexpr ElementType kTypes[] = {
    {"BOOL", "bool", 1},     {"INT8", "int8", 1},    {"INT16", "int16", 2},   {"INT32", "int32", 4},
    {"INT64", "int64", 8},   {"UINT8", "uint8", 1},  {"UINT16", "uint16", 2}, {"UINT32", "uint32", 4},
    {"UINT64", "uint64", 8}, {"FP16", "float16", 2}, {"FP32", "float32", 4},  {"FP64", "float64", 8},
};

absl::Status Refuse(const Port& port, const char* reason) {
  return absl::InvalidArgumentError(absl::StrCat(ToString(port), " ", reason));
}

absl::StatusOr<ElementType> TypeOf(const Port& port) {
  const auto* type = std::ranges::find(kTypes, port.datatype, &ElementType::datatype);
  if (type == std::end(kTypes)) return Refuse(port, "does not hold numbers");
  return *type;
}

absl::StatusOr<size_t> ByteCount(const Port& port) {
  const absl::StatusOr<ElementType> type = TypeOf(port);
  if (!type.ok()) return type.status();
  size_t bytes = type->size;
  for (int64_t extent : port.shape) {
    if (extent < 0) return Refuse(port, "has no fixed size: give a file, or its --shape");
    if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxMessageBytes) return Refuse(port, "is too large");
  }
  return bytes;
}

// Where a picture's extents lie in a shape of three dimensions, or of four with a batch of one.
struct PictureAxes {
  size_t channels, height, width;

  size_t Index(const std::vector<int64_t>& shape, int64_t channel, int64_t y, int64_t x) const {
    const int64_t pixel = y * shape[width] + x;
    return channels < height ? channel * shape[height] * shape[width] + pixel : pixel * shape[channels] + channel;
  }
};

absl::StatusOr<PictureAxes> FindPictureAxes(const Port& port) {
  const std::vector<int64_t>& shape = port.shape;
  const bool one_picture = shape.size() == 3 || (shape.size() == 4 && shape[0] <= 1);
  if (one_picture && (port.datatype == "FP32" || port.datatype == "UINT8" || port.datatype == "INT8")) {
    const size_t first = shape.size() - 3;
    for (const int64_t channels : {3, 1}) {
      if (shape[first] == channels) return PictureAxes{first, first + 1, first + 2};
      if (shape[first + 2] == channels) return PictureAxes{first + 2, first, first + 1};
    }
  }
  return Refuse(port, "is not one FP32, UINT8 or INT8 picture of 1 or 3 channels");
}

// Reads and writes a tensor's elements as levels from 0 to 255.
class Levels {
 public:
  explicit Levels(const std::string& datatype) : float_(datatype == "FP32"), offset_(datatype == "INT8" ? 128 : 0) {}

  void Write(std::string& bytes, size_t index, float level) const {
    if (float_) {
      level /= 255;
      std::memcpy(&bytes[index * sizeof level], &level, sizeof level);
    } else {
      bytes[index] = static_cast<char>(std::lround(level) - offset_);
    }
  }

  uint8_t Read(const std::string& bytes, size_t index) const {
    if (!float_) return bytes[index] + offset_;
    float value = 0;
    std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
    return std::lround(255 * std::fmin(std::fmax(value, 0.0f), 1.0f));
  }

 private:
  bool float_;
  int offset_;
};

// ITU-R BT.601.
float Luma(const uint8_t* rgb) { return 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2]; }

}  // namespace

std::string ToString(const Port& port) {
  return absl::StrCat(port.name, " ", port.datatype, "[", absl::StrJoin(port.shape, ","), "]");
}

Tensor FromNpy(const Port& input, formats::NpyArray array) {
  if (const absl::StatusOr<ElementType> type = TypeOf(input); type.ok())
    array = formats::FitNpy(std::move(array), type->numpy);
  const std::string_view datatype = std::ranges::find(kTypes, array.type, &ElementType::numpy)->datatype;
  return {input.name, std::string(datatype), std::move(array.shape), std::move(array.bytes)};
}

absl::StatusOr<formats::NpyArray> ToNpy(const Tensor& tensor) {
  const absl::StatusOr<ElementType> type = TypeOf({tensor.name, tensor.datatype, tensor.shape});
  if (!type.ok()) return type.status();
  return formats::NpyArray{std::string(type->numpy), tensor.shape, tensor.bytes};
}

absl::StatusOr<Tensor> Zeros(const Port& input) {
  Port sized = input;
  if (!sized.shape.empty() && sized.shape[0] < 0) sized.shape[0] = 1;
  const absl::StatusOr<size_t> bytes = ByteCount(sized);
  if (!bytes.ok()) return bytes.status();
  return Tensor{sized.name, sized.datatype, sized.shape, std::string(*bytes, '\0')};
}

absl::StatusOr<Tensor> FromPicture(const Port& input, const formats::Picture& picture) {
  const absl::StatusOr<PictureAxes> axes = FindPictureAxes(input);
  if (!axes.ok()) return axes.status();
  Port sized = input;
  if (sized.shape[axes->height] <= 0) sized.shape[axes->height] = picture.height;
  if (sized.shape[axes->width] <= 0) sized.shape[axes->width] = picture.width;
  absl::StatusOr<Tensor> tensor = Zeros(sized);
  if (!tensor.ok() || tensor->bytes.empty()) return tensor;

  const formats::Picture fitted = formats::Resize(picture, sized.shape[axes->width], sized.shape[axes->height]);
  const int64_t channels = sized.shape[axes->channels];
  const Levels levels(input.datatype);
  for (int y = 0; y < fitted.height; ++y) {
    for (int x = 0; x < fitted.width; ++x) {
      const uint8_t* rgb = fitted.pixel(x, y);
      for (int c = 0; c < channels; ++c) {
        levels.Write(tensor->bytes, axes->Index(sized.shape, c, y, x), channels == 1 ? Luma(rgb) : rgb[c]);
      }
    }
  }
  return tensor;
}

absl::StatusOr<formats::Picture> ToPicture(const Tensor& tensor) {
  const Port port{tensor.name, tensor.datatype, tensor.shape};
  const absl::StatusOr<PictureAxes> axes = FindPictureAxes(port);
  if (!axes.ok()) return axes.status();
  if (tensor.bytes.empty() || ByteCount(port).value_or(0) != tensor.bytes.size()) {
    return Refuse(port, "is empty, or has the wrong number of bytes");
  }
  auto picture = formats::Picture::Black(tensor.shape[axes->width], tensor.shape[axes->height]);
  const bool grey = tensor.shape[axes->channels] == 1;
  const Levels levels(tensor.datatype);
  for (int y = 0; y < picture.height; ++y) {
    for (int x = 0; x < picture.width; ++x) {
      for (int c = 0; c < formats::Picture::kChannels; ++c) {
        picture.pixel(x, y)[c] = levels.Read(tensor.bytes, axes->Index(tensor.shape, grey ? 0 : c, y, x));
      }
    }
  }
  return picture;
}

}  // namespace armature::client
