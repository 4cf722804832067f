cmake_minimum_required(VERSION 3.16)
project(CallModule LANGUAGES C)

find_package(Tilewright 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_executable(call_module call_module.c)
target_link_libraries(call_module PRIVATE Tilewright::runtime Threads::Threads)
