#!/usr/bin/env bash
# Keeps AMD's HIP runtime from conda-forge in $TILEWRIGHT_BUILD/rocm/VERSION, for the tests in
# tests/runtime/rocm. Where it cannot, it leaves the reason in VERSION.missing, and they skip.
set -euo pipefail

folder=$TILEWRIGHT_BUILD/rocm
mkdir -p "$folder"
installer=$(command -v micromamba || command -v mamba || command -v conda || true)

for version in 6.0.2 6.3.3; do
  prefix=$folder/$version
  [ ! -e "$prefix/installed" ] || continue
  if [ "$(uname -sm)" != "Linux x86_64" ]; then
    reason="conda-forge has it only for Linux on x86-64"
  elif [ -z "$installer" ]; then
    reason="none of micromamba, mamba and conda is on PATH"
  else
    echo "Installing hip-runtime-amd $version into $prefix" >&2
    rm -rf "$prefix"
    if "$installer" create --quiet --yes --prefix "$prefix" --override-channels \
      --channel conda-forge "hip-runtime-amd=$version" >&2; then
      touch "$prefix/installed"
      rm -f "$prefix.missing"
      continue
    fi
    reason="${installer##*/} could not install it from conda-forge"
  fi
  echo "note: the tests on ROCm $version will be skipped: $reason" >&2
  echo "$reason" >"$prefix.missing"
done
