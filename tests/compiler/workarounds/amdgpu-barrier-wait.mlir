// A workaround's test fails when its fault is gone. Then remove both.
// RUN: rm -rf %t
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-lower-target-ops \
// RUN:   | tilewright compile - --target=gfx942 --dump-dir=%t/on -o %t/on.hsaco
// RUN: cat %t/on/*.s | FileCheck %s --check-prefix=ON
// RUN: tilewright-opt %s --tw-set-target='target=gfx942 no-workaround=amdgpu-barrier-wait' \
// RUN:   --tw-lower-target-ops | tilewright compile - --target=gfx942 --dump-dir=%t/off -o %t/off.hsaco
// RUN: cat %t/off/*.s | FileCheck %s --check-prefix=OFF

// ON:      {{^}}.LBB
// ON:      s_waitcnt lgkmcnt(0)
// ON-NEXT: s_barrier

// OFF:     {{^}}.LBB
// OFF-NOT: lgkmcnt(0)
// OFF:     s_barrier
// OFF:     ds_write_b32
// OFF-NOT: lgkmcnt(0)
// OFF:     s_cbranch

gpu.module @kernels {
  llvm.mlir.global internal @shared() {addr_space = 3 : i32} : !llvm.array<256 x i32>
  llvm.func @rotate(%out: !llvm.ptr<1>, %trips: i32)
      attributes {rocdl.kernel, rocdl.reqd_work_group_size = array<i32: 128, 1, 1>} {
    %zero = llvm.mlir.constant(0 : i32) : i32
    %one = llvm.mlir.constant(1 : i32) : i32
    %wave = llvm.mlir.constant(64 : i32) : i32
    %thread = rocdl.workitem.id.x : i32
    %base = llvm.mlir.addressof @shared : !llvm.ptr<3>
    // This leaves no load of an argument pending, so the first trip needs no wait.
    llvm.store %zero, %out : i32, !llvm.ptr<1>
    scf.for %trip = %zero to %trips step %one : i32 {
      simt.barrier
      %from = llvm.xor %thread, %trip : i32
      %to = llvm.xor %from, %wave : i32
      %source = llvm.getelementptr %base[%from] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
      %destination = llvm.getelementptr %base[%to] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
      %value = llvm.load %source : !llvm.ptr<3> -> i32
      llvm.store %value, %out : i32, !llvm.ptr<1>
      llvm.store %trip, %destination : i32, !llvm.ptr<3>
    }
    llvm.return
  }
}
