// What DecodePicture and the decoder of each file format say to each other.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "formats/picture.h"

namespace armature::formats {

struct StoredPicture {
  Picture picture;   // In the file's own orientation.
  std::string exif;  // From the TIFF header on. May be empty.
};

struct StoredSize {
  uint32_t width = 0;
  uint32_t height = 0;
  size_t pixel_bytes = 0;
  size_t working_bytes = 0;              // What the decoder holds besides the pixels.
  std::optional<std::string_view> exif;  // If it is known this early.
};
// A decoder asks it before allocating either.
using AdmitStored = absl::FunctionRef<absl::Status(const StoredSize&)>;

absl::StatusOr<StoredPicture> DecodeJpeg(std::string_view file, AdmitStored admit);
absl::StatusOr<StoredPicture> DecodePng(std::string_view file, AdmitStored admit);

}  // namespace armature::formats
