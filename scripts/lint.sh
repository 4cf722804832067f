#!/usr/bin/env bash
# `check` runs every linter and fails if any did. `format` rewrites the sources.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh scripts/lint-packages.txt
venv=$TILEWRIGHT_BUILD/lint-venv
scripts/make_venv.sh lint

llvm_tool() {
  command -v "$LLVM_PREFIX/bin/$1" || command -v "$1-22" || {
    echo "error: $1 22 is neither in $LLVM_PREFIX/bin nor on PATH" >&2
    return 1
  }
}

# The project's files that match the patterns, committed or not.
sources() {
  git -c safe.directory="$PWD" ls-files --cached --others --exclude-standard -- "$@" |
    while read -r file; do
      [ ! -f "$file" ] || echo "$file"
    done
}

clang_format=$(llvm_tool clang-format)
if [ "$1" = format ]; then
  sources '*.cpp' '*.h' '*.c' | xargs "$clang_format" -i
  "$venv/bin/ruff" check --no-cache --fix-only
  "$venv/bin/ruff" format --no-cache
  exit
fi

check_format() { sources '*.cpp' '*.h' '*.c' | xargs "$clang_format" --dry-run --Werror; }
check_ruff() { "$venv/bin/ruff" check --no-cache && "$venv/bin/ruff" format --no-cache --check; }

check_types() {
  sources '*.py' '*.pyi' ':!tests/' | xargs "$venv/bin/mypy" --cache-dir "$TILEWRIGHT_BUILD/mypy-cache"
}

# Only what CMake compiles has flags to be parsed with. Large files go first, to end evenly.
check_tidy() {
  local clang_tidy
  clang_tidy=$(llvm_tool clang-tidy) || return
  local plugin=$TILEWRIGHT_BUILD/TidyScope.so flags=(--quiet -p "$TILEWRIGHT_BUILD")
  if [ "$plugin" -nt scripts/TidyScope.cpp ] || "$(llvm_tool clang++)" -std=c++20 -shared -fPIC \
    -isystem "$LLVM_PREFIX/include" scripts/TidyScope.cpp -o "$plugin"; then
    flags+=(--load "$plugin")
  else
    echo "note: without clang's headers, clang-tidy takes five times as long" >&2
  fi
  sources '*.cpp' | while read -r file; do
    if grep -qF "/$file\"" "$TILEWRIGHT_BUILD/compile_commands.json"; then
      echo "$file"
    fi
  done | xargs -r ls -S | xargs -r -P "$JOBS" -n 1 "$clang_tidy" "${flags[@]}"
}

failed=
for check in format ruff types tidy; do
  echo "lint: $check"
  "check_$check" || failed+=" $check"
done
if [ -n "$failed" ]; then
  echo "error: lint failed:$failed" >&2
  exit 1
fi
