tw_mlir_library(tw_input tw_ir)
file(GLOB dialect_sources CONFIGURE_DEPENDS torch/*.cpp tosa/*.cpp)
target_sources(tw_input PRIVATE ${dialect_sources})
