// What tw-plan-kernels decides for a GPU. Each kind of plan is a struct that explains its fields:
// ElementwisePlan, RowsPlan, MatmulPlan and AttentionPlan, and on Hopper WgmmaPlan.
//
// DEFINE: %{plan} = --tw-input --tw-form-kernels --tw-fuse-kernels --tw-plan-kernels
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 %{plan} | FileCheck %s
// RUN: tilewright-opt %s --tw-set-target='target=gfx942 plan=mma_m=32,stages=2' %{plan} \
// RUN:   | FileCheck %s --check-prefix=FORCED
// RUN: tilewright-opt %s --tw-set-target=target=sm_90 %{plan} | FileCheck %s --check-prefix=HOPPER

// Each thread takes 16 bytes.
// CHECK-LABEL: @elementwise
// CHECK: kernel.run {{.*}}lanes = "d0*8"{{.*}} path = "vector"
func.func @elementwise(%a: tensor<4096xf16>, %b: tensor<4096xf16>) -> tensor<4096xf16> {
  %c = arith.addf %a, %b : tensor<4096xf16>
  return %c : tensor<4096xf16>
}

// A team of threads shares each row, and keeps it in registers.
// CHECK-LABEL: @softmax
// CHECK: kernel.run {{.*}}team = 128 {{.*}} width = 4 {{.*}} path = "rows"
func.func @softmax(%x: tensor<4096x1024xf32>) -> tensor<4096x1024xf32> {
  %empty = tensor.empty() : tensor<4096x1024xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<4096x1024xf32>)
                      outs(%empty : tensor<4096x1024xf32>) -> tensor<4096x1024xf32>
  return %y : tensor<4096x1024xf32>
}

// A matmul gets an instruction, a tile and a schedule. On gfx942 the next step waits in
// registers, and all other work is dealt out between the matrix instructions.
// CHECK-LABEL: @matmul
// CHECK: kernel.run {{.*}}mma_m = 16
// CHECK-SAME: schedule.loop = "read_late:0 {{.*}}deposit_lhs:1 fetch_lhs:2 {{.*}}interleave:{{[0-9]+}}"
// CHECK-SAME: instruction = "v_mfma_f32_16x16x16_f16"
//
// Forced choices narrow the candidates, and the planner decides the rest.
// FORCED-LABEL: @matmul
// FORCED: schedule.loop = "await:0 barrier fetch:1 keep_order multiply:0 keep_order deposit:1"
// FORCED-SAME: instruction = "v_mfma_f32_32x32x8_f16"
//
// A `wgmma` plan holds another, for the versions of the kernel that TMA cannot feed.
// HOPPER-LABEL: @matmul
// HOPPER: fallback.instruction = "mma.sync.aligned.m16n8k16{{.*}}fallback.kind = "matmul"
// HOPPER-SAME: instruction = "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16", kind = "wgmma"
!a = tensor<1024x512xf16>
!b = tensor<512x2048xf16>
!c = tensor<1024x2048xf32>
func.func @matmul(%a: !a, %b: !b, %c: !c) -> !c {
  %r = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
  return %r : !c
}

// A few tiles would leave the chip idle, so K is split, and a second kernel adds up the parts.
// CHECK-LABEL: @small_result
// CHECK: %[[PARTS:.*]] = kernel.run {{.*}} path = "matrix"{{.*}} split = {{[0-9]+}}
// CHECK: kernel.run {{.*}} ins({{.*}}%[[PARTS]]
!wide = tensor<64x16384xf16>
!tall = tensor<16384x64xf16>
!small = tensor<64x64xf32>
func.func @small_result(%a: !wide, %b: !tall, %c: !small) -> !small {
  %r = linalg.matmul ins(%a, %b : !wide, !tall) outs(%c : !small) -> !small
  return %r : !small
}

// A K of unknown length may turn out too long for one accumulator. The plan holds one that then
// takes its place, and sums in blocks.
// CHECK-LABEL: @unknown_k
// CHECK: kernel.run {{.*}}long.limit = 512 {{.*}} long.plan.choices.sum_block = 256
!rows = tensor<2048x?xf32>
!columns = tensor<?x2048xf32>
!square = tensor<2048x2048xf32>
func.func @unknown_k(%a: !rows, %b: !columns, %c: !square) -> !square {
  %r = linalg.matmul ins(%a, %b : !rows, !columns) outs(%c : !square) -> !square
  return %r : !square
}
