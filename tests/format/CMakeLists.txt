tw_unit_test(format-tests tw_format)
