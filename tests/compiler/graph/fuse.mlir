// tw-fuse-kernels: a producer's expression takes the place of each load of its output.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-fuse-kernels | FileCheck %s

// The transposition becomes the indices of the matmul's load, and `tanh` its epilogue.
// CHECK-LABEL: @epilogue
// CHECK-NEXT: kernel.run "d0 < 16, d1 < 24"
// CHECK:   %[[MATMUL:.*]] = kernel.reduce "arith.addf" over "r0 < 32"
// CHECK:     kernel.load %{{.*}}["r0, d0"] of "32, 16"
// CHECK:        math.tanh %[[MATMUL]]
// CHECK-NOT: kernel.run
func.func @epilogue(%a: tensor<32x16xf32>, %b: tensor<32x24xf32>) -> tensor<16x24xf32> {
  %empty = tensor.empty() : tensor<16x32xf32>
  %t = linalg.transpose ins(%a : tensor<32x16xf32>) outs(%empty : tensor<16x32xf32>)
       permutation = [1, 0]
  %zero = arith.constant dense<0.0> : tensor<16x24xf32>
  %c = linalg.matmul ins(%t, %b : tensor<16x32xf32>, tensor<32x24xf32>)
                     outs(%zero : tensor<16x24xf32>) -> tensor<16x24xf32>
  %d = math.tanh %c : tensor<16x24xf32>
  return %d : tensor<16x24xf32>
}

// Reductions over the same rows share a kernel. Both users of the maximum get the one reduction.
// CHECK-LABEL: @softmax
// CHECK-NEXT: kernel.run "d0 < 64, d1 < 77"
// CHECK-NOT: kernel.run
// CHECK:   kernel.reduce "arith.maxnumf" over "r0 < 77"
// CHECK-NOT: kernel.{{run|reduce}}
// CHECK:   kernel.reduce "arith.addf" over "r0 < 77"
// CHECK-NOT: kernel.{{run|reduce}}
func.func @softmax(%a: tensor<64x77xf32>) -> tensor<64x77xf32> {
  %b = linalg.softmax dimension(1) ins(%a : tensor<64x77xf32>) outs(%a : tensor<64x77xf32>)
       -> tensor<64x77xf32>
  return %b : tensor<64x77xf32>
}

// A producer that is needed elsewhere too becomes a second output.
// CHECK-LABEL: @second_output
// CHECK-NEXT: %{{.*}}:2 = kernel.run
// CHECK:   %[[EXP:.*]] = math.exp
// CHECK:   %[[ROOT:.*]] = math.sqrt %[[EXP]]
// CHECK:   kernel.store %[[ROOT]]
// CHECK:   kernel.store %[[EXP]]
func.func @second_output(%a: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
  %b = math.exp %a : tensor<64xf32>
  %c = math.sqrt %b : tensor<64xf32>
  return %b, %c : tensor<64xf32>, tensor<64xf32>
}

// A kernel holds one matmul. An op between two goes after the first, where it runs once an element.
// CHECK-LABEL: @two_matmuls
// CHECK: kernel.run
// CHECK:   math.tanh
// CHECK: kernel.run
// CHECK-NOT: math.tanh
!square = tensor<16x16xf32>
func.func @two_matmuls(%a: !square, %b: !square) -> !square {
  %zero = arith.constant dense<0.0> : !square
  %c = linalg.matmul ins(%a, %b : !square, !square) outs(%zero : !square) -> !square
  %d = math.tanh %c : !square
  %e = linalg.matmul ins(%d, %b : !square, !square) outs(%zero : !square) -> !square
  return %e : !square
}
