#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh onnx|tflite|config|request [SECONDS] [FOLDER OF SAMPLE FILES]...
# Builds a libFuzzer target with clang, under ASan and UBSan, and runs it. Findings are written to build-fuzz/.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=${1:?name a target: onnx, tflite, config or request}
seconds=${2:-600}
samples=("${@:3}")

deploy/install-deps.sh tools libraries test-libraries sanitizers
cmake --preset fuzz --log-level=WARNING
cmake --build build-fuzz --parallel "$(nproc)" --target "fuzz_$target"

corpus=build-fuzz/corpus/$target
mkdir -p "$corpus"
if [[ -d tests/fuzz/seeds/$target ]]; then
  samples+=("tests/fuzz/seeds/$target")
fi
if [[ $target == request ]]; then
  protoc -I . --encode inference.ModelInferRequest proto/inference.proto \
    <tests/fuzz/seeds/request/request.textproto >"$corpus/grpc"
fi
"build-fuzz/tests/fuzz/fuzz_$target" -max_total_time="$seconds" -max_len=65536 -timeout=20 \
  -artifact_prefix="build-fuzz/$target-" "$corpus" "${samples[@]}"
