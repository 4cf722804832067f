// Attention is one kernel whose core is a "softmax" reduction over the keys. `tw.attention` has it
// from tw-form-kernels on, and tw-fuse-attention raises the written-out forms to it.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   | FileCheck %s --check-prefix=FORM
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-fuse-kernels --tw-fuse-attention | FileCheck %s

// The reduction's results are the maximum, the total and the weighted sum. The first column also
// stores the log-sum-exp.
// FORM-LABEL: @grouped
// FORM-NEXT: kernel.run "d0 < 8, d1 < 20, d2 < 16"
// FORM:   %[[SOFTMAX:.*]]:3 = kernel.reduce "softmax" over "r0 < 50" precision(f16)
// FORM:     kernel.reduce "arith.addf" over "r1 < 16"
// FORM:       kernel.load %{{.*}}["(d0/4), r0, r1"] of "2, 50, 16"
// FORM:   %[[FIRST:.*]] = kernel.within "d2" below "1"
// FORM:   %[[LOG:.*]] = math.log %[[SOFTMAX]]#1
// FORM:   %[[LSE:.*]] = arith.addf %[[SOFTMAX]]#0, %[[LOG]]
// FORM:   kernel.store %[[LSE]] to %{{.*}}["d0, d1"] of "8, 20" if %[[FIRST]]
//
// The loops then become batch, queries and columns. Four heads share their keys, so their 80
// queries are tiled together.
// CHECK-LABEL: @grouped
// CHECK-NEXT: kernel.run "d0 < 2, d1 < 80, d2 < 16"
// CHECK:   kernel.load %{{.*}}["d0, r0, r1"] of "2, 50, 16"
!q = tensor<8x20x16xf16>
!kv = tensor<2x50x16xf16>
func.func @grouped(%q: !q, %k: !kv, %v: !kv) -> (!q, tensor<8x20xf32>) {
  %result, %lse = tw.attention %q, %k, %v : (!q, !kv, !kv) -> (!q, tensor<8x20xf32>)
  return %result, %lse : !q, tensor<8x20xf32>
}

// FORM-LABEL: @written_out
// FORM-NOT: "softmax"
// CHECK-LABEL: @written_out
// CHECK-NEXT: kernel.run "d1 < 32, d2 < 16"
// CHECK:   kernel.reduce "softmax" over "r0 < 32"
// CHECK:     kernel.reduce "arith.addf" over "r1 < 16"
// CHECK-NOT: kernel.run
!x = tensor<32x16xf32>
!scores = tensor<32x32xf32>
func.func @written_out(%q: !x, %k: tensor<16x32xf32>, %v: !x) -> !x {
  %zero1 = arith.constant dense<0.0> : !scores
  %s = linalg.matmul ins(%q, %k : !x, tensor<16x32xf32>) outs(%zero1 : !scores) -> !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%zero1 : !scores) -> !scores
  %zero2 = arith.constant dense<0.0> : !x
  %result = linalg.matmul ins(%p, %v : !scores, !x) outs(%zero2 : !x) -> !x
  return %result : !x
}

// The target has no plan for so few queries, so they are written out, and stay so.
// FORM-LABEL: @one_query
// FORM-NOT: "softmax"
// CHECK-LABEL: @one_query
// CHECK-NOT: "softmax"
// CHECK: kernel.reduce "arith.maxnumf" over "r0 < 32"
// CHECK-NOT: "softmax"
func.func @one_query(%q: tensor<1x16xf32>, %k: !x, %v: !x) -> tensor<1x16xf32> {
  %result = tw.attention %q, %k, %v : (tensor<1x16xf32>, !x, !x) -> tensor<1x16xf32>
  return %result : tensor<1x16xf32>
}

// An f32 result that goes straight to another kernel keeps its heads in the batch, although fusing
// the queries' producer has split their loop. Stored tuning files find the kernel by these sizes.
// FORM-LABEL: @bare
// CHECK-LABEL: @bare
// CHECK-NEXT: kernel.run "d0 < 8, d1 < 20, d2 < 16"
// CHECK:   kernel.reduce "softmax"
// CHECK:     arith.negf
// CHECK:     kernel.load %{{.*}}["(d0/4), r0, r1"] of "2, 50, 16"
func.func @bare(%x: tensor<8x20x16xf32>, %k: tensor<2x50x16xf32>, %w: tensor<8x16x16xf32>)
    -> tensor<8x20x16xf32> {
  %q = arith.negf %x : tensor<8x20x16xf32>
  %heads = tw.attention %q, %k, %k
      : (tensor<8x20x16xf32>, tensor<2x50x16xf32>, tensor<2x50x16xf32>) -> tensor<8x20x16xf32>
  %zero = arith.constant dense<0.0> : tensor<8x20x16xf32>
  %y = linalg.batch_matmul ins(%heads, %w : tensor<8x20x16xf32>, tensor<8x16x16xf32>)
                           outs(%zero : tensor<8x20x16xf32>) -> tensor<8x20x16xf32>
  return %y : tensor<8x20x16xf32>
}
