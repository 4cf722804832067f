// A reduction over tuples, here the mean of %values under softmax(%scores), on the plain path.
//
// RUN: tilewright-opt %s --tw-set-target='target=gfx942 O=0' --tw-plan-kernels --tw-emit-kernels \
// RUN:   | FileCheck %s
// RUN: sed 's/"softmax"/"arith.addf"/' %s \
// RUN:   | not tilewright-opt --tw-set-target=target=gfx942 --tw-plan-kernels 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REFUSED

// One loop carries the maximum, the total and the weighted sum. Each term rescales both sums.
// CHECK: %[[LAST:.*]]:3 = scf.for {{.*}} iter_args(%[[MAXIMUM:[^ ]*]] = {{.*}}) -> (f32, f32, f32)
// CHECK:   %[[NEXT:.*]] = arith.maxnumf %[[MAXIMUM]], %{{.*}}
// CHECK:   %[[GAP:.*]] = arith.subf %[[MAXIMUM]], %[[NEXT]]
// CHECK:   math.exp %[[GAP]]
// CHECK:   scf.yield %{{.*}}, %{{.*}}, %{{.*}} : f32, f32, f32
// CHECK: arith.divf %[[LAST]]#2, %[[LAST]]#1

// REFUSED: 'arith.addf' cannot combine this reduction

!buffer = tensor<*xf32>
func.func @mean(%a: !buffer, %b: !buffer) -> !buffer {
  %c = kernel.run "" ins(%a, %b : !buffer, !buffer) -> !buffer shaped ["1"] {
  ^bb0(%scores: !buffer, %values: !buffer, %out: !buffer):
    %maximum, %total, %weighted = kernel.reduce "softmax" over "r0 < 100" : f32, f32, f32 {
      %score = kernel.load %scores["r0"] of "100" : !buffer -> f32
      %one = arith.constant 1.0 : f32
      %value = kernel.load %values["r0"] of "100" : !buffer -> f32
      kernel.yield %score, %one, %value : f32, f32, f32
    }
    %mean = arith.divf %weighted, %total : f32
    kernel.store %mean to %out["0"] of "1" : f32 -> !buffer
  }
  return %c : !buffer
}
