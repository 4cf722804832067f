tw_unit_test(input_test tw_input)
tw_use_mlir(input_test)
