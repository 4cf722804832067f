add_subdirectory(math)
tw_mlir_library(tw_codegen tw_kernel tw_math)
target_include_directories(tw_codegen SYSTEM PRIVATE ${LLD_INCLUDE_DIRS})
target_link_libraries(tw_codegen PRIVATE lldELF lldCommon)
