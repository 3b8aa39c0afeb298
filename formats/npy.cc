#include "formats/npy.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "formats/file.h"

namespace armature::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = 8;  // After the magic and two version bytes.
constexpr size_t kDataAlignment = 64;
constexpr size_t kMaxRank = 64;  // NumPy's own limit.

struct ElementType {
  const char* name;
  const char* code;
  size_t size;
};

constexpr ElementType kTypes[] = {
    {"bool", "b1", 1},   {"int8", "i1", 1},    {"int16", "i2", 2},   {"int32", "i4", 4},
    {"int64", "i8", 8},  {"uint8", "u1", 1},   {"uint16", "u2", 2},  {"uint32", "u4", 4},
    {"uint64", "u8", 8}, {"float16", "f2", 2}, {"float32", "f4", 4}, {"float64", "f8", 8},
};

const ElementType* FindType(const char* ElementType::*field, absl::string_view wanted) {
  const auto* found = std::ranges::find_if(kTypes, [&](const ElementType& type) { return wanted == type.*field; });
  return found == std::end(kTypes) ? nullptr : found;
}

struct Header {
  const ElementType* type;
  bool big_endian;
  bool column_major;
  std::vector<int64_t> shape;
};

// The header is a Python dictionary. Returns what follows "'key':", or nothing.
absl::string_view ValueOf(absl::string_view dictionary, absl::string_view key) {
  const std::string label = absl::StrCat("'", key, "':");
  const size_t at = dictionary.find(label);
  return at == dictionary.npos ? "" : absl::StripLeadingAsciiWhitespace(dictionary.substr(at + label.size()));
}

std::optional<absl::string_view> Enclosed(absl::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (end == text.npos || text.front() != open) return std::nullopt;
  return text.substr(1, end - 1);
}

absl::StatusOr<Header> ParseHeader(absl::string_view dictionary) {
  const auto descriptor = Enclosed(ValueOf(dictionary, "descr"), '\'', '\'');
  const auto extents = Enclosed(ValueOf(dictionary, "shape"), '(', ')');
  if (!descriptor || descriptor->empty() || !extents) {
    return absl::InvalidArgumentError("the .npy header does not give a plain element type and a shape");
  }
  Header header{.type = FindType(&ElementType::code, descriptor->substr(1)),
                .big_endian = descriptor->front() == '>',
                .column_major = absl::StartsWith(ValueOf(dictionary, "fortran_order"), "True")};
  if (!header.type) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the .npy elements are '", absl::CHexEscape(descriptor->substr(0, 16)), "'; expected bool, integer or float"));
  }
  for (absl::string_view text : absl::StrSplit(*extents, ',', absl::SkipWhitespace())) {
    int64_t extent = 0;
    if (!absl::SimpleAtoi(text, &extent) || header.shape.size() == kMaxRank) {
      return absl::InvalidArgumentError("the .npy header has a damaged shape");
    }
    header.shape.push_back(extent);
  }
  return header;
}

absl::Status CheckByteCount(const ElementType& type, const std::vector<int64_t>& shape, size_t available) {
  size_t needed = type.size;
  const std::string array = absl::StrCat(type.name, "[", absl::StrJoin(shape, ","), "]");
  for (int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed)) {
      return absl::InvalidArgumentError(absl::StrCat("no array can be ", array));
    }
  }
  if (needed == available) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(array, " takes ", needed, " bytes, but there are ", available));
}

std::string ToRowMajor(std::string_view columns, const std::vector<int64_t>& shape, size_t element_size) {
  std::string rows(columns.size(), '\0');
  for (size_t source = 0; source < columns.size() / element_size; ++source) {
    size_t rest = source;
    size_t target = 0;
    for (int64_t extent : shape) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(&rows[target * element_size], &columns[source * element_size], element_size);
  }
  return rows;
}

}  // namespace

bool IsNpy(std::string_view file) { return file.starts_with(kMagic); }

absl::StatusOr<NpyArray> DecodeNpy(std::string_view file) {
  if (!IsNpy(file) || file.size() < kLengthOffset + sizeof(uint32_t)) {
    return absl::InvalidArgumentError("not a .npy file");
  }
  const int version = file[kMagic.size()];
  if (version < 1 || version > 3) return absl::InvalidArgumentError("the .npy format version is not 1, 2 or 3");
  const size_t length_size = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, &file[kLengthOffset], length_size);
  file.remove_prefix(kLengthOffset + length_size);
  if (length > file.size()) return absl::InvalidArgumentError("the .npy header is cut off");

  const absl::StatusOr<Header> header = ParseHeader({file.data(), length});
  if (!header.ok()) return header.status();
  const std::string_view data = file.substr(length);
  if (absl::Status status = CheckByteCount(*header->type, header->shape, data.size()); !status.ok()) return status;

  const size_t size = header->type->size;
  std::string bytes = header->column_major ? ToRowMajor(data, header->shape, size) : std::string(data);
  if (header->big_endian) {
    for (auto element = bytes.begin(); element != bytes.end(); element += size) std::reverse(element, element + size);
  }
  return NpyArray{header->type->name, header->shape, std::move(bytes)};
}

absl::StatusOr<std::string> EncodeNpy(const NpyArray& array) {
  const ElementType* type = FindType(&ElementType::name, array.type);
  if (!type) return absl::InvalidArgumentError(absl::StrCat("a .npy file cannot hold elements of type ", array.type));
  if (array.shape.size() > kMaxRank) return absl::InvalidArgumentError("a .npy file has at most 64 dimensions");
  if (absl::Status status = CheckByteCount(*type, array.shape, array.bytes.size()); !status.ok()) return status;

  std::string header =
      absl::StrCat("{'descr': '", type->size == 1 ? "|" : "<", type->code, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(array.shape, ", "), array.shape.size() == 1 ? "," : "", "), }");
  const size_t unpadded = kLengthOffset + sizeof(uint16_t) + header.size() + 1;
  header.append(-unpadded % kDataAlignment, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  return absl::StrCat(std::string(kMagic), version_and_length, header, array.bytes);
}

NpyArray FitNpy(NpyArray array, std::string_view type) {
  const ElementType* to = FindType(&ElementType::name, {type.data(), type.size()});
  const bool reals = array.type == "float64" && type == "float32";
  const bool integers = array.type == "int64" && to != nullptr && (to->code[0] == 'i' || to->code[0] == 'u');
  if (!reals && !integers) return array;
  std::string bytes;
  for (size_t at = 0; at < array.bytes.size(); at += sizeof(int64_t)) {
    int64_t value = 0;
    std::memcpy(&value, &array.bytes[at], sizeof(value));
    if (reals) {
      value = std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(value)));
    } else if (const int64_t top = value >> (8 * to->size - 1); top != 0 && top != (to->code[0] == 'i' ? -1 : 1)) {
      return array;
    }
    bytes.append(reinterpret_cast<const char*>(&value), to->size);
  }
  return {to->name, std::move(array.shape), std::move(bytes)};
}

absl::StatusOr<NpyArray> ReadNpy(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> file = ReadFile(path);
  if (!file.ok()) return file.status();
  absl::StatusOr<NpyArray> array = DecodeNpy(*file);
  if (!array.ok()) return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", array.status().message()));
  return array;
}

absl::Status WriteNpy(const std::filesystem::path& path, const NpyArray& array) {
  const absl::StatusOr<std::string> file = EncodeNpy(array);
  return file.ok() ? WriteFile(path, *file) : file.status();
}

}  // namespace armature::formats
