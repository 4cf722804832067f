// tw-hoist-weights: a kernel that reads only weights moves to the initializer, which runs at load.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-fuse-kernels --tw-hoist-weights | FileCheck %s

util.global private @variance = #flow.parameter.named<"variance"> : tensor<64xf32>

// CHECK-LABEL: @normalize
// CHECK: %[[SCALE:.*]] = host.load_global 0
// CHECK: kernel.run {{.*}} ins(%arg0, %[[SCALE]] :
// CHECK-NOT: math.rsqrt
//
// CHECK-LABEL: @tw.initializer
// CHECK: %[[VARIANCE:.*]] = host.constant(#tw.parameter<"", "variance">)
// CHECK: %[[KEPT:.*]] = kernel.run {{.*}} ins(%[[VARIANCE]] :
// CHECK:   math.rsqrt
// CHECK: host.store_global 0(%[[KEPT]] :
func.func @normalize(%x: tensor<64xf32>) -> tensor<64xf32> {
  %variance = util.global.load @variance : tensor<64xf32>
  %scale = math.rsqrt %variance : tensor<64xf32>
  %y = arith.mulf %x, %scale : tensor<64xf32>
  return %y : tensor<64xf32>
}
