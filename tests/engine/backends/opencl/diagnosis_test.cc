// The causes that are named when there is no device, on made-up file systems.
#include "engine/backends/opencl/diagnosis.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>

#include "absl/strings/str_join.h"

namespace armature::opencl {
namespace {

constexpr const char* kRusticl = "etc/OpenCL/vendors/rusticl.icd";
constexpr const char* kRenderNode = "dev/dri/renderD128";

struct Board {
  std::string name;
  std::vector<std::string> files;
  // A regular expression for all the causes.
  std::string expected;
  std::string kernel_driver;
  std::string rusticl_enable;
  bool any_platform = true;
  friend std::ostream& operator<<(std::ostream& out, const Board& board) { return out << board.name; }
};

class MockRoot : public testing::Test {
 protected:
  MockRoot() {
    for (auto& [name, value] : saved_) {
      if (std::getenv(name.c_str()) != nullptr) value = std::getenv(name.c_str());
      unsetenv(name.c_str());
    }
  }
  ~MockRoot() override {
    std::filesystem::remove_all(root_);
    for (const auto& [name, value] : saved_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void Make(const Board& board) const {
    for (const std::string& file : board.files) {
      std::filesystem::create_directories((root_ / file).parent_path());
      std::ofstream(root_ / file).flush();
    }
    if (!board.kernel_driver.empty()) {
      const std::filesystem::path device = root_ / "sys/class/drm/renderD128/device";
      std::filesystem::create_directories(device);
      std::filesystem::create_symlink("../../bus/platform/drivers/" + board.kernel_driver, device / "driver");
    }
    setenv("RUSTICL_ENABLE", board.rusticl_enable.c_str(), 1);
  }
  std::string Causes(bool any_platform) const { return absl::StrJoin(WhyNoDevice(any_platform, root_), "; "); }

  const std::filesystem::path root_ = testing::TempDir() + "opencl_root_" + std::to_string(getpid());

 private:
  std::map<std::string, std::optional<std::string>> saved_ = {{"OCL_ICD_VENDORS", {}}, {"RUSTICL_ENABLE", {}}};
};

class NoDevice : public MockRoot, public testing::WithParamInterface<Board> {};

TEST_P(NoDevice, TheCauseIsNamed) {
  Make(GetParam());
  EXPECT_THAT(Causes(GetParam().any_platform), testing::MatchesRegex(GetParam().expected));
}

INSTANTIATE_TEST_SUITE_P(
    Boards, NoDevice,
    testing::Values(
        Board{"bare", {}, "/etc/OpenCL/vendors has no .icd file[^;]*; there is no GPU node[^;]*", "", "", false},
        Board{"no_mesa", {kRenderNode}, "[^;]*no .icd file: install mesa-opencl-icd[^;]*", "panfrost", "", false},
        Board{"not_enabled", {kRusticl, kRenderNode}, "[^;]*set RUSTICL_ENABLE=panfrost", "panthor"},
        Board{"another_enabled", {kRusticl, kRenderNode}, "[^;]*set RUSTICL_ENABLE=v3d", "v3d", "panfrost"},
        Board{"hidden_sysfs", {kRusticl, kRenderNode}, "[^;]*set RUSTICL_ENABLE=panfrost for a Mali"},
        Board{"no_node", {kRusticl, "dev/dri/card0"}, "there is no GPU node[^;]*--device /dev/dri.", "", "panfrost"},
        Board{
            "broken_driver", {kRusticl, kRenderNode}, "no driver could be loaded from rusticl.icd[^;]*", "", "", false},
        Board{"vendor_kernel", {kRusticl, kRenderNode, "dev/mali0"}, "/dev/mali0 [^;]*libmali", "rockchip-drm"},
        Board{"vendor_library", {"etc/OpenCL/vendors/mali.icd", kRenderNode}, "[^;]*goes with Mesa[^;]*", "panfrost"},
        Board{"imx8", {"dev/galcore"}, "[^;]*install the board maker's Vivante driver", "", "", false},
        Board{"adreno", {"etc/OpenCL/vendors/adreno.icd", "dev/kgsl-3d0"}, "[^;]*/dev/dma_heap/system or /dev/ion"},
        Board{"jetson", {"etc/nv_tegra_release"}, "this is a Jetson[^;]*"},
        Board{"utgard", {kRusticl, kRenderNode}, "[^;]*cannot run OpenCL", "lima"},
        Board{"all_well", {kRusticl, kRenderNode}, "", "panfrost", "llvmpipe,panfrost"}),
    testing::PrintToStringParamName());

TEST_F(MockRoot, ANodeThatTheUserMayNotOpenIsNamedWithItsGroup) {
  Make({.files = {kRusticl, kRenderNode}, .kernel_driver = "panfrost", .rusticl_enable = "panfrost"});
  std::filesystem::permissions(root_ / kRenderNode, std::filesystem::perms::none);
  // Permissions would not stop root.
  constexpr uid_t kNobody = 65534;
  const uid_t user = geteuid();
  if (user == 0 && seteuid(kNobody) != 0) GTEST_SKIP() << "there is no user but root";
  const std::string causes = Causes(/*any_platform=*/true);
  ASSERT_EQ(seteuid(user), 0);
  EXPECT_THAT(causes, testing::MatchesRegex("[^;]*no permission to open /dev/dri/renderD128: add it to the group .+"));
}

}  // namespace
}  // namespace armature::opencl
