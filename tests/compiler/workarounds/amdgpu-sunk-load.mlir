// A workaround's test fails when its fault is gone. Then remove both.
// RUN: rm -rf %t
// RUN: tilewright compile %s --target=gfx942 --dump-dir=%t/on -o %t/on.hsaco
// RUN: cat %t/on/*.s | FileCheck %s --check-prefix=ON
// RUN: tilewright compile %s --target=gfx942 --no-workaround=amdgpu-sunk-load --dump-dir=%t/off \
// RUN:   -o %t/off.hsaco
// RUN: cat %t/off/*.s | FileCheck %s --check-prefix=OFF

// ON: s_barrier
// ON: ds_read_b32
// ON: s_barrier

// OFF:     s_barrier
// OFF-NOT: ds_read_b32
// OFF:     s_barrier
// OFF:     ds_read_b32

gpu.module @kernels {
  llvm.mlir.global internal @shared() {addr_space = 3 : i32} : !llvm.array<128 x i32>
  llvm.func @exchange(%out: !llvm.ptr<1>, %trips: i32)
      attributes {rocdl.kernel, rocdl.reqd_work_group_size = array<i32: 128, 1, 1>} {
    %zero = llvm.mlir.constant(0 : i32) : i32
    %one = llvm.mlir.constant(1 : i32) : i32
    %wave = llvm.mlir.constant(64 : i32) : i32
    %thread = rocdl.workitem.id.x : i32
    %other = llvm.xor %thread, %wave : i32
    %base = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %mine = llvm.getelementptr %base[%thread] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    %theirs = llvm.getelementptr %base[%other] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
    llvm.store %thread, %mine : i32, !llvm.ptr<3>
    rocdl.barrier
    %value = llvm.load %theirs : !llvm.ptr<3> -> i32
    rocdl.barrier
    // The value is first used after this loop, when the other wave may have overwritten it.
    %power = scf.for %trip = %zero to %trips step %one iter_args(%x = %other) -> i32 : i32 {
      %square = llvm.mul %x, %x : i32
      %next = llvm.add %square, %trip : i32
      scf.yield %next : i32
    }
    llvm.store %power, %mine : i32, !llvm.ptr<3>
    %sum = llvm.add %value, %power : i32
    %result = llvm.getelementptr %out[%thread] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    llvm.store %sum, %result : i32, !llvm.ptr<1>
    llvm.return
  }
}
