// The graph passes end by merging equal scalar ops of the host, where one dominates the other.
//
// RUN: tilewright-opt %s --tw-set-target --tw-fuse-kernels | FileCheck %s

// Each branch keeps one of its own, and neither serves what follows them.
// CHECK: scf.if
// CHECK-NEXT: %[[THEN:.*]] = arith.muli
// CHECK-NEXT: scf.yield %[[THEN]], %[[THEN]]
// CHECK-NEXT: else
// CHECK-NEXT: %[[ELSE:.*]] = arith.muli
// CHECK-NEXT: scf.yield %[[ELSE]], %[[ELSE]]
// CHECK-NEXT: }
// CHECK-NEXT: %[[AFTER:.*]] = arith.muli
// CHECK-NEXT: return %{{.*}}#0, %{{.*}}#1, %[[AFTER]], %[[AFTER]]
func.func @branches(%which: i1, %n: i64) -> (i64, i64, i64, i64) {
  %picked:2 = scf.if %which -> (i64, i64) {
    %a = arith.muli %n, %n : i64
    %b = arith.muli %n, %n : i64
    scf.yield %a, %b : i64, i64
  } else {
    %a = arith.muli %n, %n : i64
    %b = arith.muli %n, %n : i64
    scf.yield %a, %b : i64, i64
  }
  %c = arith.muli %n, %n : i64
  %d = arith.muli %n, %n : i64
  return %picked#0, %picked#1, %c, %d : i64, i64, i64, i64
}
