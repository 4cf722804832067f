// softmax(q * transpose(k)) * v for 8 heads, with a dynamic number of keys.
func.func @main(%q: tensor<8x256x64xf32>, %k: tensor<8x?x64xf32>, %v: tensor<8x?x64xf32>)
    -> tensor<8x256x64xf32> {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1 : index
  %keys = tensor.dim %k, %one : tensor<8x?x64xf32>
  %blank = tensor.splat %zero[%keys] : tensor<8x256x?xf32>
  %scores = linalg.batch_matmul_transpose_b ins(%q, %k : tensor<8x256x64xf32>, tensor<8x?x64xf32>)
      outs(%blank : tensor<8x256x?xf32>) -> tensor<8x256x?xf32>
  %weights = linalg.softmax dimension(2) ins(%scores : tensor<8x256x?xf32>)
      outs(%blank : tensor<8x256x?xf32>) -> tensor<8x256x?xf32>
  %zeros = arith.constant dense<0.0> : tensor<8x256x64xf32>
  %result = linalg.batch_matmul ins(%weights, %v : tensor<8x256x?xf32>, tensor<8x?x64xf32>)
      outs(%zeros : tensor<8x256x64xf32>) -> tensor<8x256x64xf32>
  return %result : tensor<8x256x64xf32>
}
