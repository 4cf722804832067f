tw_unit_test(tw_math_test tw_math)
target_sources(tw_math_test PRIVATE Expanded.cpp)
tw_use_mlir(tw_math_test)
set_source_files_properties(AccuracyTest.cpp PROPERTIES COMPILE_DEFINITIONS
  TILEWRIGHT_NUMERICS_PAGE="${PROJECT_SOURCE_DIR}/docs/reference/numerics.md")
