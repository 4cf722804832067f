# The Python package, which is importable from the build tree's python/ folder.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind 3.1 CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tw_python STABLE_ABI NB_DOMAIN tilewright NB_SUPPRESS_WARNINGS NOMINSIZE
                    PROTECT_STACK ${sources})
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

# PyTorch finds the backend by its entry point.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tilewright.dist-info)
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^tilewright = \"tilewright\\.")
string(REPLACE "\"" "" backend "${backend}")
file(CONFIGURE OUTPUT ${metadata}/entry_points.txt CONTENT "[torch_dynamo_backends]\n${backend}\n")
file(CONFIGURE OUTPUT ${metadata}/METADATA
     CONTENT "Metadata-Version: 2.1\nName: tilewright\nVersion: ${PROJECT_VERSION}\n")

# What a wheel adds to the installed tree, whose prefix is then that folder _prefix.
set(wheel COMPONENT Wheel EXCLUDE_FROM_ALL)
install(TARGETS tw_python LIBRARY DESTINATION .. ${wheel})
install(FILES _tilewright_commands.py DESTINATION ../.. ${wheel})
file(GLOB licence ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${licence} DESTINATION share/doc/tilewright/licences RENAME nanobind ${wheel})
# nanobind's hash table has its licence at the top of this header alone.
install(FILES ${nanobind_DIR}/../ext/robin_map/include/tsl/robin_growth_policy.h
        DESTINATION share/doc/tilewright/licences RENAME robin-map ${wheel})
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${Python_EXECUTABLE}\"
  \"${CMAKE_CURRENT_SOURCE_DIR}/bundle_libraries.py\" \"\${CMAKE_INSTALL_PREFIX}\")" ${wheel})
