tw_mlir_library(tw_amd tw_gpu tw_amdgcn)
