// softmax(x * transpose(w) + bias), written as one op for each step.
func.func @main(%x: tensor<64x256xf16>, %w: tensor<100x256xf32>, %bias: tensor<100xf32>)
    -> tensor<64x100xf32> {
  %wide = arith.extf %x : tensor<64x256xf16> to tensor<64x256xf32>
  %blank = tensor.empty() : tensor<256x100xf32>
  %wt = linalg.transpose ins(%w : tensor<100x256xf32>) outs(%blank : tensor<256x100xf32>)
      permutation = [1, 0]
  %zeros = arith.constant dense<0.0> : tensor<64x100xf32>
  %product = linalg.matmul ins(%wide, %wt : tensor<64x256xf32>, tensor<256x100xf32>)
      outs(%zeros : tensor<64x100xf32>) -> tensor<64x100xf32>
  %rows = linalg.broadcast ins(%bias : tensor<100xf32>) outs(%zeros : tensor<64x100xf32>)
      dimensions = [0]
  %logits = arith.addf %product, %rows : tensor<64x100xf32>
  %result = linalg.softmax dimension(1) ins(%logits : tensor<64x100xf32>)
      outs(%zeros : tensor<64x100xf32>) -> tensor<64x100xf32>
  return %result : tensor<64x100xf32>
}
