// What lies in the model folder, and whether it has changed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace armature::server {

// A stamp is text that changes whenever one of the files it covers does.
struct VersionFiles {
  // The version's folder or, in the short form, the model file itself.
  std::filesystem::path path;
  std::string stamp;
  uintmax_t bytes = 0;

  bool operator==(const VersionFiles&) const = default;
};

struct ModelFiles {
  std::filesystem::path folder;  // It need not exist in the short form.
  std::string stamp;             // Of the config, labels and warm-up data.
  std::map<int64_t, VersionFiles> versions;
  absl::Status problem;              // Why none of it can be loaded.
  std::vector<std::string> sources;  // The files and folders at the top that all this comes from.

  bool operator==(const ModelFiles&) const = default;
};

struct FolderContents {
  std::map<std::string, ModelFiles> models;
  // Of the files at the top, any of which a short-form model may take its weights from.
  size_t stamp = 0;

  bool operator==(const FolderContents&) const = default;
};

// Follows links and skips names that start with a dot, which is how Kubernetes lays out a mounted volume.
absl::StatusOr<FolderContents> ScanFolder(const std::filesystem::path& root);
// The same for one model. NOT_FOUND if there is none. The name only picks from the listing: it never becomes a path.
absl::StatusOr<ModelFiles> ScanModel(const std::filesystem::path& root, const std::string& name);
// What has become of `known`, found without listing the other models.
ModelFiles RescanModel(const std::filesystem::path& root, const std::string& name, const ModelFiles& known);

// The file to load. `preferred_name` is the config's default_model_filename.
absl::StatusOr<std::filesystem::path> FindModelFile(const VersionFiles& files, const std::string& preferred_name);

// A version's number, from a folder's name or a request.
std::optional<int64_t> ParseVersion(const std::string& text);

}  // namespace armature::server
