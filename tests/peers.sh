#!/usr/bin/env bash
# Installs requirements.txt into an environment of its own, as far as there are wheels, and prints the interpreter to
# run the tests with.
set -euo pipefail
cd "$(dirname "$0")"
venv=${XDG_CACHE_HOME:-$HOME/.cache}/armature/venv
python=$venv/bin/python

# Building a peer from source would take a board hours.
install_wheels() {
  "$python" -m pip install --quiet --disable-pip-version-check --only-binary :all: --retries 1 "$@" >>"$venv/log" 2>&1
}

# An upgrade of Debian's Python leaves the old environment without its packages.
"$python" -m pip --version &>/dev/null || /usr/bin/python3 -m venv --clear "$venv" >&2
: >"$venv/log"
if ! install_wheels --requirement requirements.txt; then
  mapfile -t peers < <(grep -v '^#' requirements.txt)
  missing=()
  for peer in "${peers[@]}"; do install_wheels "$peer" || missing+=("$peer"); done
  ((${#missing[@]} == 0)) || echo "Could not install ${missing[*]}, so their tests are skipped; see $venv/log" >&2
fi

# With no network, Debian's own packages still run the tests that need no peer.
"$python" -c 'import numpy, pytest' 2>/dev/null || python=/usr/bin/python3
echo "$python"
