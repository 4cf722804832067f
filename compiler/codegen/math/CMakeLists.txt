tw_mlir_library(tw_math tw_ir)
