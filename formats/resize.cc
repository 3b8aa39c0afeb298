#include <algorithm>
#include <array>
#include <cmath>

#include "formats/picture.h"

namespace armature::formats {
namespace {

// The run of source pixels that makes one target pixel.
struct Window {
  int first;
  std::vector<float> weights;
};

Window TriangleWindow(int target, int source_size, int target_size) {
  const double scale = static_cast<double>(source_size) / target_size;
  const double radius = std::max(scale, 1.0);
  const double centre = (target + 0.5) * scale;
  Window window{.first = static_cast<int>(std::max(0.0, std::round(centre - radius)))};
  const int end = static_cast<int>(std::min<double>(source_size, std::round(centre + radius)));
  window.weights.reserve(std::max(end - window.first, 0));
  float total = 0;
  for (int source = window.first; source < end; ++source) {
    total += window.weights.emplace_back(std::max(0.0, 1 - std::abs(source + 0.5 - centre) / radius));
  }
  for (float& weight : window.weights) weight /= total;
  return window;
}

// Resizes the rows to `width` and makes them the columns, so that doing it twice resizes both ways.
Picture ResizeRowsIntoColumns(const Picture& picture, int width) {
  std::vector<Window> windows;
  for (int x = 0; x < width; ++x) windows.push_back(TriangleWindow(x, picture.width, width));
  Picture result = Picture::Black(picture.height, width);
  for (int y = 0; y < picture.height; ++y) {
    for (int x = 0; x < width; ++x) {
      const uint8_t* source = picture.pixel(windows[x].first, y);
      std::array<float, Picture::kChannels> sums = {0.5f, 0.5f, 0.5f};  // So that truncating rounds.
      for (float weight : windows[x].weights) {
        for (float& sum : sums) sum += weight * *source++;
      }
      std::ranges::transform(sums, result.pixel(y, x), [](float sum) { return std::min(sum, 255.0f); });
    }
  }
  return result;
}

}  // namespace

Picture Resize(const Picture& picture, int width, int height) {
  const auto resize = [height](const Picture& from, int to_width) {
    return ResizeRowsIntoColumns(ResizeRowsIntoColumns(from, to_width), height);
  };
  // Widening a tall, thin picture before making it shorter could take gigabytes.
  if (width > picture.width && height < picture.height) return resize(resize(picture, picture.width), width);
  return resize(picture, width);
}

size_t BytesToResize(int from_width, int from_height, int width, int height) {
  constexpr size_t kBytesPerWindow = 96;
  const auto upright = [&](size_t across, size_t down) {
    // The picture between two passes, and with a narrow one the same again.
    const size_t between =
        width > across && height < down ? across * (down + height) + size_t{1} * width * height : down * width;
    return Picture::kChannels * between;
  };
  // Every source pixel of a row has a weight in two windows.
  return std::max(upright(from_width, from_height), upright(from_height, from_width)) +
         size_t{Picture::kChannels} * width * height + 2 * sizeof(float) * std::max(from_width, from_height) +
         kBytesPerWindow * std::max(width, height);
}

}  // namespace armature::formats
