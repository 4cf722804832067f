// RUN: sed s/CHIP/gfx90a/ %s | tilewright-opt --tw-amdgcn-fix-hazards | FileCheck %s
// RUN: sed s/CHIP/gfx942/ %s | tilewright-opt --tw-amdgcn-fix-hazards | not grep v_swap

// On gfx90a a 64-bit shift may not take its amount from v7, v15 and so on, unless the kernel uses
// the next VGPR.
gpu.module @kernels {
  // CHECK-LABEL: kernel = "next_is_used"
  amdgcn.program "" with {kernel = "next_is_used", chip = "CHIP", stage = "flat", vgprs = 9} {
    // CHECK-NOT: v_swap
    // CHECK: v_lshlrev_b64 "v[0:1] = v7, v[0:1]"
    amdgcn.v_lshlrev_b64 "v[0:1] = v7, v[0:1]"
    amdgcn.v_mov_b32 "v8 = 0"
  }

  // CHECK-LABEL: kernel = "next_is_an_agpr"
  amdgcn.program "" with {kernel = "next_is_an_agpr", chip = "CHIP", stage = "flat", vgprs = 8, agprs = 4} {
    // CHECK: v_swap_b32 "v7, v3 = v3, v7"
    // CHECK-NEXT: v_lshrrev_b64 "v[0:1] = v3, v[0:1]"
    // CHECK: v_swap_b32 "v7, v3 = v3, v7"
    amdgcn.v_lshrrev_b64 "v[0:1] = v7, v[0:1]"
    amdgcn.v_accvgpr_write_b32 "a0 = 0"
  }

  // CHECK-LABEL: kernel = "next_is_unused"
  amdgcn.program "" with {kernel = "next_is_unused", chip = "CHIP", stage = "flat", vgprs = 11} {
    // CHECK: v_ashrrev_i64 "v[0:1] = v1, v[0:1]"
    amdgcn.v_ashrrev_i64 "v[6:7] = v7, v[6:7]"
    amdgcn.v_mov_b32 "v10 = 0"
  }

  // CHECK-LABEL: kernel = "last_of_all"
  amdgcn.program "" with {kernel = "last_of_all", chip = "CHIP", stage = "flat", vgprs = 256, agprs = 64} {
    // CHECK: v_lshlrev_b64 "v[2:3] = v1, v[2:3]"
    amdgcn.v_lshlrev_b64 "v[2:3] = v255, v[2:3]"
  }
}
