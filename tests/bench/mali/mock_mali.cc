// For LD_PRELOAD: a made-up panfrost render node, so that Mesa's own OpenCL driver and Mali compiler run with no GPU.
// Jobs are accepted and never executed. MOCK_MALI_ID is the GPU's product id.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

// The low byte of the requests that need an answer, from the kernel's drm.h and panfrost_drm.h.
enum Request : uint8_t {
  kVersion = 0x00,
  kCapability = 0x0c,
  kCreateBuffer = 0x42,
  kMapOffset = 0x43,
  kParameter = 0x44,
  kGpuOffset = 0x45,
  kAdvise = 0x48,
  kCreateSync = 0xbf,
  kExportSync = 0xc1,
};

struct Version {
  std::array<int, 3> numbers;
  struct {
    size_t size;
    char* text;
  } names[3];
};

// Buffers lie in this file at their GPU addresses, so mapping one needs no help.
int Node() {
  static const int node = [] {
    const int file = memfd_create("mali", 0);
    if (ftruncate(file, int64_t{1} << 32) != 0) std::abort();
    return file;
  }();
  return node;
}

bool IsNode(int file) {
  struct stat given {};
  struct stat node {};
  return fstat(file, &given) == 0 && fstat(Node(), &node) == 0 && given.st_dev == node.st_dev &&
         given.st_ino == node.st_ino;
}

int Open(const char* path, int flags, int mode) {
  if (std::strcmp(path, "/dev/dri/renderD128") == 0) return dup(Node());
  return reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(RTLD_NEXT, "open64"))(path, flags, mode);
}

uint64_t Parameter(uint32_t which) {
  switch (which) {
    case 0:
      return std::strtoul(std::getenv("MOCK_MALI_ID"), nullptr, 0);
    case 2:  // A bit for each core.
      return 0b11;
    case 10:  // The tiler's features.
      return 0x809;
    case 12:  // The MMU's.
      return 0x2830;
    default:
      return 0;
  }
}

void Answer(uint8_t request, void* argument) {
  static std::atomic<uint64_t> end = 64 << 20;
  static std::atomic<uint32_t> handles = 0;
  static std::array<uint64_t, 1 << 20> starts;
  auto* words = static_cast<uint32_t*>(argument);
  auto* longs = static_cast<uint64_t*>(argument);
  switch (request) {
    case kVersion: {
      auto& version = *static_cast<Version*>(argument);
      // Linux 6.12's, which has no timestamps.
      version.numbers = {1, 2, 0};
      for (auto& name : version.names) {
        name.size = std::strlen("panfrost");
        if (name.text != nullptr) std::memcpy(name.text, "panfrost", name.size);
      }
      break;
    }
    case kCreateBuffer:
      words[2] = ++handles;
      longs[2] = starts.at(words[2]) = end.fetch_add((uint64_t{words[0]} + 4095) / 4096 * 4096);
      break;
    case kCapability:
      longs[1] = 0;
      break;
    case kMapOffset:
    case kGpuOffset:
      longs[1] = starts.at(words[0]);
      break;
    case kParameter:
      longs[1] = Parameter(words[0]);
      break;
    case kAdvise:  // The buffer's pages were kept.
      words[2] = 1;
      break;
    case kCreateSync:
      words[0] = ++handles;
      break;
    case kExportSync:
      words[2] = dup(Node());
      break;
    default:
      break;
  }
}

}  // namespace

extern "C" {

int open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  return Open(path, flags, mode);
}
int open(const char* path, int flags, ...) __attribute__((alias("open64")));
// What a fortified build calls when it has no mode.
int OpenWithoutMode(const char* path, int flags) __asm__("__open64_2");
int OpenWithoutMode(const char* path, int flags) { return Open(path, flags, 0); }

int ioctl(int file, uint64_t request, ...) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (!IsNode(file)) return reinterpret_cast<decltype(&ioctl)>(dlsym(RTLD_NEXT, "ioctl"))(file, request, argument);
  Answer(static_cast<uint8_t>(request), argument);
  return 0;
}

}  // extern "C"
