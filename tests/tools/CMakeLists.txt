set(code_object ${CMAKE_CURRENT_BINARY_DIR}/Add.hsaco)
add_custom_command(OUTPUT ${code_object} DEPENDS Add.cl
  COMMAND ${LLVM_TOOLS_BINARY_DIR}/clang --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -O2
          ${CMAKE_CURRENT_SOURCE_DIR}/Add.cl -o ${code_object})

add_executable(write-sample-modules WriteSampleModules.cpp ${code_object})
target_link_libraries(write-sample-modules PRIVATE tw_runtime)
target_compile_definitions(write-sample-modules PRIVATE TEST_KERNELS="$<TARGET_FILE:test_kernels>"
                           TEST_CODE_OBJECT="${code_object}")
add_dependencies(write-sample-modules test_kernels mock_cuda)
set_target_properties(write-sample-modules PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
