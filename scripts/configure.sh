#!/usr/bin/env bash
# Runs CMake on $TILEWRIGHT_BUILD for the LLVM in $LLVM_PREFIX, unless that has been done.
# Arguments go to CMake. A failure ends with the list of what the build needs.
set -euo pipefail
cd "$(dirname "$0")/.."

[ ! -f "$TILEWRIGHT_BUILD/build.ninja" ] || exit 0

for program in cmake ninja; do
  command -v $program >/dev/null || scripts/toolchain.sh "$program is not on PATH"
done
found=$(scripts/toolchain.sh)
{ read -r mlir && read -r cc && read -r cxx; } <<<"$found"

if ! cmake -S . -B "$TILEWRIGHT_BUILD" -G Ninja -DMLIR_DIR="$mlir" \
  -DCMAKE_C_COMPILER="$cc" -DCMAKE_CXX_COMPILER="$cxx" "$@"; then
  # The cache would pin the next attempt to this one's LLVM.
  rm -f "$TILEWRIGHT_BUILD/CMakeCache.txt"
  scripts/toolchain.sh "CMake failed"
fi
