// What tw-plan-kernels decides for a CPU with AVX2. compiler/cpu/Plans.h explains each field.
//
// RUN: tilewright-opt %s --tw-set-target='cpu=x86-64-v3 triple=x86_64-linux-gnu' --tw-input \
// RUN:   --tw-form-kernels --tw-fuse-kernels --tw-plan-kernels | FileCheck %s
// RUN: tilewright-opt %s --tw-set-target='cpu=x86-64-v3 triple=x86_64-linux-gnu plan=m0=4' --tw-input \
// RUN:   --tw-form-kernels --tw-fuse-kernels --tw-plan-kernels \
// RUN:   | FileCheck %s --check-prefix=FORCED

// Elementwise work goes in vectors of eight floats.
// CHECK-LABEL: @elementwise
// CHECK: kernel.run "d0 < 1000" {{.*}} lanes = "d0*8"}{{.*}} path = "vector"
func.func @elementwise(%a: tensor<1000xf32>, %b: tensor<1000xf32>) -> tensor<1000xf32> {
  %c = arith.addf %a, %b : tensor<1000xf32>
  return %c : tensor<1000xf32>
}

// A matmul gets a microkernel with a tile of 6 rows by 2 vectors. Each task packs its own block of
// the right operand. A forced choice narrows the candidates, and the planner decides the rest.
// CHECK-LABEL: @matmul
// CHECK: kernel.run {{.*}} m0 = 6 {{.*}} n0 = 16 {{.*}} pack_lhs = "none", pack_rhs = "task"
// CHECK-SAME: instruction = "tw_mmt4d_avx2_f32_6x2v"
// FORCED-LABEL: @matmul
// FORCED: kernel.run {{.*}} m0 = 4 {{.*}} path = "mmt4d"
func.func @matmul(%a: tensor<96x256xf32>, %b: tensor<256x64xf32>) -> tensor<96x64xf32> {
  %zero = arith.constant dense<0.0> : tensor<96x64xf32>
  %c = linalg.matmul ins(%a, %b : tensor<96x256xf32>, tensor<256x64xf32>)
                     outs(%zero : tensor<96x64xf32>) -> tensor<96x64xf32>
  return %c : tensor<96x64xf32>
}

// Weights are packed by a kernel of their own, which tw-hoist-weights later moves to load time.
// CHECK-LABEL: @matmul_by_weights
// CHECK: %[[PACKED:.*]] = kernel.run {{.*}} role = "pack_rhs"
// CHECK: kernel.run {{.*}} ins({{.*}}%[[PACKED]]{{.*}} pack_rhs = "kernel"
util.global private @weights = #flow.parameter.named<"w"> : tensor<256x64xf32>
func.func @matmul_by_weights(%a: tensor<96x256xf32>) -> tensor<96x64xf32> {
  %b = util.global.load @weights : tensor<256x64xf32>
  %zero = arith.constant dense<0.0> : tensor<96x64xf32>
  %c = linalg.matmul ins(%a, %b : tensor<96x256xf32>, tensor<256x64xf32>)
                     outs(%zero : tensor<96x64xf32>) -> tensor<96x64xf32>
  return %c : tensor<96x64xf32>
}

// One row does not repay packing. Its dot products read the matrix where it lies.
// CHECK-LABEL: @one_row
// CHECK: kernel.run {{.*}} path = "dots"
func.func @one_row(%x: tensor<512xf32>, %w: tensor<256x512xf32>) -> tensor<256xf32> {
  %zero = arith.constant dense<0.0> : tensor<256xf32>
  %y = linalg.matvec ins(%w, %x : tensor<256x512xf32>, tensor<512xf32>)
                     outs(%zero : tensor<256xf32>) -> tensor<256xf32>
  return %y : tensor<256xf32>
}

// One long sum would keep one core busy, so it becomes 32 partial sums and a sum of those.
// CHECK-LABEL: @long_sum
// CHECK: %[[PARTS:.*]] = kernel.run {{.*}} shaped ["32"] {{.*}} reduce = "along"
// CHECK: kernel.run {{.*}} ins(%[[PARTS]]
func.func @long_sum(%x: tensor<1048576xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<1048576xf32>) outs(%zero : tensor<f32>)
         dimensions = [0]
  return %sum : tensor<f32>
}
