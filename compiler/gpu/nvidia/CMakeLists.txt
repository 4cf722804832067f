tw_mlir_library(tw_nvidia tw_gpu)
