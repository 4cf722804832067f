// A workaround's test fails when its fault is gone. Then remove both.
// 0 - 0 is +0, whose reciprocal is +inf.
// DEFINE: %{run} = tilewright run %s --target=gfx950 --backend=llvm --device=emulator --input=7xf16=0
// RUN: %{run} | FileCheck %s --check-prefix=ON
// RUN: %{run} --no-workaround=amdgpu-zero-minus | FileCheck %s --check-prefix=OFF

// ON: 7xf16=INF INF INF INF INF INF INF
// OFF: 7xf16=-INF

func.func @f(%x: tensor<7xf16>) -> tensor<7xf16> {
  %zero = arith.constant dense<0.0> : tensor<7xf16>
  %one = arith.constant dense<1.0> : tensor<7xf16>
  %difference = arith.subf %zero, %x : tensor<7xf16>
  %reciprocal = arith.divf %one, %difference : tensor<7xf16>
  return %reciprocal : tensor<7xf16>
}
