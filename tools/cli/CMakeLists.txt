tw_library(tw_cli tw_runtime)
target_link_libraries(tw_cli PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tw_cli PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
# These run once a process, and optimising their templates would double their compile time.
set_source_files_properties(commands/TuningFiles.cpp flags/FlagParser.cpp report/Json.cpp
                            report/Prediction.cpp PROPERTIES COMPILE_OPTIONS -O0)
