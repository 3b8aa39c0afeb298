#!/usr/bin/env bash
# Runs things on Mesa's OpenCL driver, which boards with a mainline kernel use for their Mali, here on the CPU.
#   rusticl.sh             a quick part of the tests
#   rusticl.sh --all       all the backend's tests, and every model of ../shared/models
#   rusticl.sh --half      those models in half precision, which some do not bear
#   rusticl.sh COMMAND...  anything else
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
build=${ARMATURE_BUILD_DIR:-$root/build}

# Debian 13's Mesa needs its own C library, and files at fixed paths. So it is laid over /usr, for this process alone.
if [[ -z ${ARMATURE_MESA_ROOT-} ]]; then
  "$root/deploy/install-deps.sh" sysroot
  ARMATURE_MESA_ROOT=$("$root/cmake/sysroot.sh" "$(dpkg --print-architecture)" mesa)
  export ARMATURE_MESA_ROOT
  namespaces=(--mount)
  ((EUID == 0)) || namespaces+=(--map-root-user)
  exec unshare "${namespaces[@]}" "$0" "$@"
fi
mount --types overlay --options "lowerdir=$ARMATURE_MESA_ROOT/usr:/usr" overlay /usr
unset ARMATURE_MESA_ROOT
export OCL_ICD_VENDORS=libRusticlOpenCL.so.1 RUSTICL_ENABLE=llvmpipe RUSTICL_FEATURES=${RUSTICL_FEATURES-fp16}

backend_tests() { "$build/tests/engine/backends/opencl/opencl_backend_test" --gtest_brief=1 --gtest_filter="$1"; }
server_tests() { "${ARMATURE_PYTHON:-python3}" -m pytest -q "$root/tests/system/test_opencl_driver.py" "$@"; }
verify() {
  local report
  echo "verify ${*#"$root"/}"
  report=$("$build/armature-model" verify --device opencl "$@") || { echo "$report" && return 1; }
}
verify_all() {
  local model status=0
  shopt -s globstar
  for model in "$root"/../shared/models/**/*.{onnx,tflite}; do
    if [[ $("$build/armature-model" inspect "$model" 2>&1) == *"unsupported operators"* ]]; then
      echo "skipped: ${model#"$root"/} has operators that no device runs"
    else
      verify "$model" "$@" || status=1
    fi
  done
  return "$status"
}

case ${1-} in
  "")
    backend_tests 'HalfKernels.*:ByteKernels.*:Queue.*:*KilledWithoutAWord*'
    backend_tests '*/softmax:*/l2_normalize:*/matmul:*/quantized_depthwise*'
    server_tests -k profile
    for model in "$root"/../shared/models/{mnist.onnx,kws_dscnn_int8.tflite}; do
      if [[ -f $model ]]; then verify "$model"; else echo "skipped: there is no $model"; fi
    done
    ;;
  --all)
    # It takes long, so a failure does not end it.
    status=0
    backend_tests '*' || status=1
    RUSTICL_FEATURES='' backend_tests 'Half*' || status=1
    server_tests || status=1
    verify_all || status=1
    exit "$status"
    ;;
  --half) verify_all --half ;;
  *) exec "$@" ;;
esac
