// A workaround's test fails when its fault is gone. Then remove both.
// RUN: tilewright verify %s --target=gfx942 --backend=llvm
// RUN: rm -rf %t && mkdir %t
// RUN: env TMPDIR=%t not tilewright compile %s --target=gfx942 --backend=llvm --no-workaround=amdgpu-tanh \
// RUN:   -o %t/off.twm 2>&1 | FileCheck %s

// CHECK: internal error: LLVM: no libcall available for ftanh

func.func @f(%x: tensor<67xf32>, %y: tensor<67xf32>) -> tensor<67xf32> {
  %r = math.tanh %x : tensor<67xf32>
  return %r : tensor<67xf32>
}
