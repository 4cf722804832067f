#!/usr/bin/env bash
# Adds the Python package to $TILEWRIGHT_BUILD, for the Python that runs the tests. Debian 12 has no
# nanobind, so pip installs it into the build folder.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh scripts/python-packages.txt
python=$(scripts/python.sh -c 'import sys; print(sys.executable)')
venv=$TILEWRIGHT_BUILD/python-venv
wanted=$(echo "$python" && cat scripts/python-requirements.txt)
[ "$(cat "$venv/configured" 2>/dev/null)" != "$wanted" ] ||
  ! grep -qx TILEWRIGHT_BUILD_PYTHON:BOOL=ON "$TILEWRIGHT_BUILD/CMakeCache.txt" || exit 0

"$python" -m venv --clear "$venv"
"$venv/bin/pip" install --quiet --no-compile -r scripts/python-requirements.txt
cmake "$TILEWRIGHT_BUILD" -U '_Python_*' -DTILEWRIGHT_BUILD_PYTHON=ON -DPython_EXECUTABLE="$python" \
  -Dnanobind_DIR="$("$venv/bin/python" -m nanobind --cmake_dir)"
echo "$wanted" >"$venv/configured"
