find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(cli)
add_subdirectory(opt)
add_subdirectory(runtime)
add_subdirectory(tilewright)

# pip puts a wheel's data folder at the environment's root, where its commands are too.
set(completions "${SKBUILD_DATA_DIR}")
cmake_path(APPEND completions share/bash-completion/completions)
foreach(program tilewright tilewright-opt tilewright-runtime)
  install(FILES completion.bash DESTINATION ${completions} RENAME ${program})
endforeach()
