tw_unit_test(conv_test tw_conv tw_driver)
target_compile_options(conv_test PRIVATE -O0)
