find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(cli)
add_subdirectory(opt)
add_subdirectory(runtime)
add_subdirectory(tilewright)

foreach(program tilewright tilewright-runtime)
  install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME ${program})
endforeach()
