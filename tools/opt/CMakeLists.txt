add_executable(tilewright-opt Main.cpp)
target_link_libraries(tilewright-opt PUBLIC tw_driver PRIVATE tw_cli)
tw_use_mlir(tilewright-opt)
install(TARGETS tilewright-opt RUNTIME DESTINATION bin)
