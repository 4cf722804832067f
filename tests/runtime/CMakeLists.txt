# Kernels as the compiler makes them: linked against nothing, so that the runtime supplies imports.
add_library(test_kernels MODULE Kernels.cpp)
target_link_options(test_kernels PRIVATE -nostdlib)
target_compile_options(test_kernels PRIVATE -fno-builtin -fno-sanitize=all)

add_library(mock_cuda SHARED MockCuda.cpp Kernels.cpp)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(test_kernels mock_cuda PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

# Being linked, the mock is the libcuda.so.1 that dlopen finds, even where there is a real one.
tw_unit_test(runtime-tests tw_runtime tw_c mock_cuda)
target_compile_definitions(runtime-tests PRIVATE TEST_KERNELS="$<TARGET_FILE:test_kernels>")
add_dependencies(runtime-tests test_kernels)
