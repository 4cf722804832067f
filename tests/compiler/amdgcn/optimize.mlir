// RUN: tilewright-opt --tw-amdgcn-translate %s | tilewright-opt --tw-amdgcn-optimize \
// RUN:   | tilewright-opt --tw-amdgcn-legalize | tilewright-opt --tw-amdgcn-optimize | FileCheck %s

gpu.module @kernels [#rocdl.target<chip = "gfx942">] {
  // p[i * n + id + 3] becomes a scalar base that is stepped, a hoisted vector part and an offset.
  // CHECK-LABEL: kernel = "addresses"
  // CHECK: %[[LANE:.*]] = amdgcn.v_lshlrev_b32 "2, $"
  // CHECK: amdgcn.loop
  // CHECK-NOT: {{mul|amdgcn.v_}}
  // CHECK: amdgcn.global_store_dword "$, $, $"(%[[LANE]], %arg{{.*}}imm = 12
  // CHECK-NOT: {{mul|amdgcn.v_}}
  // CHECK: amdgcn.repeat
  llvm.func @addresses(%p: !llvm.ptr<1>, %n: i64) attributes {rocdl.kernel} {
    %c0 = llvm.mlir.constant(0 : i64) : i64
    %c1 = llvm.mlir.constant(1 : i64) : i64
    %c3 = llvm.mlir.constant(3 : i64) : i64
    %id = rocdl.workitem.id.x : i32
    %lane = llvm.zext %id : i32 to i64
    scf.for %i = %c0 to %n step %c1 : i64 {
      %row = llvm.mul %i, %n : i64
      %own = llvm.add %row, %lane : i64
      %at = llvm.add %own, %c3 : i64
      %q = llvm.getelementptr %p[%at] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i32
      %square = llvm.mul %id, %id : i32
      llvm.store %square, %q : i32, !llvm.ptr<1>
    }
    llvm.return
  }

  // A 32-bit index gives up its constant only if it cannot overflow.
  // CHECK-LABEL: kernel = "overflow"
  // CHECK: amdgcn.global_store_dword{{.*}}imm = 20
  // CHECK: amdgcn.s_add_i32 "$, 7"
  llvm.func @overflow(%p: !llvm.ptr<1>, %n: i32) attributes {rocdl.kernel} {
    %c5 = llvm.mlir.constant(5 : i32) : i32
    %c7 = llvm.mlir.constant(7 : i32) : i32
    %exact = llvm.add %n, %c5 overflow<nsw> : i32
    %q = llvm.getelementptr %p[%exact] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    llvm.store %n, %q : i32, !llvm.ptr<1>
    %wrapping = llvm.add %n, %c7 : i32
    %r = llvm.getelementptr %p[%wrapping] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    llvm.store %n, %r : i32, !llvm.ptr<1>
    llvm.return
  }

  llvm.mlir.global private @shared() {addr_space = 3 : i32} : !llvm.array<512 x f32>

  // CHECK-LABEL: kernel = "pairs"
  // CHECK: amdgcn.ds_read2_b32{{.*}}offset0:0 offset1:5
  llvm.func @pairs(%p: !llvm.ptr<1>) attributes {rocdl.kernel} {
    %id = rocdl.workitem.id.x : i32
    %base = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %first = llvm.getelementptr %base[%id] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, f32
    %second = llvm.getelementptr %first[5] : (!llvm.ptr<3>) -> !llvm.ptr<3>, f32
    %a = llvm.load %first : !llvm.ptr<3> -> f32
    %b = llvm.load %second : !llvm.ptr<3> -> f32
    %sum = llvm.fadd %a, %b : f32
    llvm.store %sum, %p : f32, !llvm.ptr<1>
    llvm.return
  }
}
