// Ops as earlier releases of MLIR wrote them, with the results they must give.

func.func @transposed_matmuls() {
  %a = util.unfoldable_constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %c2 = arith.constant dense<0> : tensor<2x2xi32>
  %c3 = arith.constant dense<0> : tensor<3x3xi32>
  %rows = linalg.matmul_transpose_b ins(%a, %a : tensor<2x3xi32>, tensor<2x3xi32>) outs(%c2 : tensor<2x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const(%rows, dense<[[14, 32], [32, 77]]> : tensor<2x2xi32>) : tensor<2x2xi32>
  %columns = linalg.matmul_transpose_a ins(%a, %a : tensor<2x3xi32>, tensor<2x3xi32>) outs(%c3 : tensor<3x3xi32>) -> tensor<3x3xi32>
  check.expect_eq_const(%columns, dense<[[17, 22, 27], [22, 29, 36], [27, 36, 45]]> : tensor<3x3xi32>) : tensor<3x3xi32>
  return
}

func.func @transposed_batch_matmuls() {
  %a = util.unfoldable_constant dense<[[[1, 2], [3, 4]]]> : tensor<1x2x2xi8>
  %b = util.unfoldable_constant dense<[[[5, 6], [7, -8]]]> : tensor<1x2x2xi8>
  %c = arith.constant dense<0> : tensor<1x2x2xi32>
  %x = linalg.batch_matmul_transpose_a ins(%a, %b : tensor<1x2x2xi8>, tensor<1x2x2xi8>) outs(%c : tensor<1x2x2xi32>) -> tensor<1x2x2xi32>
  check.expect_eq_const(%x, dense<[[[26, -18], [38, -20]]]> : tensor<1x2x2xi32>) : tensor<1x2x2xi32>
  %y = linalg.batch_matmul_transpose_b ins(%a, %b : tensor<1x2x2xi8>, tensor<1x2x2xi8>) outs(%c : tensor<1x2x2xi32>) -> tensor<1x2x2xi32>
  check.expect_eq_const(%y, dense<[[[17, -9], [39, -11]]]> : tensor<1x2x2xi32>) : tensor<1x2x2xi32>
  return
}

func.func @generic_syntax() {
  %a = util.unfoldable_constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %c = arith.constant dense<0> : tensor<2x2xi32>
  %x = "linalg.matmul_transpose_b"(%a, %a, %c) <{operandSegmentSizes = array<i32: 2, 1>}> ({
  ^bb0(%l: i32, %r: i32, %s: i32):
    %p = "arith.muli"(%l, %r) : (i32, i32) -> i32
    %t = "arith.addi"(%s, %p) : (i32, i32) -> i32
    "linalg.yield"(%t) : (i32) -> ()
  }) : (tensor<2x2xi32>, tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<2x2xi32>
  %y = "tensor.expand_shape"(%x) <{reassociation = [[0, 1], [2]]}> : (tensor<2x2xi32>) -> tensor<1x2x2xi32>
  check.expect_eq_const(%y, dense<[[[5, 11], [11, 25]]]> : tensor<1x2x2xi32>) : tensor<1x2x2xi32>
  return
}

func.func @pack_and_unpack() {
  %a = util.unfoldable_constant dense<[1, 2, 3]> : tensor<3xi32>
  %pad = arith.constant 9 : i32
  %tiles = tensor.empty() : tensor<2x2xi32>
  %p = tensor.pack %a padding_value(%pad : i32) inner_dims_pos = [0] inner_tiles = [2] into %tiles : tensor<3xi32> -> tensor<2x2xi32>
  check.expect_eq_const(%p, dense<[[1, 2], [3, 9]]> : tensor<2x2xi32>) : tensor<2x2xi32>
  %plain = tensor.empty() : tensor<3xi32>
  %u = tensor.unpack %p inner_dims_pos = [0] inner_tiles = [2] into %plain : tensor<2x2xi32> -> tensor<3xi32>
  check.expect_eq(%u, %a) : tensor<3xi32>
  return
}

func.func @expand_a_dynamic_dimension() {
  %a = flow.tensor.dynamic_constant dense<[1, 2, 3, 4, 5, 6]> : tensor<6xi32> -> tensor<?xi32>
  %e = tensor.expand_shape %a [[0, 1]] : tensor<?xi32> into tensor<?x2xi32>
  %s = tensor.cast %e : tensor<?x2xi32> to tensor<3x2xi32>
  check.expect_eq_const(%s, dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>) : tensor<3x2xi32>
  return
}

func.func @fill_from_a_narrower_scalar() {
  %half = arith.constant 1.5 : f16
  %e = tensor.empty() : tensor<2xf32>
  %f = linalg.fill ins(%half : f16) outs(%e : tensor<2xf32>) -> tensor<2xf32>
  check.expect_eq_const(%f, dense<1.5> : tensor<2xf32>) : tensor<2xf32>
  return
}

func.func @elementwise() {
  %a = util.unfoldable_constant dense<[-2, 4]> : tensor<2xi8>
  %half = arith.constant 0.5 : f32
  %e = tensor.empty() : tensor<2xf32>
  %m = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>} ins(%a, %half : tensor<2xi8>, f32) outs(%e : tensor<2xf32>) -> tensor<2xf32>
  %n = linalg.elemwise_unary {fun = #linalg.unary_fn<negf>} ins(%m : tensor<2xf32>) outs(%e : tensor<2xf32>) -> tensor<2xf32>
  %high = arith.maxf %m, %n : tensor<2xf32>
  %low = arith.minf %m, %n : tensor<2xf32>
  check.expect_eq_const(%high, dense<[1.0, 2.0]> : tensor<2xf32>) : tensor<2xf32>
  check.expect_eq_const(%low, dense<[-1.0, -2.0]> : tensor<2xf32>) : tensor<2xf32>
  return
}
