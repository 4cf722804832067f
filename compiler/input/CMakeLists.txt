tw_mlir_library(tw_input tw_ir)
file(GLOB torch_sources CONFIGURE_DEPENDS torch/*.cpp)
target_sources(tw_input PRIVATE ${torch_sources})
