// RUN: tilewright-opt --tw-amdgcn-schedule %s | FileCheck %s

!s = !amdgcn.sgpr<1>
!pair = !amdgcn.sgpr<2>
!v = !amdgcn.vgpr<1>
!v2 = !amdgcn.vgpr<2>
!v4 = !amdgcn.vgpr<4>

gpu.module @kernels {
  // Loads start first, other work fills the time between MFMAs, and no read passes the barrier.
  // CHECK-LABEL: kernel = "overlap"
  // CHECK: amdgcn.global_load_dword
  // CHECK: amdgcn.ds_read_b64
  // CHECK: amdgcn.v_mfma
  // CHECK: amdgcn.v_add_u32
  // CHECK: amdgcn.v_mfma
  // CHECK: amdgcn.s_barrier
  // CHECK: amdgcn.ds_read_b32
  amdgcn.program "" with {kernel = "overlap", chip = "gfx942", stage = "legal"} {
    %p, %x, %y, %z, %id = amdgcn.entry "" : () -> (!pair, !s, !s, !s, !v)
    %a = amdgcn.ds_read_b64 "$"(%id) : (!v) -> !v2
    %0 = amdgcn.v_mfma_f32_16x16x16f16 "$, $, 0:4"(%a, %a) : (!v2, !v2) -> !v4
    %1 = amdgcn.v_mfma_f32_16x16x16f16 "$, $, $"(%a, %a, %0) : (!v2, !v2, !v4) -> !v4
    %at = amdgcn.v_add_u32 "4, $[0:0]"(%a) : (!v2) -> !v
    %next = amdgcn.global_load_dword "$, $"(%id, %p) : (!v, !pair) -> !v
    amdgcn.ds_write_b128 "$, $"(%at, %1) : (!v, !v4) -> ()
    amdgcn.s_barrier ""
    %other = amdgcn.ds_read_b32 "$"(%id) : (!v) -> !v
    amdgcn.ds_write_b32 "$, $"(%next, %other) : (!v, !v) -> ()
  }

  // With 16 registers the loads are not all in flight at once.
  // CHECK-LABEL: kernel = "pressure"
  // CHECK-COUNT-3: amdgcn.global_load_dwordx4
  // CHECK-NEXT: amdgcn.ds_write_b128
  // CHECK-NEXT: amdgcn.global_load_dwordx4
  amdgcn.program "" with {kernel = "pressure", chip = "gfx942", stage = "legal", max_registers = 16} {
    %p, %x, %y, %z, %id = amdgcn.entry "" : () -> (!pair, !s, !s, !s, !v)
    %0 = amdgcn.global_load_dwordx4 "$, $"(%id, %p) : (!v, !pair) -> !v4
    %1 = amdgcn.global_load_dwordx4 "$, $"(%id, %p) with {imm = 16} : (!v, !pair) -> !v4
    %2 = amdgcn.global_load_dwordx4 "$, $"(%id, %p) with {imm = 32} : (!v, !pair) -> !v4
    %3 = amdgcn.global_load_dwordx4 "$, $"(%id, %p) with {imm = 48} : (!v, !pair) -> !v4
    amdgcn.ds_write_b128 "$, $"(%id, %0) : (!v, !v4) -> ()
    amdgcn.ds_write_b128 "$, $"(%id, %1) with {imm = 16} : (!v, !v4) -> ()
    amdgcn.ds_write_b128 "$, $"(%id, %2) with {imm = 32} : (!v, !v4) -> ()
    amdgcn.ds_write_b128 "$, $"(%id, %3) with {imm = 48} : (!v, !v4) -> ()
  }
}
