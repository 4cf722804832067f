// A workaround's test fails when its fault is gone. Then remove both.
// The right half of each row is padding, so that register's part of the mask is all false. LLVM
// makes a plain load of it, and then aborts on that load's unknown size.
// DEFINE: %{compile} = env TMPDIR=%t tilewright compile %s --triple=x86_64-linux-gnu --cpu=x86-64-v3 -o %t/m.twm
// RUN: rm -rf %t && mkdir %t
// RUN: %{compile}
// RUN: not %{compile} --no-workaround=x86-constant-mask 2>&1 | FileCheck %s
// RUN: tilewright verify %s

// CHECK: Cannot implicitly convert a scalable size

func.func @f(%x: tensor<5x6xf32>) -> tensor<12x16xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[3, 2] high[4, 8] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<5x6xf32> to tensor<12x16xf32>
  return %padded : tensor<12x16xf32>
}
