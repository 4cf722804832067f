tw_unit_test(kernel_test tw_kernel)
