// tw-form-kernels: each tensor op becomes a kernel, and everything else a host program.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels | FileCheck %s

// Parallel loops are d0, d1 and so on, and those of reductions r0, r1. A buffer is a flat array,
// and each access says under which shape it sees it.
// CHECK-LABEL: @row_sums
// CHECK: kernel.run "d0 < 4"
// CHECK:   %[[START:.*]] = kernel.load %{{.*}}["d0"] of "4"
// CHECK:   %[[SUM:.*]] = kernel.reduce "arith.addf" over "r0 < 8"
// CHECK:     kernel.load %{{.*}}["d0, r0"] of "4, 8"
// CHECK:   %[[BOTH:.*]] = arith.addf %[[START]], %[[SUM]]
// CHECK:   kernel.store %[[BOTH]] to %{{.*}}["d0"] of "4"
func.func @row_sums(%a: tensor<4x8xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %sums = linalg.reduce { arith.addf } ins(%a : tensor<4x8xf32>) outs(%start : tensor<4xf32>)
          dimensions = [1]
  return %sums : tensor<4xf32>
}

// So a reshape needs no kernel.
// CHECK-LABEL: @reshape
// CHECK-NEXT: kernel.run "d0 < 32" ins(%arg0 :
// CHECK:   kernel.load %{{.*}}["d0"] of "32"
// CHECK-NOT: kernel.run
func.func @reshape(%a: tensor<4x8xf32>) -> tensor<32xf32> {
  %flat = tensor.collapse_shape %a [[0, 1]] : tensor<4x8xf32> into tensor<32xf32>
  %b = arith.negf %flat : tensor<32xf32>
  return %b : tensor<32xf32>
}

// Padding is a guard on a load, which gives zero where that is false.
// CHECK-LABEL: @pad
// CHECK: %[[INSIDE:.*]] = kernel.within "d0 - 1" below "5"
// CHECK: kernel.load %{{.*}}["d0 - 1"] of "5" if %[[INSIDE]]
func.func @pad(%a: tensor<5xf32>) -> tensor<8xf32> {
  %zero = arith.constant 0.0 : f32
  %b = tensor.pad %a low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<5xf32> to tensor<8xf32>
  return %b : tensor<8xf32>
}

// Dynamic sizes are host integers. Once the host has checked that two agree, they are one symbol.
// CHECK-LABEL: @dynamic
// CHECK-SAME: tensor<*xf32>, %[[A:[^:]*]]: i64, %{{.*}}, %[[B:[^:]*]]: i64)
// CHECK: %[[SAME:.*]] = arith.cmpi eq, %[[B]], %[[A]]
// CHECK: host.require %[[SAME]] "sizes disagree
// CHECK: kernel.run "d0 < s0" {{.*}} symbols(%[[A]])
func.func @dynamic(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c = arith.addf %a, %b : tensor<?xf32>
  return %c : tensor<?xf32>
}
