#!/usr/bin/env bash
# Builds the Containerfile's image on a Debian machine that cannot pull a base image: this machine stands in for the
# first stage. Writes an archive for `docker load`, `podman load` or `k3s ctr images import`, and prints its path.
# Usage: build-image.sh [amd64|arm64] [plain|mesa]
set -euo pipefail
cd "$(dirname "$0")/../.."
arch=${1:-$(dpkg --print-architecture)}
variant=${2:-plain}
suffix=-$variant
[[ $variant != plain ]] || suffix=
archive=$(realpath -m "${ARMATURE_BUILD_DIR:-build}/armature-$arch$suffix.tar.gz")
version=$(sed -n 's/^project(Armature VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

{
  deploy/install-deps.sh image
  deploy/container/make-root.sh "$arch" "$variant" "$scratch/image"
  sed '/ AS files$/,/^$/ d; s/--from=files //' deploy/container/Containerfile >"$scratch/Containerfile"
  # The OCI configuration has no field for a health check. Docker's variant of it does, and every runtime reads both.
  buildah=(buildah --root "$scratch/storage" --storage-driver vfs)
  "${buildah[@]}" build --quiet --format docker --platform "linux/$arch" --build-arg "VARIANT=$variant" \
    --iidfile "$scratch/id" "$scratch"
  "${buildah[@]}" push --quiet "$(cat "$scratch/id")" "docker-archive:$scratch/image.tar:armature:$version$suffix"
  mkdir -p "$(dirname "$archive")"
  gzip <"$scratch/image.tar" >"$archive"
} >&2
echo "$archive"
