// tw-simplify-checks and tw-merge-checks: what checks of data cost.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-simplify-checks --tw-fuse-kernels --tw-merge-checks | FileCheck %s

!table = !torch.vtensor<[100,64],f32>
!ids = !torch.vtensor<[8],si64>
!rows = !torch.vtensor<[8,64],f32>

// One launch checks each tensor of indices once, however many ops use it. The addition is still
// fused into the gather.
// CHECK-LABEL: @merged
// CHECK: kernel.run "d0 < 8, d1 < 64"
// CHECK-NOT: kernel.run
// CHECK-COUNT-2: host.assertion index
// CHECK-NOT: host.assertion
// CHECK: kernel.run ""
// CHECK-COUNT-2: kernel.reduce "arith.maxui" over "r0 < 8"
// CHECK-NOT: kernel.run
// CHECK: kernel.report
// CHECK-NOT: kernel.run
func.func @merged(%a: !table, %b: !table, %i: !ids) -> !rows {
  %one = torch.constant.int 1
  %j = torch.aten.add.Scalar %i, %one, %one : !ids, !torch.int, !torch.int -> !ids
  %0 = torch.aten.embedding %a, %i : !table, !ids -> !rows
  %1 = torch.aten.embedding %b, %i : !table, !ids -> !rows
  %2 = torch.aten.embedding %b, %j : !table, !ids -> !rows
  %3 = torch.aten.mul.Tensor %0, %1 : !rows, !rows -> !rows
  %4 = torch.aten.mul.Tensor %3, %2 : !rows, !rows -> !rows
  return %4 : !rows
}

// CHECK-LABEL: @proved
// CHECK-NOT: kernel.report
func.func @proved(%a: !table, %scores: !torch.vtensor<[100],f32>, %i: !ids)
    -> (!rows, !rows, !rows) {
  %zero = torch.constant.int 0
  %eight = torch.constant.int 8
  %positions = torch.aten.arange %eight : !torch.int -> !ids
  %0 = torch.aten.embedding %a, %positions : !table, !ids -> !rows
  %best:2 = torch.aten.topk %scores, %eight, %zero
    : !torch.vtensor<[100],f32>, !torch.int, !torch.int -> !torch.vtensor<[8],f32>, !ids
  %1 = torch.aten.embedding %a, %best#1 : !table, !ids -> !rows
  %clamped = torch.aten.clamp %i, %zero, %eight : !ids, !torch.int, !torch.int -> !ids
  %2 = torch.aten.embedding %a, %clamped : !table, !ids -> !rows
  return %0, %1, %2 : !rows, !rows, !rows
}

// The check joins the sum of a loss.
// CHECK-LABEL: @joined
// CHECK: kernel.run ""
// CHECK-NOT: kernel.run
// CHECK: kernel.report
// CHECK-NOT: kernel.run
func.func @joined(%a: !torch.vtensor<[100],f32>, %i: !ids) -> !torch.vtensor<[],f32> {
  %zero = torch.constant.int 0
  %0 = torch.aten.gather %a, %zero, %i
    : !torch.vtensor<[100],f32>, !torch.int, !ids -> !torch.vtensor<[8],f32>
  %1 = torch.aten.sum %0 : !torch.vtensor<[8],f32> -> !torch.vtensor<[],f32>
  return %1 : !torch.vtensor<[],f32>
}

// An update of an argument comes after its check, and depends on it.
// CHECK-LABEL: @guarded
// CHECK: %[[PASSED:.*]] = kernel.run ""
// CHECK: kernel.report
// CHECK: kernel.run {{.*}} ins(%[[PASSED]], {{.*}}) inits(%arg0
// CHECK: kernel.store {{.*}} if
func.func @guarded(%cache: !table, %i: !ids, %x: !rows) -> (!table {tw.updates = 0}) {
  %zero = torch.constant.int 0
  %0 = torch.aten.index_copy %cache, %zero, %i, %x : !table, !torch.int, !ids, !rows -> !table
  return %0 : !table
}
