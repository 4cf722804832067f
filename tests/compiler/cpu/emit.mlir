// What tw-emit-kernels writes for a CPU. A kernel is a function of its arguments, a range of tasks
// and the thread's scratch memory, and the host launches it on a grid of tasks.
//
// RUN: tilewright-opt %s --tw-set-target='cpu=x86-64-v3 triple=x86_64-linux-gnu' --tw-input \
// RUN:   --tw-form-kernels --tw-fuse-kernels --tw-plan-kernels --tw-emit-kernels | FileCheck %s

// CHECK-LABEL: func.func @elementwise
// CHECK: host.launch @k0_vector grid(
func.func @elementwise(%a: tensor<1000xf32>, %b: tensor<1000xf32>) -> tensor<1000xf32> {
  %c = arith.addf %a, %b : tensor<1000xf32>
  return %c : tensor<1000xf32>
}

// CHECK-LABEL: func.func @matmul
// CHECK: host.launch @k1_mmt4d grid(
func.func @matmul(%a: tensor<96x256xf32>, %b: tensor<256x64xf32>) -> tensor<96x64xf32> {
  %zero = arith.constant dense<0.0> : tensor<96x64xf32>
  %c = linalg.matmul ins(%a, %b : tensor<96x256xf32>, tensor<256x64xf32>)
                     outs(%zero : tensor<96x64xf32>) -> tensor<96x64xf32>
  return %c : tensor<96x64xf32>
}

// A loop over the tasks' chunks, and in it one over the vectors of a chunk.
// CHECK-LABEL: llvm.func @k0_vector(%{{.*}}: !llvm.ptr, %{{.*}}: i64, %{{.*}}: i64, %{{.*}}: !llvm.ptr)
// CHECK: scf.for
// CHECK: scf.for
// CHECK: %[[A:.*]] = llvm.load {{.*}} -> vector<8xf32>
// CHECK: %[[B:.*]] = llvm.load {{.*}} -> vector<8xf32>
// CHECK: %[[C:.*]] = arith.addf %[[A]], %[[B]]
// CHECK: llvm.store %[[C]]

// The matmul packs a block of the right operand, calls the microkernel for each tile, and stores
// the tile's twelve vectors. The microkernel is linked in as bitcode and inlined later.
// CHECK-LABEL: llvm.func @k1_mmt4d(
// CHECK: llvm.store {{.*}} : vector<{{[0-9]+}}xf32>
// CHECK: llvm.call @tw_mmt4d_avx2_f32_6x2v(
// CHECK-COUNT-12: llvm.store {{.*}} : vector<8xf32>
