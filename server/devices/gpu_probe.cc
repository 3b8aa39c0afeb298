#include "server/devices/gpu_probe.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/host/system_files.h"
#include "engine/runtime/device.h"

namespace armature::server {
namespace {

// The child writes to `output`, and has neither the server's sockets nor its blocked signals. Returns an errno.
int SpawnProbe(int output, pid_t& child) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::string flag(kGpuProbeFlag);
  char* const arguments[] = {program_invocation_name, flag.data(), nullptr};
  const int error = posix_spawn(&child, "/proc/self/exe", &files, &attributes, arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

absl::Status CannotProbe(int error) {
  return absl::UnavailableError(absl::StrCat("cannot start a process to look for a GPU: ", std::strerror(error)));
}

}  // namespace

void RunGpuProbe() {
  const absl::Status status = Device::OpenCl().status();
  std::fputs(std::string(status.message()).c_str(), stdout);
  std::fflush(stdout);
  // Some drivers crash in their own exit handlers.
  std::_Exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}

absl::Status ProbeGpu() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return CannotProbe(errno);
  pid_t child = 0;
  const int error = SpawnProbe(ends[1], child);
  close(ends[1]);
  std::string reason;
  char piece[256];
  for (ssize_t bytes; (bytes = read(ends[0], piece, sizeof(piece))) > 0;) reason.append(piece, bytes);
  close(ends[0]);
  if (error != 0) return CannotProbe(error);
  int status = -1;
  waitpid(child, &status, 0);
  if (status == 0) return absl::OkStatus();
  return absl::NotFoundError(reason.empty() ? "the process that looks for a GPU crashed" : reason);
}

std::string GpuFileStamps() {
  const char* vendors = std::getenv("OCL_ICD_VENDORS");
  std::vector<std::filesystem::path> files = {"/dev/mali0", "/dev/galcore", "/dev/kgsl-3d0", "/dev/nvidiactl"};
  for (const char* folder : {"/dev/dri", vendors != nullptr ? vendors : "/etc/OpenCL/vendors"}) {
    for (const std::filesystem::path& entry : EntriesOf(folder)) files.push_back(entry);
  }
  std::string stamps;
  for (const std::filesystem::path& file : files) {
    struct stat facts {};
    if (stat(file.c_str(), &facts) != 0) continue;
    absl::StrAppend(&stamps, file.string(), " ", facts.st_ctim.tv_sec, ".", facts.st_ctim.tv_nsec, "\n");
  }
  return stamps;
}

}  // namespace armature::server
