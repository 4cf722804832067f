add_executable(write-sample-modules WriteSampleModules.cpp)
target_link_libraries(write-sample-modules PRIVATE tw_runtime)
target_compile_definitions(write-sample-modules PRIVATE TEST_KERNELS="$<TARGET_FILE:test_kernels>")
add_dependencies(write-sample-modules test_kernels mock_cuda)
set_target_properties(write-sample-modules PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
