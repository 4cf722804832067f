// A workaround's test fails when its fault is gone. Then remove both.
// RUN: tilewright verify %s --target=gfx942 --backend=llvm
// RUN: rm -rf %t && mkdir %t
// RUN: env TMPDIR=%t not tilewright compile %s --target=gfx942 --backend=llvm --no-workaround=amdgpu-f64-sine \
// RUN:   -o %t/off.twm 2>&1 | FileCheck %s

// CHECK: internal error: LLVM: Cannot select: {{.*}} fsin

func.func @f(%x: tensor<67xf64>, %y: tensor<67xf64>) -> tensor<67xf64> {
  %r = math.sin %x : tensor<67xf64>
  return %r : tensor<67xf64>
}
