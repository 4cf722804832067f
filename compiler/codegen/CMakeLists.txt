add_subdirectory(math)
tw_mlir_library(tw_codegen tw_kernel tw_math tw_link)
