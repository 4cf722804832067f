tw_mlir_library(tw_kernel tw_ir)
tw_dialect(tw_kernel dialect/Kernel kernel)
