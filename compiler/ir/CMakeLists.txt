tw_mlir_library(tw_ir tw_support)
tw_dialect(tw_ir Tw tw)
