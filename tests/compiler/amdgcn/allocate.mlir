// RUN: tilewright-opt --tw-amdgcn-allocate %s | tilewright-opt --tw-amdgcn-check \
// RUN:   | tilewright-opt --tw-amdgcn-flatten | FileCheck %s

!s = !amdgcn.sgpr<1>
!pair = !amdgcn.sgpr<2>
!v = !amdgcn.vgpr<1>
!v2 = !amdgcn.vgpr<2>
!v16 = !amdgcn.vgpr<16>

gpu.module @kernels {
  // The loop works on a copy of an initial value that is read again afterwards.
  // CHECK-LABEL: kernel = "initial_value"
  // CHECK: ds_read_b32 "[[FIRST:v[0-9]+]] = v0"
  // CHECK-NEXT: v_mov_b32 "[[SUM:v[0-9]+]] = [[FIRST]]"
  // CHECK-NEXT: label
  // CHECK-NEXT: v_add_u32 "[[SUM]] = 1, [[SUM]]"
  // CHECK: ds_write_b32 "[[FIRST]], [[SUM]]"
  amdgcn.program "" with {kernel = "initial_value", chip = "gfx942", stage = "legal"} {
    %p, %x, %y, %z, %id = amdgcn.entry "" : () -> (!pair, !s, !s, !s, !v)
    %first = amdgcn.ds_read_b32 "$"(%id) : (!v) -> !v
    %last = amdgcn.loop "$"(%first) : (!v) -> !v {
    ^bb0(%sum: !v):
      %next = amdgcn.v_add_u32 "1, $"(%sum) : (!v) -> !v
      amdgcn.repeat "$, $, 0"(%next, %x) with {test = "s_cmp_lg_u32"} : (!v, !s) -> ()
    }
    amdgcn.ds_write_b32 "$, $"(%first, %last) : (!v, !v) -> ()
    amdgcn.ds_write_b32 "$, $"(%id, %id) : (!v, !v) -> ()
  }

  // Carried values that change places are a parallel copy. Lanes leave this loop one by one.
  // CHECK-LABEL: kernel = "cycle"
  // CHECK: s_mov_b64 "[[LANES:s.*]] = exec"
  // CHECK: v_swap_b32
  // CHECK-NEXT: s_and_b64 "exec = exec,
  // CHECK-NEXT: s_cbranch_execnz
  // CHECK-NEXT: s_mov_b64 "exec = [[LANES]]"
  amdgcn.program "" with {kernel = "cycle", chip = "gfx942", stage = "legal"} {
    %p, %x, %y, %z, %id = amdgcn.entry "" : () -> (!pair, !s, !s, !s, !v)
    %r:2 = amdgcn.loop "$, 7"(%id) : (!v) -> (!v, !v) {
    ^bb0(%a: !v, %b: !v):
      %again = amdgcn.v_cmp_lt_u32 "$, $"(%a, %b) : (!v, !v) -> !pair
      amdgcn.repeat "$, $, $"(%b, %a, %again) : (!v, !v, !pair) -> ()
    }
    amdgcn.ds_write_b32 "$, $"(%r#0, %r#1) : (!v, !v) -> ()
  }

  // Tuples start at even registers, and their parts are computed in place.
  // CHECK-LABEL: kernel = "tuple"
  // CHECK-NOT: v_mov
  // CHECK: ds_write_b64 "v0, v[2:3]"
  amdgcn.program "" with {kernel = "tuple", chip = "gfx942", stage = "legal"} {
    %p, %x, %y, %z, %id = amdgcn.entry "" : () -> (!pair, !s, !s, !s, !v)
    %low = amdgcn.v_add_u32 "1, $"(%id) : (!v) -> !v
    %high = amdgcn.v_add_u32 "2, $"(%id) : (!v) -> !v
    %both = amdgcn.pack "$, $"(%low, %high) : (!v, !v) -> !v2
    amdgcn.ds_write_b64 "$, $"(%id, %both) : (!v, !v2) -> ()
  }

  // Under pressure a constant is made again where it is used, and a loaded value is spilled.
  // CHECK-LABEL: kernel = "pressure"
  // CHECK-SAME: spilled_vgprs = {{[1-9]}}
  // CHECK-NOT: 0x1234
  // CHECK: scratch_store_dword
  // CHECK: v_mfma
  // CHECK-DAG: scratch_load_dword
  // CHECK-DAG: v_mov_b32 "v{{[0-9]+}} = 0x1234"
  amdgcn.program "" with {kernel = "pressure", chip = "gfx942", stage = "legal", max_registers = 23} {
    %p, %x, %y, %z, %id = amdgcn.entry "" : () -> (!pair, !s, !s, !s, !v)
    %constant = amdgcn.pack "0x1234" : () -> !v
    %kept = amdgcn.ds_read_b128 "$"(%id) : (!v) -> !amdgcn.vgpr<4>
    %a = amdgcn.ds_read_b64 "$"(%id) : (!v) -> !v2
    %b = amdgcn.ds_read_b64 "$"(%id) with {imm = 8} : (!v) -> !v2
    %d = amdgcn.v_mfma_f32_32x32x8f16 "$, $, 0:16"(%a, %b) : (!v2, !v2) -> !v16
    amdgcn.ds_write_b128 "$, $[12:15]"(%id, %d) : (!v, !v16) -> ()
    amdgcn.ds_write_b128 "$, $"(%constant, %kept) : (!v, !amdgcn.vgpr<4>) -> ()
  }
}
