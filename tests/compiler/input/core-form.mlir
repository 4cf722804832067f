// RUN: tilewright-opt %s --tw-import --tw-lower-tosa --tw-structure-control-flow --tw-inline \
// RUN:   --tw-generalize --tw-legalize-types --tw-check-core-form | FileCheck %s

// CHECK: tw.global @weight : tensor<4xf16> = #tw.parameter<"model", "w">
// CHECK-NEXT: tw.global @unscoped : tensor<4xf16> = #tw.parameter<"", "u">
// CHECK-NOT: @unused
util.global private @weight {noinline} = #stream.parameter.named<"model"::"w"> : tensor<4xf16>
util.global private @unscoped = #flow.parameter.named<"u"> : tensor<4xf16>
util.global private @unused = #flow.parameter.named<"model"::"n"> : tensor<4xf16>

// CHECK-LABEL: @parameters
// CHECK: tw.global_load @weight
func.func @parameters() -> (tensor<4xf16>, tensor<4xf16>) {
  %w = util.global.load @weight : tensor<4xf16>
  %u = util.global.load @unscoped : tensor<4xf16>
  return %w, %u : tensor<4xf16>, tensor<4xf16>
}

// A cast to a static size is a check at run time, so a round trip must survive.
// CHECK-LABEL: @casts_stay
// CHECK-NEXT: tensor.cast %{{.*}} : tensor<?xf32> to tensor<4xf32>
// CHECK-NEXT: tensor.cast
// CHECK-NOT: arith.mulf
func.func @casts_stay(%a: tensor<?xf32>) -> tensor<?xf32> {
  %s = tensor.cast %a : tensor<?xf32> to tensor<4xf32>
  %d = tensor.cast %s : tensor<4xf32> to tensor<?xf32>
  %dead = arith.mulf %d, %d : tensor<?xf32>
  return %d : tensor<?xf32>
}

// CHECK-LABEL: @unsigned
// CHECK-SAME: (%[[A:.*]]: tensor<2xi8> {tw.unsigned}) -> (tensor<2xi8>, tensor<2xi8> {tw.unsigned})
// CHECK-NEXT: return %[[A]], %[[A]]
func.func @unsigned(%a: tensor<2xui8>) -> (tensor<2xsi8>, tensor<2xui8>) {
  %s = builtin.unrealized_conversion_cast %a : tensor<2xui8> to tensor<2xsi8>
  return %s, %a : tensor<2xsi8>, tensor<2xui8>
}

// CHECK-LABEL: @dynamic_constant
// CHECK: %[[CAST:.*]] = tensor.cast %{{.*}} : tensor<2xi32> to tensor<?xi32>
// CHECK-NEXT: tw.barrier %[[CAST]]
// CHECK: cf.assert
func.func @dynamic_constant(%n: index) -> tensor<?xi32> {
  %c = flow.tensor.dynamic_constant dense<1> : tensor<2xi32> -> tensor<?xi32>
  %t = flow.tensor.tie_shape %c : tensor<?xi32>{%n}
  return %t : tensor<?xi32>
}

// CHECK-LABEL: @softmax
// CHECK: arith.maxnumf {{.*}} : f32
// CHECK: arith.subf
// CHECK-NEXT: math.exp {{.*}} : f32
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.divf
// CHECK-NEXT: arith.truncf {{.*}} : f32 to bf16
func.func @softmax(%a: tensor<?x8xbf16>) -> tensor<?x8xbf16> {
  %r = linalg.softmax dimension(1) ins(%a : tensor<?x8xbf16>) outs(%a : tensor<?x8xbf16>) -> tensor<?x8xbf16>
  return %r : tensor<?x8xbf16>
}

// CHECK-LABEL: @tolerances
// CHECK: tw.check "almost_equal" {{.*}} {atol = 1.000000e-04 : f64}
// CHECK: tw.check "almost_equal" {{.*}} {atol = 5.000000e-01 : f64, rtol = 2.500000e-01 : f64}
func.func @tolerances(%a: tensor<2xf32>) {
  check.expect_almost_eq(%a, %a) : tensor<2xf32>
  check.expect_almost_eq(%a, %a, atol 0.5, rtol 0.25) : tensor<2xf32>
  return
}
