# The microkernels are compiled to bitcode, once for each register file, and embedded. Bitcode holds
# no instructions yet, so a variant needs only the features that its own intrinsics do.
find_program(TILEWRIGHT_CLANG clang++ HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
function(tw_microkernels name registers)
  set(bitcode ${CMAKE_CURRENT_BINARY_DIR}/${name}.bc)
  add_custom_command(OUTPUT ${bitcode} DEPENDS Mmt4d.cpp Prefetches.h Tiles.def
    COMMAND ${TILEWRIGHT_CLANG} -std=c++20 -O2 -ffreestanding -nostdlibinc -fno-exceptions
            -fno-stack-protector -emit-llvm -c -DTW_BUILD_${registers} ${ARGN}
            ${CMAKE_CURRENT_SOURCE_DIR}/Mmt4d.cpp -o ${bitcode})
  set(files ${files} ${bitcode} PARENT_SCOPE)
endfunction()
set(files)
set(x86 --target=x86_64-linux-gnu)
tw_microkernels(avx2 avx2 ${x86} -march=x86-64-v3 -mavxvnni)
tw_microkernels(avx512 avx512 ${x86} -march=x86-64-v4 -mavx512vnni -mavx512bf16)
tw_microkernels(neon neon --target=aarch64-linux-gnu -march=armv8.6-a)
tw_microkernels(avx2Portable avx2 ${x86} -march=x86-64-v3 -DTW_PORTABLE)
tw_microkernels(avx512Portable avx512 ${x86} -march=x86-64-v4 -DTW_PORTABLE)
add_custom_target(tw_ukernels DEPENDS ${files})
set(TILEWRIGHT_BITCODE ${files} PARENT_SCOPE)
