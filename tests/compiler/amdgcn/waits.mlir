// RUN: tilewright-opt --tw-amdgcn-insert-waits %s | FileCheck %s
// The operands of s_waitcnt are vmcnt and lgkmcnt, of which 63 and 15 mean no wait.

gpu.module @kernels {
  // CHECK-LABEL: kernel = "in_order"
  amdgcn.program "" with {kernel = "in_order", chip = "gfx942", stage = "flat"} {
    amdgcn.global_load_dword "v1 = v0, s[0:1]"
    amdgcn.global_load_dword "v2 = v0, s[0:1]"
    amdgcn.global_store_dword "v0, s[0:1], v0"
    // CHECK: s_waitcnt "2, 15"
    // CHECK-NEXT: v_mov_b32 "v3 = v1"
    // CHECK-NEXT: v_mov_b32 "v4 = v1"
    amdgcn.v_mov_b32 "v3 = v1"
    amdgcn.v_mov_b32 "v4 = v1"
    // Overwriting waits too.
    // CHECK-NEXT: s_waitcnt "1, 15"
    amdgcn.v_mov_b32 "v2 = 0"
  }

  // CHECK-LABEL: kernel = "scalar_loads_in_any_order"
  amdgcn.program "" with {kernel = "scalar_loads_in_any_order", chip = "gfx942", stage = "flat"} {
    amdgcn.s_load_dword "s2 = s[0:1]"
    amdgcn.ds_read_b32 "v1 = v0"
    amdgcn.ds_read_b32 "v2 = v0"
    // CHECK: s_waitcnt "63, 1"
    amdgcn.v_mov_b32 "v3 = v1"
    // CHECK: s_waitcnt "63, 0"
    amdgcn.v_mov_b32 "v3 = s2"
  }

  // CHECK-LABEL: kernel = "the_shorter_path"
  amdgcn.program "" with {kernel = "the_shorter_path", chip = "gfx942", stage = "flat"} {
    amdgcn.ds_read_b32 "v1 = v0"
    amdgcn.ds_read_b32 "v2 = v0"
    amdgcn.s_cbranch_scc1 "" with {imm = 1}
    amdgcn.ds_read_b32 "v3 = v0"
    amdgcn.label "" with {imm = 1}
    // CHECK: s_waitcnt "63, 1"
    amdgcn.v_mov_b32 "v4 = v1"
  }

  // CHECK-LABEL: kernel = "back_edge"
  amdgcn.program "" with {kernel = "back_edge", chip = "gfx942", stage = "flat"} {
    amdgcn.label "" with {imm = 1}
    // CHECK: s_waitcnt "1, 15"
    // CHECK-NEXT: ds_write_b32
    amdgcn.ds_write_b32 "v0, v1"
    amdgcn.global_load_dword "v2 = v0, s[0:1]"
    // CHECK: s_waitcnt "0, 15"
    amdgcn.v_mov_b32 "v3 = v2"
    amdgcn.global_load_dword "v1 = v0, s[0:1]"
    amdgcn.global_store_dword "v0, s[0:1], v3"
    amdgcn.s_cbranch_scc1 "" with {imm = 1}
  }

  // A fence for LDS leaves loads from memory in flight, but not those that write to LDS.
  // CHECK-LABEL: kernel = "fence"
  amdgcn.program "" with {kernel = "fence", chip = "gfx942", stage = "flat"} {
    amdgcn.ds_write_b32 "v0, v0"
    amdgcn.global_load_lds_dword "v0, s[0:1], m0"
    amdgcn.global_load_dword "v1 = v0, s[0:1]"
    // CHECK: s_waitcnt "1, 0"
    // CHECK-NEXT: s_barrier
    amdgcn.fence "" with {imm = 3}
    amdgcn.s_barrier ""
  }
}
