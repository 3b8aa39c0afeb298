#include "engine/import/onnx/storage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "engine/tensor/status.h"

namespace armature::onnx_import {
namespace {

namespace fs = std::filesystem;

bool LeavesItsFolder(const fs::path& relative) {
  const fs::path normal = relative.lexically_normal();
  return normal.empty() || normal.is_absolute() || *normal.begin() == "..";
}

}  // namespace

absl::StatusOr<std::unique_ptr<ByteSource>> ByteSource::Open(const fs::path& file) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open the file");
  std::unique_ptr<ByteSource> source(new ByteSource(descriptor));
  struct stat facts = {};
  if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) return Invalid("not a regular file");
  source->size_ = facts.st_size;
  return source;
}

ByteSource::~ByteSource() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status ByteSource::CheckRange(uint64_t offset, uint64_t length) const {
  if (offset <= size_ && length <= size_ - offset) return absl::OkStatus();
  return Invalid("the file is cut off: it has ", size_, " bytes; expected ", length, " from offset ", offset);
}

absl::Status ByteSource::Read(uint64_t offset, uint64_t length, void* to) const {
  ARMATURE_RETURN_IF_ERROR(CheckRange(offset, length));
  if (descriptor_ < 0) {
    if (length > 0) std::memcpy(to, buffer_ + offset, length);
    return absl::OkStatus();
  }
  for (uint64_t done = 0; done < length;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(to) + done, length - done, offset + done);
    if (got == 0) return Invalid("the file was cut off while it was read");
    if (got < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read the file");
    if (got > 0) done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<const ByteSource*> Storage::Locate(const std::string& location) {
  if (!last_ || location != last_location_) {
    ARMATURE_ASSIGN_OR_RETURN(const fs::path file, Confine(location));
    ARMATURE_ASSIGN_OR_RETURN(last_, ByteSource::Open(file));
    last_location_ = location;
  }
  return last_.get();
}

absl::StatusOr<fs::path> Storage::Confine(const std::string& location) const {
  if (file_.empty()) return Invalid("a model that is read from memory cannot have external weights");
  if (location.empty() || location.find('\0') != std::string::npos) return Invalid("not a file name");
  const absl::Status outside = Invalid("lies outside the model's folder");
  if (LeavesItsFolder(location)) return outside;

  std::error_code error;
  const fs::path folder = fs::canonical(file_.has_parent_path() ? file_.parent_path() : ".", error);
  const fs::path target = error ? fs::path() : fs::canonical(folder / location, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot open the file");
  // Links may lead anywhere within the folder, as Kubernetes' do, or to where the model's own link leads, as those of
  // a content-addressed cache do.
  const bool beside_model = target.parent_path() == fs::canonical(file_, error).parent_path();
  if (!beside_model && LeavesItsFolder(target.lexically_relative(folder))) return outside;
  return target;
}

}  // namespace armature::onnx_import
