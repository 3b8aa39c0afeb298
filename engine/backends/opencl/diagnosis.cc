#include "engine/backends/opencl/diagnosis.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace armature::opencl {
namespace {

namespace fs = std::filesystem;

// A way in which a kernel shows a GPU, and the OpenCL driver that goes with it.
struct GpuKind {
  // The kernel driver behind a render node, or the path of a vendor's own node.
  const char* name;
  // What RUSTICL_ENABLE calls it, if Mesa drives it.
  const char* mesa_name;
  const char* driver;
};
constexpr const char* kMesa = "mesa-opencl-icd 25.0 or later, which Debian 13 has";
constexpr GpuKind kRenderKinds[] = {{"panfrost", "panfrost", kMesa}, {"panthor", "panfrost", kMesa},
                                    {"msm", "freedreno", kMesa},     {"v3d", "v3d", kMesa},
                                    {"amdgpu", "radeonsi", kMesa},   {"i915", "iris", kMesa}};
constexpr GpuKind kVendorKinds[] = {{"/dev/mali0", nullptr, "the board maker's libmali"},
                                    {"/dev/galcore", nullptr, "the board maker's Vivante driver"},
                                    {"/dev/kgsl-3d0", nullptr, "the board maker's Adreno driver"},
                                    {"/dev/nvidiactl", nullptr, "NVIDIA's OpenCL driver"}};
// Adreno's driver takes its memory from one of these.
constexpr const char* kAdrenoHeaps[] = {"/dev/dma_heap/system", "/dev/ion"};

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string GroupName(gid_t id) {
  group entry{};
  group* found = nullptr;
  std::array<char, 4096> strings{};
  getgrgid_r(id, &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? absl::StrCat(found->gr_name, " (", id, ")") : absl::StrCat(id);
}

class Diagnosis {
 public:
  explicit Diagnosis(const fs::path& root) : root_(root) {
    for (const std::string& name : List("/dev/dri")) {
      if (!name.starts_with("renderD")) continue;
      nodes_.push_back("/dev/dri/" + name);
      std::error_code error;
      const fs::path driver = fs::read_symlink(At("/sys/class/drm/" + name + "/device/driver"), error).filename();
      has_lima_ |= driver == "lima";
      for (const GpuKind& kind : kRenderKinds) {
        if (driver == kind.name) kind_ = &kind;
      }
    }
    for (const GpuKind& kind : kVendorKinds) {
      if (!Exists(kind.name)) continue;
      nodes_.emplace_back(kind.name);
      kind_ = &kind;
    }
  }

  std::vector<std::string> Causes(bool any_platform) && {
    if (Exists("/etc/nv_tegra_release")) return {"this is a Jetson, for which there is no OpenCL driver"};
    if (has_lima_ && kind_ == nullptr) return {"the GPU is a Mali-400 or 450, which cannot run OpenCL"};
    CheckDrivers(any_platform);
    CheckNodes();
    return std::move(causes_);
  }

 private:
  fs::path At(const fs::path& path) const { return path.is_absolute() ? root_ / path.relative_path() : path; }
  bool Exists(const fs::path& path) const {
    std::error_code error;
    return fs::exists(At(path), error);
  }
  std::vector<std::string> List(const fs::path& folder) const {
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(At(folder), error), end; entry != end; entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    std::ranges::sort(names);
    return names;
  }
  template <typename... Parts>
  void Add(const Parts&... parts) {
    causes_.push_back(absl::StrCat(parts...));
  }

  void CheckDrivers(bool any_platform) {
    // The variable names a folder, one .icd file or a library.
    std::string place = Variable("OCL_ICD_VENDORS");
    if (place.empty()) place = "/etc/OpenCL/vendors";
    std::vector<std::string> drivers = List(place);
    std::erase_if(drivers, [](const std::string& name) { return !name.ends_with(".icd"); });
    if (place.ends_with(".icd") || absl::StrContains(place, ".so")) drivers = {place};
    const auto has = [&](const char* part) {
      return std::ranges::any_of(drivers, [&](const std::string& name) { return absl::StrContains(name, part); });
    };
    const bool has_mesa = has("usticl");
    const char* wanted = kind_ != nullptr ? kind_->driver : "the GPU's OpenCL driver";

    if (drivers.empty()) return Add(place, " has no .icd file: install ", wanted);
    if (!any_platform) {
      return Add("no driver could be loaded from ", absl::StrJoin(drivers, ", "),
                 ": the library that it names, or one that this needs, is missing or finds no GPU");
    }
    if (kind_ != nullptr && kind_->mesa_name == nullptr) {
      if (has_mesa || has("pocl")) Add(kind_->name, " works with neither Mesa nor PoCL: it needs ", wanted);
    } else if (has_mesa) {
      CheckMesaIsEnabled();
    } else if (kind_ != nullptr) {
      Add("the kernel's ", kind_->name, " driver goes with Mesa: install ", wanted);
    }
  }

  void CheckMesaIsEnabled() {
    const std::string enabled = Variable("RUSTICL_ENABLE");
    if (kind_ != nullptr ? absl::StrContains(enabled, kind_->mesa_name) : !enabled.empty()) return;
    Add("Mesa shows only the devices that RUSTICL_ENABLE names: set RUSTICL_ENABLE=",
        kind_ != nullptr ? kind_->mesa_name : "panfrost for a Mali");
  }

  void CheckNodes() {
    if (nodes_.empty()) {
      return Add(
          "there is no GPU node such as /dev/dri/renderD128 or /dev/mali0: load the GPU's kernel driver, and give a "
          "container the node (--device /dev/dri)");
    }
    if (Exists("/dev/kgsl-3d0")) {
      const auto* heap = std::ranges::find_if(kAdrenoHeaps, [&](const char* path) { return Exists(path); });
      if (heap != std::end(kAdrenoHeaps)) {
        nodes_.emplace_back(*heap);
      } else {
        Add("an Adreno also needs ", absl::StrJoin(kAdrenoHeaps, " or "));
      }
    }
    for (const std::string& node : nodes_) {
      struct stat status {};
      if (stat(At(node).c_str(), &status) != 0 || faccessat(AT_FDCWD, At(node).c_str(), R_OK | W_OK, AT_EACCESS) == 0) {
        continue;
      }
      // A control group refuses with EPERM, and a file's mode with EACCES.
      if (errno == EPERM) {
        Add("the service or container may not use ", node, ": allow it (DeviceAllow=, --device)");
      } else {
        Add("this user has no permission to open ", node, ": add it to the group ", GroupName(status.st_gid));
      }
    }
  }

  const fs::path root_;
  std::vector<std::string> nodes_;
  const GpuKind* kind_ = nullptr;
  bool has_lima_ = false;
  std::vector<std::string> causes_;
};

}  // namespace

std::vector<std::string> WhyNoDevice(bool any_platform, const std::filesystem::path& root) {
  return Diagnosis(root).Causes(any_platform);
}

}  // namespace armature::opencl
