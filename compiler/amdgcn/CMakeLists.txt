tw_mlir_library(tw_amdgcn tw_ir tw_link)
