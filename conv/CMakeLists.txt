find_package(Eigen3 3.4 REQUIRED NO_MODULE)

tw_library(tw_conv tw_runtime tw_verify)
target_link_libraries(tw_conv PRIVATE Eigen3::Eigen)
target_compile_definitions(tw_conv PRIVATE EIGEN_MPL2_ONLY)
# These only handle text, and optimising them would double this folder's compile time.
set_source_files_properties(CommandFile.cpp Driver.cpp Flags.cpp Linalg.cpp Output.cpp Source.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)
