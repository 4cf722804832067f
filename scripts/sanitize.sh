#!/usr/bin/env bash
# Builds and runs under sanitizers, in a folder inside $TILEWRIGHT_BUILD, which must be built.
#
#   address [COMMAND...]   the suite, or the command, under ASan and UBSan
#   thread                 the runtime's and the emulator's tests under TSan
#   fuzz [ARGUMENT...]     the fuzzers, under ASan and UBSan
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install_packages.sh scripts/sanitize-packages.txt

kind=$1
shift
ordinary=$TILEWRIGHT_BUILD
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$ordinary/CMakeCache.txt")

# configure asan|tsan FLAGS. Sets $runtime to the sanitizer's shared library: Python loads the
# emulator, so the sanitizer cannot be linked statically.
configure() {
  runtime=$("$compiler" -print-file-name="libclang_rt.$1-$(uname -m).so")
  [ -f "$runtime" ] || runtime=$("$compiler" -print-file-name="libclang_rt.$1.so")
  local link="-shared-libsan -Wl,-rpath,$(dirname "$runtime")"
  export TILEWRIGHT_BUILD=$ordinary/$1
  local flags=(-DCMAKE_BUILD_TYPE=Sanitize
    -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only -DNDEBUG -fno-omit-frame-pointer $2"
    -DCMAKE_{EXE,SHARED}_LINKER_FLAGS="$link")
  scripts/configure.sh "${flags[@]}"
  # The folder may be older than these flags.
  cmake "$TILEWRIGHT_BUILD" "${flags[@]}" >/dev/null
}

build() { cmake --build "$TILEWRIGHT_BUILD" --parallel "$JOBS" --target "$@"; }

address_flags="-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
# This check reads a C++ type from the bytes before a function. Generated code has nothing there, and
# the drivers' functions are called by their C ABI, not by their own headers' types.
address_flags+=" -fno-sanitize=function"
address_flags+=" -D_GLIBCXX_ASSERTIONS -fsanitize-coverage-allowlist=$PWD/tests/fuzz/coverage.txt"

# LLVM's libraries are not instrumented, so memory that its inline code poisons is never unpoisoned.
# Each shared library holds its own copy of the static ones.
export ASAN_OPTIONS=allow_user_poisoning=0:detect_odr_violation=0:allocator_may_return_null=1
ASAN_OPTIONS+=:exitcode=99
export UBSAN_OPTIONS=print_stacktrace=1:exitcode=99 TSAN_OPTIONS=halt_on_error=1:exitcode=99
PATH+=:$LLVM_PREFIX/bin

case $kind in
address)
  configure asan "$address_flags"
  scripts/configure_python.sh
  build all
  # Python and clang leak, and so does an exception that passes through MLIR's frames.
  ASAN_OPTIONS+=:detect_leaks=0
  [ $# -gt 0 ] || set -- scripts/python.sh scripts/run_tests.py
  LD_PRELOAD=$runtime "$@"
  ;;
thread)
  configure tsan -fsanitize=thread
  build runtime-tests tilewright-runtime tw_emulator_hip
  "$TILEWRIGHT_BUILD/tests/bin/runtime-tests"
  python=$(scripts/python.sh -c 'import sys; print(sys.executable)')
  threaded='stored_module_runs or many_threads or wait_for_each or deadlock or printf'
  threaded+=' or captured_graph or fault_stays or (right_values and gfx942)'
  # A finding ends Python, and would be lost with the output that pytest captures.
  LD_PRELOAD=$runtime "$python" -m pytest -qs tests/format/test_stored.py tests/emulator -k "$threaded"
  modules=$TILEWRIGHT_BUILD/modules
  for target in cpu gfx942; do
    TILEWRIGHT_BUILD=$ordinary "$python" -m tests.generator --seeds 40 --target=$target \
      --compile "$modules/$target"
    "$python" -m tests.generator --modules "$modules/$target" --threads=4 \
      --tool "$TILEWRIGHT_BUILD/bin/tilewright-runtime"
  done
  ;;
fuzz)
  configure asan "$address_flags"
  build fuzzers
  TILEWRIGHT_BUILD=$ordinary scripts/python.sh tests/fuzz/run_fuzzers.py "$ordinary/asan" "$@"
  ;;
esac
