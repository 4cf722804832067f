tw_mlir_library(tw_gpu tw_codegen)
tw_dialect(tw_gpu simt/Simt simt)
add_subdirectory(amd)
add_subdirectory(nvidia)
