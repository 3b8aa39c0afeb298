// as-gpu-user PROGRAM [ARGUMENT...]: the Mesa image's entry point.
//
// A render node keeps the host's group, whose number differs from host to host, so no image can name it. Started as
// root, this joins the groups of the nodes that were passed in and becomes the image's user. Started as anybody else,
// it changes nothing.
#include <err.h>
#include <glob.h>
#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

namespace {

// The Containerfile's user and group.
constexpr id_t kImageUser = 65532;

// Those of --group-add, and those of the render nodes. Root's is among them only if a node has it.
std::vector<gid_t> WantedGroups() {
  std::vector<gid_t> groups(getgroups(0, nullptr));
  groups.resize(getgroups(static_cast<int>(groups.size()), groups.data()));
  std::erase(groups, 0);
  glob_t nodes{};
  glob("/dev/dri/renderD*", 0, nullptr, &nodes);
  for (size_t i = 0; i < nodes.gl_pathc; ++i) {
    if (struct stat node; stat(nodes.gl_pathv[i], &node) == 0) groups.push_back(node.st_gid);
  }
  globfree(&nodes);
  return groups;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) errx(EXIT_FAILURE, "usage: as-gpu-user PROGRAM [ARGUMENT...]");
  if (getuid() == 0) {
    const std::vector<gid_t> groups = WantedGroups();
    if (setgroups(groups.size(), groups.data()) != 0 || setgid(kImageUser) != 0 || setuid(kImageUser) != 0) {
      err(EXIT_FAILURE,
          "cannot leave root; give the container the capabilities SETUID and SETGID, or start it with --user %u and "
          "--group-add the group of /dev/dri/renderD128",
          kImageUser);
    }
  }
  execvp(argv[1], argv + 1);
  err(EXIT_FAILURE, "cannot run %s", argv[1]);
}
