find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

tw_library(tw_runtime tw_format Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tw_runtime PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)
# Random values must be the same on machines with and without fused multiply-add.
target_compile_options(tw_runtime PRIVATE -ffp-contract=off)
target_compile_definitions(tw_runtime PRIVATE EIGEN_MPL2_ONLY)

add_subdirectory(c)
