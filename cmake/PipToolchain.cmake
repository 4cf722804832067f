# What `make` does before CMake, for a build that pip starts: installs the missing packages, and
# chooses LLVM and the compilers.

function(tw_run_script)
  execute_process(COMMAND bash ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
                  RESULT_VARIABLE code OUTPUT_VARIABLE output ERROR_VARIABLE report
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT code EQUAL 0)
    # CMake keeps the lines of an indented message as they are.
    string(REPLACE "\n" "\n " report "${report}")
    message(FATAL_ERROR " ${report}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

# pip brings CMake and Ninja itself, and runs no tests.
file(STRINGS packages.txt packages)
list(FILTER packages EXCLUDE REGEX "# tests|^(cmake|ninja-build|make)$")
execute_process(COMMAND ${Python_EXECUTABLE} -c
                "import os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')"
                RESULT_VARIABLE lacks_headers ERROR_QUIET)
if(lacks_headers)
  list(APPEND packages python3-dev)
endif()
list(JOIN packages "\n" packages)
file(WRITE ${CMAKE_BINARY_DIR}/packages.txt "${packages}\n")
tw_run_script(scripts/install_packages.sh ${CMAKE_BINARY_DIR}/packages.txt)

tw_run_script(scripts/toolchain.sh)
string(REPLACE "\n" ";" found "${output}")
list(POP_FRONT found MLIR_DIR CMAKE_C_COMPILER CMAKE_CXX_COMPILER)
# Better now than after the build.
find_program(TILEWRIGHT_PATCHELF patchelf)
if(NOT TILEWRIGHT_PATCHELF)
  tw_run_script(scripts/toolchain.sh "patchelf is not on PATH")
endif()
