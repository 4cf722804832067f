tw_mlir_library(tw_graph tw_kernel tw_format)
tw_dialect(tw_graph host/Host host)
