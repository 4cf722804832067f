find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

tw_library(tw_runtime tw_format Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tw_runtime PRIVATE nlohmann_json::nlohmann_json)
# Random values must be the same on machines with and without fused multiply-add.
target_compile_options(tw_runtime PRIVATE -ffp-contract=off)

add_subdirectory(c)
