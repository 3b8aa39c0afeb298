#!/usr/bin/env bash
# Cross-compiles armature-model and the CPU kernel tests, and runs those on three emulated Arm cores.
# Arguments go to CMake's configure step.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/install-deps.sh tools sysroot arm64
ARMATURE_SYSROOT=$(cmake/sysroot.sh arm64)
export ARMATURE_SYSROOT
cmake --preset arm64 --log-level=WARNING "$@"
cmake --build build-arm64 --parallel "$(nproc)" --target cpu_backend_test armature-model

# Armv8.0; Armv8.2 with dot products and float16; and everything, with int8 matrix multiplies.
tests=$(find build-arm64 -type f -name cpu_backend_test)
printf '%s\n' max cortex-a76 cortex-a53 | xargs --verbose --max-procs="$(nproc)" -I CORE \
  qemu-aarch64 -cpu CORE -L "$ARMATURE_SYSROOT" "$tests" --gtest_brief=1
