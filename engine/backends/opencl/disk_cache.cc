#include "engine/backends/opencl/disk_cache.h"

#include <algorithm>
#include <functional>
#include <random>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "formats/file.h"

namespace armature::opencl {
namespace {

constexpr int kFormatVersion = 1;

// The first line of a file. A driver may crash on a damaged binary, so the contents are vouched for here.
std::string Header(const std::string& name, std::string_view contents) {
  return absl::StrCat("armature-opencl ", kFormatVersion, " ", name, " ", Digest(contents), "\n");
}

// Also true of what a writer that died left aside. The folder may hold other people's files too.
bool IsEntry(std::string_view name) {
  constexpr size_t kDigestLength = 16;
  if (name.starts_with('.')) name.remove_prefix(1);
  if (name.find_first_not_of("0123456789abcdef") != kDigestLength) return false;
  name.remove_prefix(kDigestLength);
  return name.starts_with(".program") || name.starts_with(".tuning");
}

// The time of modification stands for that of the last use, as boards mount their cards with noatime.
void MarkUsed(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now(), error);
}

}  // namespace

// Should a new standard library hash differently, entries are only missed.
std::string Digest(std::string_view text) {
  return absl::StrCat(absl::Hex(std::hash<std::string_view>()(text), absl::kZeroPad16));
}

std::optional<std::string> DiskCache::Read(const std::string& name) const {
  if (!enabled()) return std::nullopt;
  const absl::StatusOr<std::string> file = formats::ReadFile(folder_ / name);
  if (!file.ok()) return std::nullopt;
  const size_t start = file->find('\n') + 1;
  std::string contents = file->substr(start);
  if (file->substr(0, start) != Header(name, contents)) return std::nullopt;
  MarkUsed(folder_ / name);
  return contents;
}

absl::Status DiskCache::Write(const std::string& name, std::string_view contents) const {
  if (!enabled()) return absl::OkStatus();
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  // Written aside and renamed, so that a reader never sees half a file.
  const std::filesystem::path aside = folder_ / absl::StrCat(".", name, ".", std::random_device()());
  absl::Status status = formats::WriteFile(aside, Header(name, contents).append(contents));
  if (status.ok()) {
    std::filesystem::rename(aside, folder_ / name, error);
    if (error) status = absl::UnavailableError(absl::StrCat((folder_ / name).string(), ": ", error.message()));
  }
  if (!status.ok()) std::filesystem::remove(aside, error);
  MarkUsed(folder_ / name);
  Trim();
  return status;
}

// Another process may remove any file meanwhile, so errors are passed over.
void DiskCache::Trim() const {
  struct Entry {
    std::filesystem::file_time_type used;
    uintmax_t bytes;
    std::filesystem::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder_, error), end; file != end; file.increment(error)) {
    if (!IsEntry(file->path().filename().native())) continue;
    const uintmax_t bytes = file->file_size(error);
    if (!error) entries.push_back({file->last_write_time(error), bytes, file->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > max_bytes_) std::filesystem::remove(entry.path, error);
  }
}

}  // namespace armature::opencl
