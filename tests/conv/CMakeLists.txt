tw_unit_test(conv_test tw_conv)
tw_use_mlir(conv_test)
