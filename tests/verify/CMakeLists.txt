tw_unit_test(verify_test tw_verify)
tw_use_mlir(verify_test)
target_compile_definitions(verify_test PRIVATE EMULATOR="$<TARGET_FILE:tw_emulator_hip>")
add_dependencies(verify_test tw_emulator_hip)
