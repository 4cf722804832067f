// RUN: tilewright-opt --tw-amdgcn-translate %s | FileCheck %s

gpu.module @kernels [#rocdl.target<chip = "gfx942">] {
  llvm.mlir.global private @bytes() {addr_space = 3 : i32} : !llvm.array<3 x i8>
  llvm.mlir.global private @words() {addr_space = 3 : i32, alignment = 16} : !llvm.array<8 x i32>
  llvm.mlir.global private @unused() {addr_space = 3 : i32} : !llvm.array<1000 x i32>

  // The program follows its function, and asks for only the ids that it reads.
  // CHECK-LABEL: llvm.func @interface
  // CHECK: amdgcn.program
  // CHECK-SAME: arguments = ["by_value 0 2", "global_buffer 8 8", "by_value 16 8"]
  // CHECK-SAME: kernel = "interface", stage = "generic", workgroup_ids = 4
  // CHECK-SAME: workitem_ids = 1
  llvm.func @interface(%h: i16, %p: !llvm.ptr<1>, %n: i64) attributes {rocdl.kernel} {
    %y = rocdl.workitem.id.y : i32
    %z = rocdl.workgroup.id.z : i32
    %q = llvm.getelementptr %p[%y] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    llvm.store %z, %q : i32, !llvm.ptr<1>
    llvm.return
  }

  // CHECK-LABEL: kernel = "lds"
  // CHECK-SAME: lds_bytes = 43
  // CHECK: ds_write_b32 "0, 1"
  // CHECK: ds_write_b32 "32, 1"
  // CHECK: ds_write_b8 "40, 1"
  llvm.func @lds() attributes {rocdl.kernel} {
    %one = llvm.mlir.constant(1 : i32) : i32
    %byte = llvm.mlir.constant(1 : i8) : i8
    %bytes = llvm.mlir.addressof @bytes : !llvm.ptr<3>
    %words = llvm.mlir.addressof @words : !llvm.ptr<3>
    %own = llvm.alloca %one x i64 : (i32) -> !llvm.ptr<3>
    llvm.store %one, %words : i32, !llvm.ptr<3>
    llvm.store %one, %own : i32, !llvm.ptr<3>
    llvm.store %byte, %bytes : i8, !llvm.ptr<3>
    llvm.return
  }

  // Only the product whose range is known is narrowed, and the repeated one is computed once.
  // CHECK-LABEL: kernel = "ranges"
  // CHECK: amdgcn.mul "$, 0x32d"{{.*}} -> !amdgcn.any<1>
  // CHECK: amdgcn.mul "$, 0x32d:2"{{.*}} -> !amdgcn.any<2>
  // CHECK-NOT: amdgcn.mul
  llvm.func @ranges(%p: !llvm.ptr<1>, %n: i32) attributes {rocdl.kernel} {
    %width = llvm.mlir.constant(813 : i64) : i64
    %id = rocdl.workitem.id.x : i32
    %small = llvm.zext %id : i32 to i64
    %large = llvm.zext %n : i32 to i64
    %a = llvm.mul %small, %width : i64
    %b = llvm.mul %large, %width : i64
    %c = llvm.mul %width, %large : i64
    llvm.store volatile %a, %p : i64, !llvm.ptr<1>
    llvm.store volatile %b, %p : i64, !llvm.ptr<1>
    llvm.store volatile %c, %p : i64, !llvm.ptr<1>
    llvm.return
  }
}
