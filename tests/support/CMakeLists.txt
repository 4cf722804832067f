tw_unit_test(support-tests tw_support)
