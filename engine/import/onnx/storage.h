// Where a model's bytes lie: its own file or buffer, and the files of external weights.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace armature::onnx_import {

// An open file or someone else's buffer. Files are read, not mapped: a mapped file that is truncated raises SIGBUS.
class ByteSource {
 public:
  static absl::StatusOr<std::unique_ptr<ByteSource>> Open(const std::filesystem::path& file);
  explicit ByteSource(std::string_view buffer) : buffer_(buffer.data()), size_(buffer.size()) {}
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  ~ByteSource();

  uint64_t size() const { return size_; }
  absl::Status CheckRange(uint64_t offset, uint64_t length) const;
  absl::Status Read(uint64_t offset, uint64_t length, void* to) const;

 private:
  explicit ByteSource(int descriptor) : descriptor_(descriptor) {}

  int descriptor_ = -1;
  const char* buffer_ = nullptr;
  uint64_t size_ = 0;
};

class Storage {
 public:
  // With no `file`, there is no folder for external weights.
  Storage(const ByteSource& model, std::filesystem::path file) : model_(model), file_(std::move(file)) {}

  const ByteSource& model() const { return model_; }
  // The source that a tensor's location names. It lasts until the next call.
  absl::StatusOr<const ByteSource*> Locate(const std::string& location);

 private:
  absl::StatusOr<std::filesystem::path> Confine(const std::string& location) const;

  const ByteSource& model_;
  std::filesystem::path file_;
  // Only the last stays open, since a model may have a file for each tensor.
  std::string last_location_;
  std::unique_ptr<ByteSource> last_;
};

}  // namespace armature::onnx_import
