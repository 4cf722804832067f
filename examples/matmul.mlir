// One matmul, which docs/guides/tutorial-matmul.md follows to machine code.
func.func @main(%a: tensor<384x512xf32>, %b: tensor<512x256xf32>) -> tensor<384x256xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<384x256xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<384x256xf32>) -> tensor<384x256xf32>
  %c = linalg.matmul ins(%a, %b : tensor<384x512xf32>, tensor<512x256xf32>)
      outs(%init : tensor<384x256xf32>) -> tensor<384x256xf32>
  return %c : tensor<384x256xf32>
}
