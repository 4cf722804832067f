// TOSA programs, with the results they must give.

func.func @linear_layer() {
  %a = util.unfoldable_constant dense<[[[1.0, 2.0], [3.0, 4.0]]]> : tensor<1x2x2xf32>
  %w = "tosa.const"() <{values = dense<[[[1.0, -1.0], [2.0, -2.0]]]> : tensor<1x2x2xf32>}> : () -> tensor<1x2x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %bias = "tosa.const"() <{values = dense<[[[0.5, 6.0]]]> : tensor<1x1x2xf32>}> : () -> tensor<1x1x2xf32>
  %m = tosa.matmul %a, %w, %zero, %zero : (tensor<1x2x2xf32>, tensor<1x2x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2xf32>
  %s = tosa.add %m, %bias : (tensor<1x2x2xf32>, tensor<1x1x2xf32>) -> tensor<*xf32>
  %c = tosa.clamp %s {min_val = 0.0 : f32, max_val = 10.0 : f32} : (tensor<*xf32>) -> tensor<1x2x2xf32>
  %shape = tosa.const_shape {values = dense<4> : tensor<1xindex>} : () -> !tosa.shape<1>
  %r = tosa.reshape %c, %shape : (tensor<1x2x2xf32>, !tosa.shape<1>) -> tensor<4xf32>
  check.expect_eq_const(%r, dense<[5.5, 1.0, 10.0, 0.0]> : tensor<4xf32>) : tensor<4xf32>
  %best = tosa.argmax %r {axis = 0 : i32} : (tensor<4xf32>) -> tensor<i32>
  check.expect_eq_const(%best, dense<2> : tensor<i32>) : tensor<i32>
  return
}

func.func @convolutions() {
  %x = util.unfoldable_constant dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>
  %w = "tosa.const"() <{values = dense<1.0> : tensor<1x2x2x1xf32>}> : () -> tensor<1x2x2x1xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %y = tosa.conv2d %x, %w, %zero, %zero, %zero {acc_type = f32, pad = array<i64: 0, 1, 0, 1>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>} : (tensor<1x2x2x1xf32>, tensor<1x2x2x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2x1xf32>
  check.expect_eq_const(%y, dense<[[[[10.0], [6.0]], [[7.0], [4.0]]]]> : tensor<1x2x2x1xf32>) : tensor<1x2x2x1xf32>
  %t = tosa.transpose_conv2d %x, %w, %zero, %zero, %zero {acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} : (tensor<1x2x2x1xf32>, tensor<1x2x2x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x1xf32>
  %p = tosa.avg_pool2d %t, %zero, %zero {acc_type = f32, kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} : (tensor<1x4x4x1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2x1xf32>
  check.expect_eq(%p, %x) : tensor<1x2x2x1xf32>
  return
}

func.func @quantised() {
  %x = util.unfoldable_constant dense<[100, -1000, 7]> : tensor<3xi32>
  %multiplier = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<31> : tensor<1xi8>}> : () -> tensor<1xi8>
  %in = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %out = "tosa.const"() <{values = dense<1> : tensor<1xi8>}> : () -> tensor<1xi8>
  %r = tosa.rescale %x, %multiplier, %shift, %in, %out {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<3xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<3xi8>
  check.expect_eq_const(%r, dense<[51, -128, 5]> : tensor<3xi8>) : tensor<3xi8>
  %u = util.unfoldable_constant dense<[200, 3]> : tensor<2xui8>
  %f = tosa.cast %u : (tensor<2xui8>) -> tensor<2xf32>
  check.expect_eq_const(%f, dense<[200.0, 3.0]> : tensor<2xf32>) : tensor<2xf32>
  return
}

func.func @dynamic_broadcast_and_layout() {
  %a = flow.tensor.dynamic_constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32> -> tensor<?x2xi32>
  %b = flow.tensor.dynamic_constant dense<[[10, 20]]> : tensor<1x2xi32> -> tensor<?x2xi32>
  %s = tosa.add %a, %b : (tensor<?x2xi32>, tensor<?x2xi32>) -> tensor<?x2xi32>
  %fixed = tensor.cast %s : tensor<?x2xi32> to tensor<2x2xi32>
  %t = tosa.transpose %fixed {perms = array<i32: 1, 0>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
  %c = tosa.concat %fixed, %t {axis = 0 : i32} : (tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<4x2xi32>
  %r = tosa.reduce_sum %c {axis = 1 : i32} : (tensor<4x2xi32>) -> tensor<4x1xi32>
  check.expect_eq_const(%r, dense<[[33], [37], [24], [46]]> : tensor<4x1xi32>) : tensor<4x1xi32>
  return
}

func.func @loop() {
  %start = util.unfoldable_constant dense<1> : tensor<i32>
  %limit = "tosa.const"() <{values = dense<20> : tensor<i32>}> : () -> tensor<i32>
  %r = tosa.while_loop (%x = %start) : (tensor<i32>) -> tensor<i32> {
    %more = tosa.greater %limit, %x : (tensor<i32>, tensor<i32>) -> tensor<i1>
    tosa.yield %more : tensor<i1>
  } do {
  ^bb0(%x: tensor<i32>):
    %twice = tosa.add %x, %x : (tensor<i32>, tensor<i32>) -> tensor<i32>
    tosa.yield %twice : tensor<i32>
  }
  check.expect_eq_const(%r, dense<32> : tensor<i32>) : tensor<i32>
  return
}
