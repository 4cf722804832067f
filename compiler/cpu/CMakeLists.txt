tw_mlir_library(tw_cpu tw_codegen)

# The microkernels are compiled to bitcode, once for each instruction set, and embedded.
find_program(TILEWRIGHT_CLANG clang++ HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
function(tw_microkernels isa)
  set(bitcode ${CMAKE_CURRENT_BINARY_DIR}/${isa}.bc)
  add_custom_command(OUTPUT ${bitcode} DEPENDS ukernels/Mmt4d.cpp ukernels/Tiles.def
    COMMAND ${TILEWRIGHT_CLANG} -std=c++20 -O2 -ffreestanding -nostdlibinc -fno-exceptions
            -fno-stack-protector -emit-llvm -c -DTW_ISA=${isa} ${ARGN}
            ${CMAKE_CURRENT_SOURCE_DIR}/ukernels/Mmt4d.cpp -o ${bitcode})
  set_property(SOURCE Microkernels.cpp APPEND PROPERTY OBJECT_DEPENDS ${bitcode})
  target_sources(tw_cpu PRIVATE ${bitcode})
endfunction()
tw_microkernels(avx2 --target=x86_64-linux-gnu -march=x86-64-v3)
tw_microkernels(avx512 --target=x86_64-linux-gnu -march=x86-64-v4)
set_property(SOURCE Microkernels.cpp APPEND PROPERTY
  COMPILE_DEFINITIONS TW_BITCODE_DIR="${CMAKE_CURRENT_BINARY_DIR}")
