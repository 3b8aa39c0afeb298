#include "engine/backends/opencl/convolution_variants.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/backends/opencl/kernel_params.h"

namespace armature::opencl {
namespace {

// What one work-item sums.
struct RegisterTile {
  int pixels;
  int slices;
};
constexpr RegisterTile kDirectTiles[] = {{4, 2}, {4, 1}, {2, 1}, {1, 1}};
constexpr RegisterTile kSplitTiles[] = {{8, 1}, {4, 1}, {2, 1}, {1, 1}};
constexpr int kSplitParts[] = {2, 4, 8, 16, 32, 64};

// A work-group of `down` by `across` work-items, which stages `depth` input slices at a time.
struct GroupTile {
  int down;
  int across;
  RegisterTile item;
  int depth;
};
constexpr GroupTile kGroupTiles[] = {
    {8, 8, {8, 2}, 2},   {16, 8, {8, 2}, 2}, {8, 8, {8, 1}, 4},  {16, 8, {4, 2}, 4}, {16, 8, {8, 1}, 2},
    {16, 16, {4, 1}, 4}, {8, 16, {4, 1}, 4}, {16, 8, {4, 1}, 4}, {32, 4, {4, 1}, 2}, {16, 8, {2, 1}, 8},
};

// Output pixels of one work-item of the depthwise kernel for square windows.
struct Patch {
  int rows;
  int columns;
  // Takes the rows of taps in a loop, for want of registers.
  bool rolled = false;
};
constexpr Patch kPatches[] = {{2, 2}, {1, 1}, {4, 2}, {4, 1}, {1, 4, true}, {1, 2, true}};

// Puts a variant behind all that suit the device, where the tuner still finds it. A Mali thread has 64 registers, and
// tests/bench/mali_estimate.py shows which variants spill. It is told from larger GPUs by having no local memory of its
// own.
constexpr double kUnsuited = 100;

// In multiply-adds: reading a slice from global and from local memory, and finishing one.
constexpr double kGlobalRead = 24;
constexpr double kLocalRead = 4;
constexpr double kFinish = 64;

constexpr size_t kSliceBytes = 16;

class Ranking {
 public:
  explicit Ranking(const DeviceInfo& device) : width_(static_cast<double>(device.width())) {}

  // A launch that cannot fill the device takes as long as one that just does.
  void Add(Launch launch, double item_cost) {
    const auto items = static_cast<double>(launch.groups * launch.group_size);
    entries_.emplace_back(item_cost * std::max(items, width_), std::move(launch));
  }
  // Work-group sizes differ in nothing that the model knows of, so they keep their order.
  void AddAll(std::vector<Launch> launches, double item_cost, int items) {
    for (Launch& launch : launches)
      entries_.emplace_back(item_cost * std::max<double>(items, width_), std::move(launch));
  }

  std::vector<Launch> Sorted() && {
    std::ranges::stable_sort(entries_, {}, &Entry::first);
    std::vector<Launch> launches;
    for (Entry& entry : entries_) launches.push_back(std::move(entry.second));
    return launches;
  }

 private:
  using Entry = std::pair<double, Launch>;
  double width_;
  std::vector<Entry> entries_;
};

int Taps(const ConvolutionParams& params) { return params.rows.taps.value * params.columns.taps.value; }

int64_t LoopSteps(const ConvolutionParams& params, int parts = 1) {
  return WindowSteps(params.rows, params.columns, DivideUp(params.in_slices.value, parts));
}

// Covers the output with tiles, of which there are then `items`.
ConvolutionParams Tiled(ConvolutionParams params, int pixels, int slices) {
  params.slice_tiles = MakeDivisor(DivideUp(params.out_slices, slices));
  params.items = DivideUp(params.pixels, pixels) * params.groups.value * params.slice_tiles.value;
  return params;
}

std::string TileMacros(RegisterTile tile) { return absl::StrCat(" -DPIXELS=", tile.pixels, " -DSLICES=", tile.slices); }
std::string TileName(RegisterTile tile) { return absl::StrCat(tile.pixels, "x", 4 * tile.slices); }

// Of taking one input slice into a register tile.
double StepCost(RegisterTile tile, double read) {
  return 16.0 * tile.pixels * tile.slices + read * (tile.pixels + 4 * tile.slices);
}

int Images(const ConvolutionParams& params) {
  return params.pixels / (params.rows.positions.value * params.columns.positions.value);
}

bool IsPointwise(const ConvolutionParams& params) {
  const auto plain = [](const WindowAxis& axis) {
    return axis.taps.value == 1 && axis.stride == 1 && axis.pad == 0 && axis.out_step == 1 &&
           axis.out_extent == axis.in_extent;
  };
  return params.groups.value == 1 && plain(params.rows) && plain(params.columns);
}

void AddDirect(Ranking& ranking, const DeviceInfo& device, const ConvolutionParams& shape, const std::string& macros) {
  for (RegisterTile tile : kDirectTiles) {
    ConvolutionParams params = Tiled(shape, tile.pixels, tile.slices);
    KernelSource source{"convolution_direct.cl", "convolve_direct", macros + TileMacros(tile)};
    if (IsPointwise(params)) {
      if (params.pixels < tile.pixels) continue;
      source.macros += " -DPOINTWISE=1";
    } else {
      params.column_tiles = MakeDivisor(DivideUp(params.columns.positions.value, tile.pixels));
      params.items = Images(params) * params.rows.positions.value * params.column_tiles.value * params.groups.value *
                     params.slice_tiles.value;
    }
    const double cost =
        StepCost(tile, kGlobalRead) * Taps(params) * params.in_slices.value + kFinish * tile.pixels * tile.slices;
    const bool spills = !device.fast_local_memory && tile.slices > 1;
    ranking.AddAll(
        FlatLaunches(device, "direct_" + TileName(tile), source, Bytes(params), params.items, LoopSteps(params)),
        spills ? kUnsuited * cost : cost, params.items);
  }
}

void AddSplit(Ranking& ranking, const DeviceInfo& device, const ConvolutionParams& shape, const std::string& macros) {
  for (RegisterTile tile : kSplitTiles) {
    ConvolutionParams params = Tiled(shape, tile.pixels, tile.slices);
    const KernelSource source{"convolution_split.cl", "convolve_split", macros + TileMacros(tile)};
    for (int parts : kSplitParts) {
      // Many parts leave few lanes, and each lane reads only 16 bytes of a row of weights.
      const size_t size = parts <= 16 ? 128 : 256;
      const bool overfills = int64_t{params.items} * parts > 8 * device.width();
      if (parts > params.in_slices.value || size > device.max_group_size || overfills) continue;
      params.parts = parts;
      const int sums = tile.pixels * tile.slices;
      const double cost = StepCost(tile, kGlobalRead) * Taps(params) * DivideUp(params.in_slices.value, parts) +
                          DivideUp(sums, parts) * (kFinish + 2 * kLocalRead * parts) + kFinish;
      ranking.Add({absl::StrCat("split_", TileName(tile), "/", parts, "_parts"), source, Bytes(params),
                   static_cast<size_t>(DivideUp(params.items, size / parts)), size, sums * size * kSliceBytes,
                   LoopSteps(params, parts)},
                  cost);
    }
  }
}

void AddTiled(Ranking& ranking, const DeviceInfo& device, const ConvolutionParams& shape, const std::string& macros) {
  for (const GroupTile& tile : kGroupTiles) {
    const RegisterTile whole{tile.down * tile.item.pixels, tile.across * tile.item.slices};
    const size_t size = tile.down * tile.across;
    // A build that asks for more than the device has may fail.
    const size_t local_bytes = 2 * kSliceBytes * (tile.depth * (whole.pixels + 4 * whole.slices) + 8);
    if (size > device.max_group_size || local_bytes > device.local_memory_bytes) continue;
    const ConvolutionParams params = Tiled(shape, whole.pixels, whole.slices);
    const KernelSource source{"convolution_tiled.cl", "convolve_tiled",
                              absl::StrCat(macros, TileMacros(tile.item), " -DDOWN=", tile.down,
                                           " -DACROSS=", tile.across, " -DDEPTH=", tile.depth)};
    const double fetch = (kGlobalRead + kLocalRead) * (whole.pixels + 4 * whole.slices) / static_cast<double>(size);
    const int steps = DivideUp(Taps(params) * params.in_slices.value, tile.depth) * tile.depth;
    const double cost =
        (StepCost(tile.item, kLocalRead) + fetch) * steps + kFinish * tile.item.pixels * tile.item.slices;
    ranking.Add({absl::StrCat("tiled_", TileName(whole), "_of_", TileName(tile.item), "/", size), source, Bytes(params),
                 static_cast<size_t>(params.items), size, 0, steps},
                cost);
  }
}

bool IsSmallSquare(const ConvolutionParams& params) {
  const int taps = params.rows.taps.value;
  const auto plain = [&](const WindowAxis& axis) {
    return axis.taps.value == taps && axis.dilation == 1 && axis.out_step == 1 && axis.stride == params.rows.stride;
  };
  return (taps == 3 || taps == 5) && params.rows.stride <= 2 && plain(params.rows) && plain(params.columns);
}

void AddPatches(Ranking& ranking, const DeviceInfo& device, ConvolutionParams params, const std::string& macros) {
  const int taps = params.rows.taps.value;
  const int stride = params.rows.stride;
  for (const auto [rows, columns, rolled] : kPatches) {
    params.row_tiles = MakeDivisor(DivideUp(params.rows.out_extent, rows));
    params.column_tiles = MakeDivisor(DivideUp(params.columns.out_extent, columns));
    params.items = Images(params) * params.row_tiles.value * params.column_tiles.value * params.out_slices;
    const KernelSource source{"depthwise.cl", "depthwise",
                              absl::StrCat(macros, " -DTAPS=", taps, " -DSTRIDE=", stride, " -DROWS=", rows,
                                           " -DPIXELS=", columns, rolled ? " -DROLLED" : "")};
    const int reads = ((rows - 1) * stride + taps) * ((columns - 1) * stride + taps) + Taps(params);
    const double cost = kGlobalRead * reads + kFinish * rows * columns;
    const bool spills = !rolled || (params.in_channels % 4 != 0 && taps == 5 && columns > 2);
    const bool suits = device.fast_local_memory ? !rolled : !spills;
    const std::string name = absl::StrCat("depthwise_", taps, "x", taps, "_", rows, "x", columns);
    ranking.AddAll(FlatLaunches(device, name, source, Bytes(params), params.items, taps),
                   suits ? cost : kUnsuited * cost, params.items);
  }
}

}  // namespace

std::vector<Launch> ConvolutionVariants(const DeviceInfo& device, const ConvolutionParams& params,
                                        const std::string& macros) {
  Ranking ranking(device);
  AddDirect(ranking, device, params, macros);
  if (device.fast_local_memory) {
    AddSplit(ranking, device, params, macros);
    AddTiled(ranking, device, params, macros);
  }
  return std::move(ranking).Sorted();
}

std::vector<Launch> DepthwiseVariants(const DeviceInfo& device, const ConvolutionParams& shape,
                                      const std::string& macros) {
  Ranking ranking(device);
  const ConvolutionParams params = Tiled(shape, 1, 1);
  // The generic kernel's loops keep its reads from overlapping.
  ranking.AddAll(FlatLaunches(device, "depthwise_generic", {"depthwise.cl", "depthwise", macros}, Bytes(params),
                              params.items, WindowSteps(params.rows, params.columns)),
                 3 * kGlobalRead * Taps(params) + kFinish, params.items);
  if (IsSmallSquare(params)) AddPatches(ranking, device, params, macros);
  return std::move(ranking).Sorted();
}

}  // namespace armature::opencl
