#!/usr/bin/env bash
# Configures and builds in build/ (or $ARMATURE_BUILD_DIR). Arguments go to CMake's configure step.
# $ARMATURE_TARGETS names the targets, if not all are wanted.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${ARMATURE_BUILD_DIR:-build}

# A compiler needs up to a gigabyte, and small boards have more cores than gigabytes.
gigabytes=$(awk '/^MemTotal/ { print int($2 / 1048576 + 0.5) }' /proc/meminfo)
jobs=$(nproc)
((jobs <= gigabytes)) || jobs=$((gigabytes > 1 ? gigabytes : 1))

# Unlike -G, the variable leaves alone a folder that was configured with another generator.
CMAKE_GENERATOR=Ninja cmake -S . -B "$build" --log-level=WARNING "$@"
read -ra targets <<<"${ARMATURE_TARGETS:-all}"
cmake --build "$build" --parallel "$jobs" --target "${targets[@]}"
