// Any bytes as a TFLite file.

#include <cstdint>

#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  armature::test::Exercise(data, size, ".tflite").IgnoreError();
  return 0;
}
