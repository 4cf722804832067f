// What tw-emit-kernels writes for a GPU: each kernel is a module of its own, in the `simt` ops that
// all vendors share. A matmul's loop is its plan's schedule, action by action.
//
// DEFINE: %{emit} = --tw-input --tw-form-kernels --tw-fuse-kernels --tw-plan-kernels --tw-emit-kernels
// DEFINE: %{tile} = tile_m=16,tile_n=16,stages=2,split=1
// RUN: tilewright-opt %s --tw-set-target='target=gfx942 plan=%{tile}' %{emit} \
// RUN:   | FileCheck %s --check-prefixes=CHECK,AMD
// RUN: tilewright-opt %s --tw-set-target='target=sm_80 plan=%{tile}' %{emit} \
// RUN:   | FileCheck %s --check-prefixes=CHECK,NVIDIA

// M is known only at run time, so there are two versions, and the host picks.
// CHECK-LABEL: func.func @matmul
// CHECK: scf.if
// CHECK:   host.launch @k0_matrix grid(
// CHECK: else
// CHECK:   host.launch @k0_matrix_any grid(
!a = tensor<?x256xf16>
!b = tensor<256x16xf16>
!c = tensor<?x16xf32>
func.func @matmul(%a: !a, %b: !b, %c: !c) -> !c {
  %r = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
  return %r : !c
}

// The emitter reports how the kernel is launched. Two stages of both operands take 8 KiB.
// CHECK-LABEL: gpu.module @k0_matrix attributes
// CHECK-SAME: shared_bytes = 8192
// AMD-SAME: workgroup_size = 64
// NVIDIA-SAME: workgroup_size = 32

// On gfx942 the next step goes through registers, and a lane reads its own chunk of a fragment.
// AMD:      scf.for
// AMD:        simt.barrier
// AMD:        simt.load
// AMD:        simt.keep_order
// AMD:        llvm.load {{.*}} : !llvm.ptr<3> -> vector<8xf16>
// AMD:        simt.mma {{.*}} : vector<8xf16>, vector<8xf16>, vector<4xf32>
// AMD:        simt.keep_order
// AMD:        llvm.store {{.*}} !llvm.ptr<3>
// AMD:        scf.yield
// AMD:      simt.store

// The same schedule with NVIDIA's copy atoms. The right operand lies along N, in shared memory too,
// and is transposed as it is read.
// NVIDIA-SAME: copies.lhs = 1 : i64, copies.rhs = 1
// NVIDIA:   scf.for
// NVIDIA:     simt.wait_copies 0
// NVIDIA:     simt.barrier
// NVIDIA:     simt.copy
// NVIDIA:     simt.commit_copies
// NVIDIA:     simt.load_matrices %{{[0-9]+}} :
// NVIDIA:     simt.load_matrices %{{[0-9]+}} transposed
// NVIDIA:     simt.mma {{.*}} : vector<8xf16>, vector<8xf16>, vector<8xf32>
// NVIDIA:     scf.yield

// CHECK-LABEL: gpu.module @k0_matrix_any
