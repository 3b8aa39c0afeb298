#!/usr/bin/env bash
# Prints the path of a folder that holds Debian's builds of our dependencies for ARCH, unpacking it on first use.
# With `mesa`, the folder holds Mesa's OpenCL driver instead.
set -euo pipefail
usage="usage: sysroot.sh ARCH [mesa]"
arch=${1:?$usage}
case ${2-} in
  "")
    packages="libc6-dev libstdc++6 $("$(dirname "$0")/../deploy/install-deps.sh" --list libraries test-libraries)"
    # The same release as the cross-compiler, whose C library must match.
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    ;;
  mesa)
    packages="libstdc++6 mesa-opencl-icd"
    # Whatever this machine runs: the kernels are tested on Debian 13's Mesa.
    release=trixie
    ;;
  *) echo "$usage" >&2 && exit 2 ;;
esac
sysroot=${XDG_CACHE_HOME:-$HOME/.cache}/armature/$arch-${2:-$release}

if [[ $(cat "$sysroot/packages" 2>/dev/null) != "$packages" ]]; then
  rm -rf "$sysroot"
  mkdir -p "$sysroot"
  mmdebstrap --quiet --variant=extract --arch="$arch" --include="$packages" "$release" "$sysroot" </dev/null >&2
  # An absolute link would lead to this machine's own libraries.
  find "$sysroot" -type l -lname '/*' -print0 | while IFS= read -rd '' link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
  echo "$packages" >"$sysroot/packages"
fi
echo "$sysroot"
