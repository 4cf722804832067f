# The Python package. It is importable from the build tree's python/ folder, and only a wheel
# installs it.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind 3.1 CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tw_python NB_DOMAIN tilewright NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK
                    ${sources})
target_link_libraries(tw_python PRIVATE tw_runtime)
target_compile_definitions(tw_python PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_options(tw_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tw_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                      INSTALL_RPATH "")
add_dependencies(tw_python tilewright tw_emulator_hip)

# The package finds the commands and the emulator in its folder _prefix.
file(MAKE_DIRECTORY ${package}/_prefix)
foreach(folder bin lib)
  file(CREATE_LINK ../../../${folder} ${package}/_prefix/${folder} SYMBOLIC)
endforeach()
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tilewright tilewright/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tilewright/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
