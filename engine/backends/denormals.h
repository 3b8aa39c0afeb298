// Treats subnormal floats as zero for a while, or as what they are. On x86-64 they can make a kernel many times slower.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace armature {

// For the calling thread, while it lives. Arm cores handle subnormals at full speed, so there it does nothing.
template <bool kFlushes>
class DenormalMode {
#if defined(__x86_64__)
 public:
  DenormalMode() { _mm_setcsr(kFlushes ? saved_ | kFlushResultsAndInputs : saved_ & ~kFlushResultsAndInputs); }
  DenormalMode(const DenormalMode&) = delete;
  DenormalMode& operator=(const DenormalMode&) = delete;
  ~DenormalMode() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResultsAndInputs = 0x8040;
  const unsigned saved_ = _mm_getcsr();
#else
 public:
  DenormalMode() {}  // NOLINT(modernize-use-equals-default): GCC would call a trivial one unused.
#endif
};

using FlushDenormals = DenormalMode<true>;
using KeepDenormals = DenormalMode<false>;

}  // namespace armature
