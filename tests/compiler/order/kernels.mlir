// Sorts and scans as kernels: what fuses with them, and how a target takes long rows apart.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-fuse-kernels > %t
// RUN: FileCheck %s < %t
// RUN: tilewright-opt %t --tw-plan-kernels | FileCheck %s --check-prefix=PLAN

// The casts on either side become part of the scan's kernel.
// CHECK-LABEL: @running_sum
// CHECK: kernel.run "d0 < 8, d1 < 77"
// CHECK: kernel.scan over "r0 < 77" to "d1"
// CHECK: kernel.load {{.*}}["d0, r0"]
// CHECK: arith.extf
// CHECK: kernel.yield
// CHECK: arith.truncf
// CHECK-NOT: kernel.run
// PLAN-LABEL: @running_sum
// PLAN: kernel.run {{.*}} threads_per_row = 32 {{.*}} width = 4 {{.*}} path = "scan"
func.func @running_sum(%x: tensor<8x77xf32>) -> tensor<8x77xf32> {
  %zero = arith.constant 0.0 : f64
  %wide = arith.extf %x : tensor<8x77xf32> to tensor<8x77xf64>
  %sums = tw.scan(%wide : tensor<8x77xf64>) along 1 identity(%zero : f64) -> tensor<8x77xf64> {
  ^bb0(%earlier: f64, %later: f64):
    %sum = arith.addf %earlier, %later : f64
    tw.yield %sum : f64
  }
  %narrow = arith.truncf %sums : tensor<8x77xf64> to tensor<8x77xf32>
  return %narrow : tensor<8x77xf32>
}

// A top-k is a sort with fewer positions than keys. Its keys are integers, and go upwards.
// CHECK-LABEL: @top_k
// CHECK: kernel.run "d0 < 8, d1 < 50"
// CHECK: %[[PLACE:.*]] = kernel.sort over "r0 < 128256" at "d1"
// CHECK: arith.xori
// CHECK: kernel.load {{.*}} with(%[[PLACE]])
//
// So long a row is first cut into groups, and only the best 50 of those are sorted.
// PLAN-LABEL: @top_k
// PLAN: kernel.reduce "arith.minsi" over "r0 < 64"
// PLAN: kernel.sort over "r0 < 2004"
// PLAN: kernel.sort over "r0 < 50"
// PLAN: kernel.sort over "r0 < 3200"
// PLAN-NOT: kernel.run
func.func @top_k(%x: tensor<8x128256xi32>) -> tensor<8x50xi32> {
  %k = arith.constant 50 : index
  %top:2 = tw.topk %k of %x along 1 : tensor<8x128256xi32> -> tensor<8x50xi32>, tensor<8x50xi64>
  return %top#0 : tensor<8x50xi32>
}

// A consumer that does not use each result once stays a kernel of its own.
// CHECK-LABEL: @median
// CHECK: kernel.sort over "r0 < 9" at "d1"
// CHECK: kernel.run "d0 < 8"
// PLAN-LABEL: @median
func.func @median(%x: tensor<8x9xi32>) -> tensor<8xi32> {
  %sorted:2 = tw.sort %x along 1 : tensor<8x9xi32> -> tensor<8x9xi32>, tensor<8x9xi64>
  %middle = tensor.extract_slice %sorted#0[0, 4] [8, 1] [1, 1] : tensor<8x9xi32> to tensor<8xi32>
  return %middle : tensor<8xi32>
}
