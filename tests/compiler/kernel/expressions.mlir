// A pass reads each `kernel.run` into expressions and writes it back. On the way its indices take
// their normal form, equal expressions become one, and each goes in the outermost region that it can.
//
// RUN: tilewright-opt %s --tw-set-target='target=gfx942 O=0' --tw-plan-kernels | FileCheck %s

!buffer = tensor<*xf32>

// With d1 < 8, (8*d0 + d1)/8 is d0, and the guard always holds.
// CHECK-LABEL: @indices
// CHECK: kernel.run "d0 < 4, d1 < 8"
// CHECK: kernel.load %{{.*}}["d0"] of "4" :
func.func @indices(%a: !buffer) -> !buffer {
  %b = kernel.run "d0 < 4, d1 < 8" ins(%a : !buffer) -> !buffer shaped ["4, 8"] {
  ^bb0(%in: !buffer, %out: !buffer):
    %inside = kernel.within "8*d0 + d1" below "32"
    %x = kernel.load %in["(8*d0 + d1)/8"] of "4" if %inside : !buffer -> f32
    kernel.store %x to %out["d0, d1"] of "4, 8" : f32 -> !buffer
  }
  return %b : !buffer
}

// The scale does not vary with r0, so it leaves the reduction, and is loaded only once.
// CHECK-LABEL: @placement
// CHECK: %[[SCALE:.*]] = kernel.load %{{.*}}["d0"] of "4"
// CHECK: %[[SUM:.*]] = kernel.reduce
// CHECK:   arith.divf %{{.*}}, %[[SCALE]]
// CHECK: arith.mulf %[[SUM]], %[[SCALE]]
func.func @placement(%a: !buffer, %s: !buffer) -> !buffer {
  %b = kernel.run "d0 < 4" ins(%a, %s : !buffer, !buffer) -> !buffer shaped ["4"] {
  ^bb0(%in: !buffer, %scales: !buffer, %out: !buffer):
    %sum = kernel.reduce "arith.addf" over "r0 < 8" : f32 {
      %x = kernel.load %in["8*d0 + r0"] of "32" : !buffer -> f32
      %scale = kernel.load %scales["d0"] of "4" : !buffer -> f32
      %term = arith.divf %x, %scale : f32
      kernel.yield %term : f32
    }
    %again = kernel.load %scales["d0"] of "4" : !buffer -> f32
    %y = arith.mulf %sum, %again : f32
    kernel.store %y to %out["d0"] of "4" : f32 -> !buffer
  }
  return %b : !buffer
}
