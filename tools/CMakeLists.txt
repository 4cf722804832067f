find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(cli)
add_subdirectory(opt)
add_subdirectory(runtime)
add_subdirectory(tilewright)
