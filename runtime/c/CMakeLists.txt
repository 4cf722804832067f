# libtilewright.so, with its header, CMake package and pkg-config file.
include(CMakePackageConfigHelpers)

add_library(tw_c SHARED Api.cpp Tensors.cpp)
target_link_libraries(tw_c PRIVATE tw_runtime)
target_include_directories(tw_c INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                           $<INSTALL_INTERFACE:include>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
# It stays loaded after dlclose, because threads keep its thread-local objects.
target_link_options(tw_c PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections
                    LINKER:-z,nodelete)
set_target_properties(tw_c PROPERTIES
  OUTPUT_NAME tilewright EXPORT_NAME runtime SOVERSION 1 LINK_DEPENDS ${exports} INSTALL_RPATH ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

configure_file(tilewright.pc.in tilewright.pc @ONLY)
write_basic_package_version_file(TilewrightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS tw_c EXPORT Tilewright LIBRARY DESTINATION lib)
install(EXPORT Tilewright FILE TilewrightConfig.cmake NAMESPACE Tilewright::
        DESTINATION lib/cmake/Tilewright)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/TilewrightConfigVersion.cmake
        DESTINATION lib/cmake/Tilewright)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tilewright.pc DESTINATION lib/pkgconfig)
install(FILES tilewright.h DESTINATION include)
