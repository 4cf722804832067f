tw_mlir_library(tw_input tw_ir)
