find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_library(TILEWRIGHT_ZLIB libz.a REQUIRED)

tw_library(tw_runtime tw_format Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tw_runtime PRIVATE nlohmann_json::nlohmann_json)
# Only programs read .npz files, and the archive's code cannot go into a shared library.
target_link_libraries(tw_runtime
                      INTERFACE $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${TILEWRIGHT_ZLIB}>)
# Random values must be the same on machines with and without fused multiply-add.
target_compile_options(tw_runtime PRIVATE -ffp-contract=off)

add_subdirectory(c)
