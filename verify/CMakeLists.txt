tw_mlir_library(tw_verify tw_driver tw_input tw_runtime)
