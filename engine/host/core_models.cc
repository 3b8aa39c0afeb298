#include "engine/host/core_models.h"

#include <algorithm>

namespace armature {
namespace {

constexpr bool kInOrder = true;

constexpr CoreModel kCoreModels[] = {
    {0x41'd03, "Cortex-A53", 0.4, kInOrder, 32, 128},
    {0x41'd04, "Cortex-A35", 0.3, kInOrder, 32, 128},
    {0x41'd05, "Cortex-A55", 0.5, kInOrder, 32, 128},
    {0x41'd46, "Cortex-A510", 0.6, kInOrder, 32, 128},
    {0x41'd80, "Cortex-A520", 0.6, kInOrder, 32, 128},
    {0x41'd07, "Cortex-A57", 0.7},
    {0x41'd08, "Cortex-A72", 0.8},
    {0x41'd09, "Cortex-A73", 0.7},
    {0x41'd0a, "Cortex-A75", 0.85, !kInOrder, 64},
    {0x41'd0b, "Cortex-A76", 1, !kInOrder, 64, 512},
    {0x41'd0d, "Cortex-A77", 1.15, !kInOrder, 64},
    {0x41'd41, "Cortex-A78", 1.2},
    {0x41'd42, "Cortex-A78AE", 1.2},
    {0x41'd47, "Cortex-A710", 1.25},
    {0x41'd4d, "Cortex-A715", 1.3},
    {0x41'd81, "Cortex-A720", 1.35},
    {0x41'd87, "Cortex-A725", 1.4},
    {0x41'd44, "Cortex-X1", 1.45, !kInOrder, 64, 1024},
    {0x41'd48, "Cortex-X2", 1.55, !kInOrder, 64, 1024},
    {0x41'd4e, "Cortex-X3", 1.7, !kInOrder, 64, 1024},
    {0x41'd82, "Cortex-X4", 1.9, !kInOrder, 64, 1024},
    {0x41'd85, "Cortex-X925", 2.1, !kInOrder, 64, 2048},
    {0x41'd0c, "Neoverse-N1", 1, !kInOrder, 64, 1024},
    {0x51'800, "Kryo 2xx Gold", 0.7},
    {0x51'801, "Kryo 2xx Silver", 0.4, kInOrder, 32, 128},
    {0x51'802, "Kryo 3xx Gold", 0.85, !kInOrder, 64},
    {0x51'803, "Kryo 3xx Silver", 0.5, kInOrder, 32, 128},
    {0x51'804, "Kryo 4xx Gold", 1, !kInOrder, 64},
    {0x51'805, "Kryo 4xx Silver", 0.5, kInOrder, 32, 128},
};

}  // namespace

CoreModel FindCoreModel(int implementer, int part) {
  const CoreModel* found = std::ranges::find(kCoreModels, implementer << 12 | part, &CoreModel::id);
  return found != std::end(kCoreModels) ? *found : CoreModel{};
}

}  // namespace armature
