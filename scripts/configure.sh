#!/usr/bin/env bash
# Runs CMake on $TILEWRIGHT_BUILD for the LLVM in $LLVM_PREFIX, unless that has been done.
# Arguments go to CMake. A failure ends with the list of what the build needs.
set -euo pipefail
cd "$(dirname "$0")/.."

[ ! -f "$TILEWRIGHT_BUILD/build.ninja" ] || exit 0

give_up() {
  cat >&2 <<EOF
error: $1
Tilewright needs CMake 3.25, Ninja, and LLVM, MLIR, LLD and clang 22 with their headers and shared
libraries. Name their folder with: make LLVM_PREFIX=DIR
Under Debian's names, all that it needs is:
$(sed 's/#.*//' packages.txt | xargs | fold -s -w 96 | sed 's/^/  /')
EOF
  exit 1
}

# The first of the programs that exists.
first_of() {
  for program in "$@"; do
    command -v "$program" && return
  done
  return 1
}

for program in cmake ninja; do
  command -v $program >/dev/null || give_up "$program is not on PATH"
done
mlir=
for folder in "${MLIR_DIR:-}" "$LLVM_PREFIX"/lib{,64}/cmake/mlir; do
  if [ -z "$mlir" ] && [ -f "$folder/MLIRConfig.cmake" ]; then
    mlir=$folder
  fi
done
[ -n "$mlir" ] || give_up "$LLVM_PREFIX holds no MLIR"
# Not $CXX: with g++, MLIR's traits can silently differ from those in its libraries.
cc=$(first_of "$LLVM_PREFIX/bin/clang" clang-22 clang) || give_up "clang is not on PATH"
cxx=$(first_of "$LLVM_PREFIX/bin/clang++" clang++-22 clang++) || give_up "clang++ is not on PATH"

if ! cmake -S . -B "$TILEWRIGHT_BUILD" -G Ninja -DMLIR_DIR="$mlir" \
  -DCMAKE_C_COMPILER="$cc" -DCMAKE_CXX_COMPILER="$cxx" "$@"; then
  # The cache would pin the next attempt to this one's LLVM.
  rm -f "$TILEWRIGHT_BUILD/CMakeCache.txt"
  give_up "CMake failed"
fi
