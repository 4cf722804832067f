add_library(tw_mlir INTERFACE)
target_include_directories(tw_mlir SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(tw_mlir INTERFACE MLIR LLVM)

# One precompiled header serves every target that includes MLIR: it cuts a file from 15 s to 2 s.
file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(tw_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(tw_precompiled PUBLIC tw_mlir)
target_precompile_headers(tw_precompiled PRIVATE Precompiled.h)
# An upgraded system header keeps its package's date. Ninja then sees no change, and Clang would
# refuse the precompiled header for that date alone.
target_compile_options(tw_precompiled PRIVATE
                       "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

add_subdirectory(ir)
add_subdirectory(input)
add_subdirectory(kernel)
add_subdirectory(graph)
add_subdirectory(link)
add_subdirectory(codegen)
add_subdirectory(amdgcn)
add_subdirectory(cpu)
add_subdirectory(gpu)
add_subdirectory(driver)
