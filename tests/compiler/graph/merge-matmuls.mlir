// tw-merge-matmuls: layers that apply different weights to the same input become one wider matmul.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-fuse-kernels --tw-merge-matmuls | FileCheck %s

!x = tensor<8x32xf32>
!w = tensor<32x16xf32>
!y = tensor<8x16xf32>
util.global private @gate = #flow.parameter.named<"gate"> : !w
util.global private @up = #flow.parameter.named<"up"> : !w

// One kernel stacks the weights, which tw-hoist-weights will have done at load.
// CHECK: %[[STACK:.*]] = kernel.run {{.*}} shaped ["2, 16, 32"]
//
// The matmul has the columns of both layers.
// CHECK: %[[BOTH:.*]] = kernel.run "d0 < 8, d1 < 32" ins(%arg0, %[[STACK]] :
//
// Each reader finds its own half.
// CHECK: kernel.run {{.*}} ins(%[[BOTH]] :
// CHECK:   kernel.load %{{.*}}["d0, 0, r0"] of "8, 2, 16"
// CHECK:   kernel.load %{{.*}}["d1, 1, r0"] of "8, 2, 16"
func.func @two_layers(%x: !x) -> tensor<8x8xf32> {
  %gate = util.global.load @gate : !w
  %up = util.global.load @up : !w
  %zero = arith.constant dense<0.0> : !y
  %a = linalg.matmul ins(%x, %gate : !x, !w) outs(%zero : !y) -> !y
  %b = linalg.matmul ins(%x, %up : !x, !w) outs(%zero : !y) -> !y
  %start = arith.constant dense<0.0> : tensor<8x8xf32>
  %c = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                                      affine_map<(m, n, k) -> (m, n)>]
       ins(%a, %b : !y, !y) outs(%start : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %c : tensor<8x8xf32>
}
