tw_library(tw_support)
