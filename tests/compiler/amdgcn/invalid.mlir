// RUN: tilewright-opt --tw-amdgcn-insert-waits --split-input-file --verify-diagnostics %s

gpu.module @kernels {
  // expected-error @+1 {{this pass needs a program that is flat, and this one is legal}}
  amdgcn.program "" with {kernel = "k", chip = "gfx942", stage = "legal"} {
    %0:5 = amdgcn.entry ""
        : () -> (!amdgcn.sgpr<2>, !amdgcn.sgpr<1>, !amdgcn.sgpr<1>, !amdgcn.sgpr<1>, !amdgcn.vgpr<1>)
  }
}

// -----

gpu.module @kernels {
  amdgcn.program "" with {kernel = "k", chip = "gfx90a", stage = "flat"} {
    // expected-error @+1 {{'amdgcn.v_mov_b64' does not exist on gfx90a}}
    amdgcn.v_mov_b64 "v[0:1] = 0"
  }
}

// -----

gpu.module @kernels {
  amdgcn.program "" with {kernel = "k", chip = "gfx942", stage = "flat"} {
    // expected-error @+1 {{has the malformed operand 'v300'}}
    amdgcn.v_mov_b32 "v0 = v300"
  }
}

// -----

gpu.module @kernels {
  amdgcn.program "" with {kernel = "k", chip = "gfx942", stage = "flat"} {
    // expected-error @+1 {{has the wrong number of operands}}
    amdgcn.v_add_u32 "v0 = v1"
  }
}

// -----

gpu.module @kernels {
  amdgcn.program "" with {kernel = "k", chip = "gfx942", stage = "flat"} {
    // expected-error @+1 {{has no place in a flat program}}
    amdgcn.add "v0 = v1, v2"
  }
}

// -----

gpu.module @kernels {
  // expected-error @+1 {{needs a `kernel`, a known `chip` and a `stage`}}
  amdgcn.program "" with {kernel = "k", chip = "gfx1100", stage = "flat"} {
    amdgcn.s_endpgm ""
  }
}
