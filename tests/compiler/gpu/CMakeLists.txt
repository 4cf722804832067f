tw_unit_test(gpu_test tw_amd tw_nvidia)
