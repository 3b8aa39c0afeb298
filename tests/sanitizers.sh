#!/usr/bin/env bash
# Runs the server's unit tests under ThreadSanitizer, or the file readers' tests under AddressSanitizer and
# UndefinedBehaviorSanitizer. Further arguments go to CMake's configure step.
set -euo pipefail
cd "$(dirname "$0")/.."
preset=${1-}
case $preset in
  tsan) suites=(server backends host) programs=() ;;
  asan) suites=(onnx tflite_import formats) programs=(armature-model) ;;
  *) echo "usage: $0 tsan|asan [CMAKE ARGUMENT...]" >&2 && exit 2 ;;
esac

deploy/install-deps.sh tools libraries test-libraries test sanitizers
ARMATURE_BUILD_DIR=$PWD/build-$preset
export ARMATURE_BUILD_DIR
ARMATURE_TARGETS="${suites[*]/%/_test} ${programs[*]}" deploy/build.sh --preset "$preset" "${@:2}"

ctest --test-dir "$ARMATURE_BUILD_DIR" --label-regex "^($(IFS='|' && echo "${suites[*]}"))\$" --parallel "$(nproc)" \
  --progress --output-on-failure --no-tests=error --timeout 600
if [[ $preset == asan ]]; then
  # A finding must not pass for a refusal, which also exits with 1. PoCL leaks whenever it compiles.
  ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1 \
    "${ARMATURE_PYTHON:-$(tests/peers.sh)}" -m pytest -q -m 'not measures_memory' -k 'not opencl' \
    tests/conformance/test_onnx_files.py tests/conformance/test_tflite_files.py
fi
