// JPEG and PNG files as 8-bit RGB pixels.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace armature::formats {

struct Picture {
  static constexpr int kChannels = 3;

  int width = 0;
  int height = 0;
  std::vector<uint8_t> rgb;  // Rows from the top, with no gaps.

  static Picture Black(int width, int height) {
    return {width, height, std::vector<uint8_t>(size_t{kChannels} * width * height)};
  }
  uint8_t* pixel(int x, int y) { return &rgb[(static_cast<size_t>(y) * width + x) * kChannels]; }
  const uint8_t* pixel(int x, int y) const { return &rgb[(static_cast<size_t>(y) * width + x) * kChannels]; }
  bool operator==(const Picture&) const = default;
};

// 64 Mi pixels: a phone's largest photos fit.
inline constexpr int64_t kDefaultMaxPixels = int64_t{1} << 26;

// True if `file` starts as a JPEG or PNG file does.
bool IsPicture(std::string_view file);

// What a file's header says of it, before it is turned upright.
struct PictureSize {
  int width = 0;
  int height = 0;
  size_t decoding_bytes = 0;  // The most memory that decoding takes, the result included.
};
// Asked before any pixel is decoded. An error is the result of DecodePicture.
using AdmitPicture = std::function<absl::Status(const PictureSize&)>;

// The picture as a viewer shows it: turned upright by its EXIF orientation, with transparent parts over white.
// A picture with more than `max_pixels` is RESOURCE_EXHAUSTED, before any is decoded; a damaged one INVALID_ARGUMENT.
absl::StatusOr<Picture> DecodePicture(std::string_view file, int64_t max_pixels = kDefaultMaxPixels,
                                      const AdmitPicture& admit = nullptr);

absl::StatusOr<std::string> EncodePng(const Picture& picture);
absl::StatusOr<std::string> EncodeJpeg(const Picture& picture);

// Bilinear, averaging over every source pixel when shrinking, as Pillow's BILINEAR does. Both sizes must be positive.
Picture Resize(const Picture& picture, int width, int height);
// The most memory that it takes for a picture with these sides, either way up, the result included.
size_t BytesToResize(int from_width, int from_height, int width, int height);

}  // namespace armature::formats
