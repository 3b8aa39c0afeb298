// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace armature::formats {

struct NpyArray {
  // NumPy's name: "bool", "int8" to "int64", "uint8" to "uint64", "float16", "float32" or "float64".
  std::string type;
  std::vector<int64_t> shape;
  std::string bytes;  // Little-endian, row-major.

  bool operator==(const NpyArray&) const = default;
};

// True if `file` starts as a .npy file does.
bool IsNpy(std::string_view file);

// Reads format versions 1 to 3. Big-endian and column-major arrays are converted.
absl::StatusOr<NpyArray> DecodeNpy(std::string_view file);
absl::StatusOr<std::string> EncodeNpy(const NpyArray& array);

// NumPy makes float64 and int64 unless told otherwise. This narrows the first to a `type` of "float32", and the second
// to any integer type that holds all its values. Any other array comes back as it is.
NpyArray FitNpy(NpyArray array, std::string_view type);

// DecodeNpy and EncodeNpy for a file on disk. Errors name the path.
absl::StatusOr<NpyArray> ReadNpy(const std::filesystem::path& path);
absl::Status WriteNpy(const std::filesystem::path& path, const NpyArray& array);

}  // namespace armature::formats
