// RUN: tilewright-opt --tw-amdgcn-legalize %s | FileCheck %s

!one = !amdgcn.any<1>
!two = !amdgcn.any<2>
!mask = !amdgcn.mask<2>

gpu.module @kernels {
  // CHECK-LABEL: kernel = "uniformity"
  // CHECK: %[[UNIFORM:.*]] = amdgcn.s_mul_i32
  // CHECK: amdgcn.v_xor_b32 "$, $"(%[[UNIFORM]], %0#4)
  // CHECK: amdgcn.when {{.*}}test = "s_cmp_lt_i32"
  // CHECK: %[[LANES:.*]] = amdgcn.v_cmp_lt_i32
  // CHECK: amdgcn.when "$"(%[[LANES]]) : (!amdgcn.sgpr<2>) -> !amdgcn.vgpr<1>
  amdgcn.program "" with {kernel = "uniformity", chip = "gfx942", stage = "generic"} {
    %arguments, %x, %y, %z, %id = amdgcn.entry "" : () -> (!two, !one, !one, !one, !one)
    %uniform = amdgcn.mul "$, $"(%x, %y) : (!one, !one) -> !one
    %varying = amdgcn.bit_xor "$, $"(%id, %uniform) : (!one, !one) -> !one
    %all = amdgcn.compare "$, $"(%uniform, %z) with {imm = 2} : (!one, !one) -> !mask
    amdgcn.when "$"(%all) : (!mask) -> () {
      %some = amdgcn.compare "$, $"(%varying, %z) with {imm = 2} : (!one, !one) -> !mask
      %picked = amdgcn.when "$"(%some) : (!mask) -> !one {
        amdgcn.yield "$"(%x) : (!one) -> ()
      } {
        amdgcn.yield "$"(%y) : (!one) -> ()
      }
      amdgcn.ds_write_b32 "0, $"(%picked) : (!one) -> ()
      amdgcn.yield ""
    } {
      amdgcn.yield ""
    }
  }

  // One scalar source is free, even twice. A literal fits only the first source of a short form.
  // CHECK-LABEL: kernel = "constant_bus"
  // CHECK: %[[Y:.*]] = amdgcn.pack "$"(%0#2) : (!amdgcn.sgpr<1>) -> !amdgcn.vgpr<1>
  // CHECK: %[[A:.*]] = amdgcn.v_fma_f32 "$, $, $"(%0#1, %[[Y]], %0#1)
  // CHECK: %[[B:.*]] = amdgcn.v_mul_f32 "0x40490fdb, $"(%[[A]])
  // CHECK: %[[PI:.*]] = amdgcn.pack "0x40490fdb" : () -> !amdgcn.sgpr<1>
  // CHECK: amdgcn.v_fma_f32 "$, $, 0x3f800000"(%[[B]], %[[PI]])
  amdgcn.program "" with {kernel = "constant_bus", chip = "gfx942", stage = "generic"} {
    %arguments, %x, %y, %z, %id = amdgcn.entry "" : () -> (!two, !one, !one, !one, !one)
    %a = amdgcn.v_fma_f32 "$, $, $"(%x, %y, %x) : (!one, !one, !one) -> !one
    %b = amdgcn.v_mul_f32 "$, 0x40490fdb"(%a) : (!one) -> !one
    %c = amdgcn.v_fma_f32 "$, 0x40490fdb, 0x3f800000"(%b) : (!one) -> !one
    amdgcn.ds_write_b32 "0, $"(%c) : (!one) -> ()
  }
}
