tw_unit_test(verify_test tw_verify)
tw_use_mlir(verify_test)
