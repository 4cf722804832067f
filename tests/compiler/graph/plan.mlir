// tw-plan-kernels: the target gives each kernel a plan, and may cut it into several kernels.
//
// RUN: tilewright-opt %s --tw-set-target='target=gfx942 plan=split=4' --tw-input --tw-form-kernels \
// RUN:   --tw-fuse-kernels --tw-fuse-attention --tw-plan-kernels | FileCheck %s

// One long sum would leave the chip idle, so one kernel sums its parts and another adds those up.
// CHECK-LABEL: @long_sum
// CHECK: %[[PARTS:.*]] = kernel.run "d0 < 64" {{.*}} path = "rows"
// CHECK:   kernel.reduce "arith.addf" over "r0 < 16384"
// CHECK:     kernel.load %{{.*}}["16384*d0 + r0"]
// CHECK: kernel.run "" ins(%[[PARTS]] :
// CHECK:   kernel.reduce "arith.addf" over "r0 < 64"
func.func @long_sum(%a: tensor<1048576xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%a : tensor<1048576xf32>) outs(%zero : tensor<f32>)
         dimensions = [0]
  return %sum : tensor<f32>
}

// Attention's keys are split in the same way. Each part leaves a maximum and a total for each
// query, and its weighted sums. The same combiner joins them.
// CHECK-LABEL: @split_keys
// CHECK: %[[PARTS:.*]]:3 = kernel.run "d0 < 4, d1 < 10, d2 < 16"
// CHECK-SAME: shaped ["4, 10", "4, 10", "4, 10, 16"] {{.*}} path = "attention"
// CHECK:   kernel.reduce "softmax" over "r0 < 128"
// CHECK:     kernel.load %{{.*}}["128*d0 + r0, r1"] of "512, 16"
// CHECK: kernel.run {{.*}} ins(%[[PARTS]]#0, %[[PARTS]]#1, %[[PARTS]]#2 :
// CHECK:   kernel.reduce "softmax" over "r0 < 4"
!q = tensor<10x16xf16>
!kv = tensor<512x16xf16>
func.func @split_keys(%q: !q, %k: !kv, %v: !kv) -> !q {
  %result = tw.attention %q, %k, %v : (!q, !kv, !kv) -> !q
  return %result : !q
}
