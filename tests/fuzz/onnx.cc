// Any bytes as an ONNX file.

#include <cstdint>

#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  armature::test::Exercise(data, size, ".onnx").IgnoreError();
  return 0;
}
