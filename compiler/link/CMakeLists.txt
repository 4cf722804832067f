tw_mlir_library(tw_link tw_support)
target_include_directories(tw_link SYSTEM PRIVATE ${LLD_INCLUDE_DIRS})
target_link_libraries(tw_link PRIVATE lldELF lldCommon)
