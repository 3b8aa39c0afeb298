#!/usr/bin/env bash
# Builds the programs for ARCH (amd64 or arm64), and fills the new folder ROOT with the files of the image's VARIANT
# (plain or mesa).
set -euo pipefail
usage="usage: make-root.sh ARCH VARIANT ROOT"
arch=${1:?$usage}
variant=${2:?$usage}
root=$(realpath -m "${3:?$usage}")
cd "$(dirname "$0")/../.."

case $arch in
  amd64) triplet=x86_64-linux-gnu ;;
  arm64) triplet=aarch64-linux-gnu ;;
  *) echo "unknown architecture '$arch'; expected amd64 or arm64" >&2 && exit 2 ;;
esac
case $variant in
  plain) programs=(armature-server armature) ;;
  mesa) programs=(armature-server armature armature-model as-gpu-user) ;;
  *) echo "unknown variant '$variant'; expected plain or mesa" >&2 && exit 2 ;;
esac

deploy/install-deps.sh tools sysroot
# The image's libraries come from Debian's packages, not from whatever this machine has.
ARMATURE_SYSROOT=$(cmake/sysroot.sh "$arch")
export ARMATURE_SYSROOT ARMATURE_TARGETS=${programs[*]}
if [[ $arch == "$(dpkg --print-architecture)" ]]; then
  deploy/install-deps.sh libraries
  build=${ARMATURE_BUILD_DIR:-build}
  deploy/build.sh
elif [[ $arch == arm64 ]]; then
  deploy/install-deps.sh arm64
  build="build-arm64"
  ARMATURE_BUILD_DIR=$build deploy/build.sh --toolchain "$PWD/cmake/arm64.cmake" -DARMATURE_TESTS=OFF
else
  echo "the amd64 image can be built only on an amd64 machine" >&2
  exit 2
fi

sysroots=("$ARMATURE_SYSROOT")
if [[ $variant == mesa ]]; then
  mesa=$(cmake/sysroot.sh "$arch" mesa)
  # Mesa's C and C++ libraries come first: it needs them, and programs built for older ones run on them too.
  sysroots=("$mesa" "$ARMATURE_SYSROOT")
fi
libraries=$root/usr/lib/$triplet

# Copies a file from the first sysroot that has it among its libraries, and then the libraries that it needs.
add_library() {
  local sysroot file
  [[ -e $libraries/$1 ]] && return
  for sysroot in "${sysroots[@]}"; do
    for file in "$sysroot"{/usr,}"/lib/$triplet/$1"; do
      [[ -e $file ]] || continue
      install -D "$file" "$libraries/$1"
      [[ $1 != *.so* ]] || add_needs_of "$file"
      return
    done
  done
  echo "$1 is in none of ${sysroots[*]}" >&2
  exit 1
}

add_needs_of() {
  local name
  for name in $(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do add_library "$name"; done
}

umask 022
mkdir "$root"
for program in "${programs[@]}"; do
  install -D --strip --strip-program="$triplet-strip" "$build/$program" "$root/usr/bin/$program"
  add_needs_of "$root/usr/bin/$program"
done
loader=$(readelf --program-headers "$root/usr/bin/armature" | sed -n 's/.*interpreter: \(.*\)\]/\1/p')
mkdir -p "$root${loader%/*}"
ln -sr "$libraries/${loader##*/}" "$root$loader"
# Empty by now, but a GPU vendor's driver that is mounted into the container may still name them.
for name in libdl.so.2 libpthread.so.0 librt.so.1; do add_library "$name"; done
# For configs and label files saved on Windows.
for name in gconv-modules gconv-modules.cache UTF-16.so CP1252.so; do add_library "gconv/$name"; done

if [[ $variant == mesa ]]; then
  add_library "$(cat "$mesa/etc/OpenCL/vendors/rusticl.icd")"
  # What the driver reads as it compiles a kernel: OpenCL's built-in functions, and their declarations.
  (cd "$mesa" && cp --parents -t "$root" etc/OpenCL/vendors/rusticl.icd usr/lib/clc/*.spv \
    usr/lib/llvm-*/lib/clang/*/include/opencl-c*.h)
  mkdir -m 1777 "$root/cache"
fi

install -D -m 644 deploy/models/upscale.onnx "$root/models/upscale.onnx"
install -D -m 644 LICENSE "$root/usr/share/doc/armature/copyright"
for sysroot in "${sysroots[@]}"; do
  (cd "$sysroot" && find usr/share/doc -name copyright -type f -exec cp --parents -t "$root" {} +)
done
