// A workaround's test fails when its fault is gone. Then remove both.
// The last of a row's 65 bytes is stored alone. Four bytes there would reach into the next row.
// DEFINE: %{compile} = tilewright compile %s --triple=x86_64-linux-gnu --cpu=x86-64-v4 -o %t/m.twm
// DEFINE: %{wide_store} = grep -E 'vmov(d|ss)\s+.xmm[0-9]+, .*\('
// RUN: rm -rf %t
// RUN: %{compile} --dump-dir=%t/on
// RUN: cat %t/on/*.s | not %{wide_store}
// RUN: %{compile} --dump-dir=%t/off --no-workaround=x86-narrowing-store
// RUN: cat %t/off/*.s | %{wide_store}
// RUN: tilewright verify %s

func.func @f(%a: tensor<2x2xi16>, %b: tensor<2x65xi16>, %bias: tensor<65xi32>)
    -> tensor<2x65xi8> {
  %zeros = arith.constant dense<0> : tensor<2x65xi32>
  %sums = linalg.matmul ins(%a, %b : tensor<2x2xi16>, tensor<2x65xi16>)
      outs(%zeros : tensor<2x65xi32>) -> tensor<2x65xi32>
  %rows = linalg.broadcast ins(%bias : tensor<65xi32>) outs(%zeros : tensor<2x65xi32>) dimensions = [0]
  %wide = arith.addi %sums, %rows : tensor<2x65xi32>
  %bytes = arith.trunci %wide : tensor<2x65xi32> to tensor<2x65xi8>
  return %bytes : tensor<2x65xi8>
}
