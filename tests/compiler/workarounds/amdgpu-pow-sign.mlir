// A workaround's test fails when its fault is gone. Then remove both.
// RUN: tilewright verify %s --target=gfx942 --backend=llvm --input=67xf32=-2 --input=67xf32=3
// RUN: not tilewright verify %s --target=gfx942 --backend=llvm --input=67xf32=-2 --input=67xf32=3 \
// RUN:   --no-workaround=amdgpu-pow-sign 2>&1 | FileCheck %s

// CHECK: nan, but the reference has -8

func.func @f(%x: tensor<67xf32>, %y: tensor<67xf32>) -> tensor<67xf32> {
  %r = math.powf %x, %y : tensor<67xf32>
  return %r : tensor<67xf32>
}
