# tw_emulator runs and checks kernels; tw_emulator_hip wraps it as libamdhip64.so.

find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(TILEWRIGHT_EMULATOR_MARCH x86-64-v3 CACHE STRING "The -march of the emulator's lane loops")
endif()

file(GLOB sources CONFIGURE_DEPENDS base/*.cpp object/*.cpp isa/*.cpp exec/*.cpp check/*.cpp
     counts/*.cpp predict/*.cpp)
add_library(tw_emulator STATIC ${sources})
target_include_directories(tw_emulator SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tw_emulator PRIVATE tw_support LLVM nlohmann_json::nlohmann_json
                      Threads::Threads)
# The hardware's unfused operations must stay unfused on the host.
target_compile_options(tw_emulator PRIVATE -ffp-contract=off -fno-math-errno)
if(TILEWRIGHT_EMULATOR_MARCH)
  target_compile_options(tw_emulator PRIVATE -march=${TILEWRIGHT_EMULATOR_MARCH})
endif()

# This part is built for any CPU, so that it can refuse one that lacks what the rest needs.
file(GLOB sources CONFIGURE_DEPENDS hip/*.cpp)
add_library(tw_emulator_hip SHARED ${sources})
target_link_libraries(tw_emulator_hip PRIVATE tw_emulator tw_support ${CMAKE_DL_LIBS})
target_compile_definitions(tw_emulator_hip PRIVATE
                           TILEWRIGHT_EMULATOR_MARCH="${TILEWRIGHT_EMULATOR_MARCH}")
set(versions ${CMAKE_CURRENT_SOURCE_DIR}/hip/Versions.map)
# It stays loaded after dlclose, because counts are written at exit.
target_link_options(tw_emulator_hip PRIVATE LINKER:--version-script=${versions}
                    LINKER:--exclude-libs,ALL LINKER:-z,nodelete LINKER:-Bsymbolic)
set(folder lib/tilewright/emulator)
set_target_properties(tw_emulator_hip PROPERTIES
  OUTPUT_NAME amdhip64 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}
  LINK_DEPENDS ${versions})
install(TARGETS tw_emulator_hip LIBRARY DESTINATION ${folder})

foreach(target tw_emulator tw_emulator_hip)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON)
  target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <functional> <map> <memory>
                            <mutex> <optional> <set> <span> <string> <unordered_map> <vector>)
endforeach()

# The names that programs linked against ROCm 5, 6 and 7 ask for.
foreach(version 5 6 7)
  set(link ${PROJECT_BINARY_DIR}/${folder}/libamdhip64.so.${version})
  add_custom_command(TARGET tw_emulator_hip POST_BUILD BYPRODUCTS ${link}
                     COMMAND ${CMAKE_COMMAND} -E create_symlink libamdhip64.so ${link})
  install(FILES ${link} DESTINATION ${folder})
endforeach()

# Triton's plugin, and the metadata by which Triton finds it.
set(python ${PROJECT_BINARY_DIR}/${folder}/python)
foreach(file __init__.py compiler.py device.py driver.py tensors.py torch_cuda.py)
  configure_file(triton/tilewright_triton/${file} ${python}/tilewright_triton/${file} COPYONLY)
endforeach()
file(CONFIGURE OUTPUT ${python}/tilewright_triton.dist-info/METADATA
     CONTENT "Metadata-Version: 2.1\nName: tilewright-triton\nVersion: @PROJECT_VERSION@\n")
file(CONFIGURE OUTPUT ${python}/tilewright_triton.dist-info/entry_points.txt
     CONTENT "[triton.backends]\ntilewright = tilewright_triton\n")
install(DIRECTORY ${python} DESTINATION ${folder} PATTERN __pycache__ EXCLUDE)
