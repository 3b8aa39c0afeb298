#include "formats/picture.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "formats/decoders.h"

namespace armature::formats {
namespace {

constexpr std::string_view kJpegMagic = "\xff\xd8\xff";
constexpr std::string_view kPngMagic = "\x89PNG";
constexpr uint32_t kUpright = 1;

// The orientation tag of the first directory, 1 to 8. Viewers take damaged EXIF data to mean upright, and so do we.
uint32_t Orientation(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntrySize = 12;
  constexpr size_t kValueOffset = 8;
  const bool big_endian = exif.starts_with("MM");
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    if (at + size > exif.size()) return value;
    for (size_t i = 0; i < size; ++i)
      value = value << 8 | static_cast<uint8_t>(exif[at + (big_endian ? i : size - 1 - i)]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntrySize;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint32_t orientation = number(entry + kValueOffset, 2);
    return orientation >= 1 && orientation <= 8 ? orientation : kUpright;
  }
  return kUpright;
}

Picture TurnUpright(Picture stored, uint32_t orientation) {
  if (orientation == kUpright) return stored;
  const bool transpose = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture shown = transpose ? Picture::Black(stored.height, stored.width) : Picture::Black(stored.width, stored.height);
  for (int y = 0; y < stored.height; ++y) {
    for (int x = 0; x < stored.width; ++x) {
      const uint8_t* from = stored.pixel(mirror_x ? stored.width - 1 - x : x, mirror_y ? stored.height - 1 - y : y);
      std::copy_n(from, Picture::kChannels, transpose ? shown.pixel(y, x) : shown.pixel(x, y));
    }
  }
  return shown;
}

absl::Status Admit(const StoredSize& size, int64_t max_pixels, const AdmitPicture& admit) {
  const uint64_t pixels = uint64_t{size.width} * size.height;
  if (pixels > static_cast<uint64_t>(max_pixels)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the picture is ", size.width, "x", size.height, "; the limit is ", max_pixels, " pixels"));
  }
  if (!admit) return absl::OkStatus();
  const size_t turned_bytes = size.exif && Orientation(*size.exif) == kUpright ? 0 : pixels * Picture::kChannels;
  return admit({static_cast<int>(size.width), static_cast<int>(size.height),
                size.pixel_bytes + std::max(size.working_bytes, turned_bytes)});
}

}  // namespace

bool IsPicture(std::string_view file) { return file.starts_with(kJpegMagic) || file.starts_with(kPngMagic); }

absl::StatusOr<Picture> DecodePicture(std::string_view file, int64_t max_pixels, const AdmitPicture& admit) {
  if (!IsPicture(file)) return absl::InvalidArgumentError("not a JPEG or PNG picture");
  const auto check = [&](const StoredSize& size) { return Admit(size, max_pixels, admit); };
  absl::StatusOr<StoredPicture> stored =
      file.starts_with(kJpegMagic) ? DecodeJpeg(file, check) : DecodePng(file, check);
  if (!stored.ok()) return stored.status();
  return TurnUpright(std::move(stored->picture), Orientation(stored->exif));
}

}  // namespace armature::formats
