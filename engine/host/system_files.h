// Reads /sys, /proc and /dev. What is missing reads as empty, since kernels and containers differ in what they have.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace armature {

// Up to the first newline, or the NUL that ends a device tree's strings.
inline std::string ReadFirstLine(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line.c_str();
}

// The number that the file starts with, or 0.
inline int64_t ReadNumber(const std::filesystem::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

inline std::vector<std::filesystem::path> EntriesOf(const std::filesystem::path& folder) {
  std::error_code missing;
  std::vector<std::filesystem::path> entries(std::filesystem::directory_iterator(folder, missing), {});
  std::ranges::sort(entries);
  return entries;
}

}  // namespace armature
