// RUN: sed s/CHIP/gfx90a/ %s | tilewright-opt --tw-amdgcn-fix-hazards | FileCheck %s -DRESULT=10 --check-prefixes=CHECK,OLD
// RUN: sed s/CHIP/gfx942/ %s | tilewright-opt --tw-amdgcn-fix-hazards | FileCheck %s -DRESULT=6 --check-prefixes=CHECK,NEW
// RUN: sed s/CHIP/gfx950/ %s | tilewright-opt --tw-amdgcn-fix-hazards | FileCheck %s -DRESULT=7 --check-prefixes=CHECK,NEW

gpu.module @kernels {
  // CHECK-LABEL: kernel = "matrix"
  amdgcn.program "" with {kernel = "matrix", chip = "CHIP", stage = "flat"} {
    amdgcn.v_mov_b32 "v0 = 0"
    // CHECK: s_nop "1"
    // CHECK-NEXT: v_mfma
    // CHECK-NEXT: v_mfma
    amdgcn.v_mfma_f32_16x16x16f16 "v[4:7] = v[0:1], v[2:3], v[4:7]"
    amdgcn.v_mfma_f32_16x16x16f16 "v[4:7] = v[0:1], v[2:3], v[4:7]"
    // CHECK-NEXT: s_nop "[[RESULT]]"
    amdgcn.v_mov_b32 "v8 = v4"
  }

  // The branch is one of the five states, and the longer path does not count.
  // CHECK-LABEL: kernel = "forward_branch"
  amdgcn.program "" with {kernel = "forward_branch", chip = "CHIP", stage = "flat"} {
    amdgcn.v_readfirstlane_b32 "s0 = v0"
    amdgcn.s_cbranch_scc1 "" with {imm = 1}
    amdgcn.s_nop "7"
    amdgcn.label "" with {imm = 1}
    // CHECK: label
    // CHECK-NEXT: s_nop "3"
    amdgcn.global_load_dword "v1 = v0, s[0:1]"
  }

  // CHECK-LABEL: kernel = "back_edge"
  amdgcn.program "" with {kernel = "back_edge", chip = "CHIP", stage = "flat"} {
    amdgcn.label "" with {imm = 1}
    // CHECK: label
    // CHECK-NEXT: s_nop "0"
    amdgcn.v_mfma_f32_16x16x16f16 "v[4:7] = v[0:1], v[2:3], v[4:7]"
    amdgcn.v_mov_b32 "v0 = 0"
    amdgcn.s_cbranch_scc1 "" with {imm = 1}
  }

  // CHECK-LABEL: kernel = "transcendental"
  amdgcn.program "" with {kernel = "transcendental", chip = "CHIP", stage = "flat"} {
    // CHECK: v_exp_f32
    amdgcn.v_exp_f32 "v1 = v0"
    // OLD-NEXT: v_add_f32
    // NEW-NEXT: s_nop "0"
    amdgcn.v_add_f32 "v2 = v1, v1"
  }
}
