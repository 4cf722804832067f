func.func @main(%x: tensor<?xf32>, %factor: f32) -> tensor<?xf32> {
  %y = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%element: f32, %unused: f32) {
    %product = arith.mulf %element, %factor : f32
    linalg.yield %product : f32
  }
  return %y : tensor<?xf32>
}
