// A right allocation, in which test_direct_checker.py plants faults.
!p = !amdgcn.sgpr<2, 0>
!x = !amdgcn.sgpr<1, 2>
!id = !amdgcn.vgpr<1, 0>
!first = !amdgcn.vgpr<1, 1>
!sum = !amdgcn.vgpr<1, 2>
!temporary = !amdgcn.vgpr<1, 3>
!shifted = !amdgcn.vgpr<1, 4>
!mask = !amdgcn.sgpr<2, 4>
!saved = !amdgcn.sgpr<2, 6>
!scalar = !amdgcn.sgpr<1, 3>

gpu.module @kernels {
  amdgcn.program "" with {kernel = "k", chip = "gfx942", stage = "allocated"} {
    %p, %x, %y, %z, %id = amdgcn.entry ""
        : () -> (!p, !x, !amdgcn.sgpr<1, 8>, !amdgcn.sgpr<1, 9>, !id)
    %first = amdgcn.ds_read_b32 "$"(%id) : (!id) -> !first
    amdgcn.move "v2 = v1"
    %last = amdgcn.loop "$"(%first) : (!first) -> !sum {
    ^bb0(%sum: !sum):
      %term = amdgcn.v_add_u32 "$, $"(%sum, %id) : (!sum, !id) -> !temporary
      %next = amdgcn.v_add_u32 "1, $"(%term) : (!temporary) -> !sum
      amdgcn.repeat "$, $, 0"(%next, %x) with {test = "s_cmp_lg_u32"} : (!sum, !x) -> ()
    }
    %less = amdgcn.v_cmp_lt_u32 "$, $"(%first, %last) : (!first, !sum) -> !mask
    %picked, %lanes = amdgcn.when "$"(%less) : (!mask) -> (!sum, !saved) {
      %address = amdgcn.s_add_i32 "$[0:0], 4"(%p) : (!p) -> !scalar
      amdgcn.move "v2 = s3"
      amdgcn.yield "$"(%address) : (!scalar) -> ()
    } {
      %other = amdgcn.v_add_u32 "$, $"(%x, %last) : (!x, !sum) -> !sum
      amdgcn.yield "$"(%other) : (!sum) -> ()
    }
    amdgcn.move "slot0 = v2"
    amdgcn.move "v4 = slot0"
    %old = amdgcn.pack "$"(%picked) : (!sum) -> !amdgcn.vgpr<1, 4>
    %moved = amdgcn.v_mov_b32_dpp "$, $"(%first, %old) : (!first, !amdgcn.vgpr<1, 4>) -> !shifted
    amdgcn.ds_write_b32 "$, $"(%first, %moved) : (!first, !shifted) -> ()
  }
}
