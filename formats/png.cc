#include <spng.h>

#include <cstdlib>
#include <memory>

#include "absl/strings/str_cat.h"
#include "formats/decoders.h"

namespace armature::formats {
namespace {

using Context = std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)>;

// Compressed text and colour profiles can expand without bound.
constexpr size_t kMaxMetadataBytes = 16 << 20;
// The decoder keeps three rows, of up to four 16-bit channels.
constexpr size_t kRowBytesPerPixel = 24;

absl::Status Damaged(int error) {
  return absl::InvalidArgumentError(absl::StrCat("damaged PNG picture: ", spng_strerror(error)));
}

// Turns RGBA into RGB, in place.
void LayOverWhite(std::vector<uint8_t>& pixels) {
  size_t size = 0;
  for (size_t at = 0; at < pixels.size(); at += 4) {
    const int alpha = pixels[at + 3];
    for (int c = 0; c < Picture::kChannels; ++c) {
      pixels[size++] = (pixels[at + c] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
  }
  pixels.resize(size);
}

}  // namespace

absl::StatusOr<StoredPicture> DecodePng(std::string_view file, AdmitStored admit) {
  const Context context(spng_ctx_new(0), spng_ctx_free);
  spng_set_chunk_limits(context.get(), kMaxMetadataBytes, kMaxMetadataBytes);
  spng_set_png_buffer(context.get(), file.data(), file.size());
  spng_ihdr header;
  if (const int error = spng_get_ihdr(context.get(), &header)) return Damaged(error);
  const StoredSize size{.width = header.width,
                        .height = header.height,
                        .pixel_bytes = size_t{4} * header.width * header.height,
                        .working_bytes = kRowBytesPerPixel * header.width + file.size()};
  if (absl::Status status = admit(size); !status.ok()) return status;

  std::vector<uint8_t> pixels(size.pixel_bytes);
  if (const int error =
          spng_decode_image(context.get(), pixels.data(), pixels.size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS)) {
    return Damaged(error);
  }
  LayOverWhite(pixels);
  StoredPicture stored{{static_cast<int>(header.width), static_cast<int>(header.height), std::move(pixels)}};
  if (spng_exif exif; spng_get_exif(context.get(), &exif) == 0) stored.exif.assign(exif.data, exif.length);
  return stored;
}

absl::StatusOr<std::string> EncodePng(const Picture& picture) {
  const Context context(spng_ctx_new(SPNG_CTX_ENCODER), spng_ctx_free);
  spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1);
  spng_ihdr header{.width = static_cast<uint32_t>(picture.width),
                   .height = static_cast<uint32_t>(picture.height),
                   .bit_depth = 8,
                   .color_type = SPNG_COLOR_TYPE_TRUECOLOR};
  int error = spng_set_ihdr(context.get(), &header);
  if (!error) {
    error =
        spng_encode_image(context.get(), picture.rgb.data(), picture.rgb.size(), SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE);
  }
  size_t size = 0;
  const std::unique_ptr<void, decltype(&std::free)> bytes(
      error ? nullptr : spng_get_png_buffer(context.get(), &size, &error), std::free);
  if (error) return absl::InvalidArgumentError(absl::StrCat("cannot make a PNG picture: ", spng_strerror(error)));
  return std::string(static_cast<const char*>(bytes.get()), size);
}

}  // namespace armature::formats
