tw_mlir_library(tw_cpu tw_codegen)
add_subdirectory(ukernels)
add_dependencies(tw_cpu tw_ukernels)
set_source_files_properties(matmul/Microkernels.cpp PROPERTIES
  OBJECT_DEPENDS "${TILEWRIGHT_BITCODE}"
  COMPILE_DEFINITIONS TW_BITCODE_DIR="${CMAKE_CURRENT_BINARY_DIR}/ukernels")
