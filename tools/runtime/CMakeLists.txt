add_executable(tilewright-runtime Main.cpp)
target_link_libraries(tilewright-runtime PRIVATE tw_cli)
# One file that needs only the C library of the machine that it is copied to.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_link_options(tilewright-runtime PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:--exclude-libs,ALL LINKER:--gc-sections)
endif()
set_target_properties(tilewright-runtime PROPERTIES INSTALL_RPATH "")
install(TARGETS tilewright-runtime)
