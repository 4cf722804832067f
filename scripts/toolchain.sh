#!/usr/bin/env bash
# Prints three lines: the CMake folder of the MLIR in $LLVM_PREFIX, and the C and C++ compilers.
# If one is missing, or a cause is given as $1, it fails with the list of what the build needs.
set -euo pipefail
cd "$(dirname "$0")/.."

give_up() {
  cat >&2 <<EOF
error: $1
Tilewright needs CMake 3.25, Ninja, and LLVM, MLIR, LLD and clang 22 with their headers and shared
libraries. Name their folder in the environment variable LLVM_PREFIX.
Under Debian's names, all that it needs is:
$(sed 's/#.*//' packages.txt | xargs | fold -s -w 96 | sed 's/^/  /')
EOF
  exit 1
}
[ $# = 0 ] || give_up "$1"

# The first of the programs that exists.
first_of() {
  for program in "$@"; do
    command -v "$program" && return
  done
  return 1
}

llvm=${LLVM_PREFIX:-/usr/lib/llvm-22} mlir=
for folder in "${MLIR_DIR:-}" "$llvm"/lib{,64}/cmake/mlir; do
  if [ -z "$mlir" ] && [ -f "$folder/MLIRConfig.cmake" ]; then
    mlir=$folder
  fi
done
[ -n "$mlir" ] || give_up "$llvm holds no MLIR"
# Not $CXX: with g++, MLIR's traits can silently differ from those in its libraries.
cc=$(first_of "$llvm/bin/clang" clang-22 clang) || give_up "clang is not on PATH"
cxx=$(first_of "$llvm/bin/clang++" clang++-22 clang++) || give_up "clang++ is not on PATH"
printf '%s\n' "$mlir" "$cc" "$cxx"
