tw_mlir_library(tw_driver tw_input tw_graph tw_cpu tw_amd tw_nvidia tw_format)
