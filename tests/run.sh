#!/usr/bin/env bash
# Installs what the tests need, builds them and runs them. Arguments go to CMake's configure step.
# $ARMATURE_PYTHON names an interpreter to use as it is, in place of the environment that peers.sh makes.
set -euo pipefail
cd "$(dirname "$0")/.."
ARMATURE_BUILD_DIR=$(realpath -m "${ARMATURE_BUILD_DIR:-build}")
export ARMATURE_BUILD_DIR

deploy/install-deps.sh tools libraries test-libraries test
python=${ARMATURE_PYTHON:-$(tests/peers.sh)}
deploy/build.sh -DARMATURE_TESTS=ON "$@"

status=0
ctest --test-dir "$ARMATURE_BUILD_DIR" --parallel "$(nproc)" --progress --output-on-failure --no-tests=error \
  --timeout 600 || status=$?
"$python" -m pytest -q || status=$?
exit "$status"
