// What a board says of its heat, its clocks and its power. `root` stands for "/", where sys is found.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/host/cores.h"

namespace armature {

struct Temperature {
  std::string zone;  // Several zones may have one type, so only this tells them apart.
  std::string type;
  double celsius = 0;
};

// Of the thermal zones that give a reading.
std::vector<Temperature> ReadTemperatures(const std::filesystem::path& root = "/");

// The highest clock that the kernel now allows the kind's slowest core, over the highest that it has. Below 1, heat or
// a setting holds it back.
std::optional<double> ReadClockLimit(const CoreKind& kind, const std::filesystem::path& root = "/");

// Whether a Raspberry Pi's supply has just sagged, at which its firmware lowers the clock without telling the kernel.
// Nothing on other boards.
std::optional<bool> ReadLowVoltage(const std::filesystem::path& root = "/");

}  // namespace armature
