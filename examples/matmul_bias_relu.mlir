// relu(x * w + bias): three ops that become one matmul with a fused epilogue.
func.func @main(%x: tensor<512x768xf32>, %w: tensor<768x1024xf32>, %bias: tensor<1024xf32>)
    -> tensor<512x1024xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<512x1024xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<512x1024xf32>) -> tensor<512x1024xf32>
  %product = linalg.matmul ins(%x, %w : tensor<512x768xf32>, tensor<768x1024xf32>)
      outs(%init : tensor<512x1024xf32>) -> tensor<512x1024xf32>
  %result = linalg.generic {
      indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (n)>,
                       affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%product, %bias : tensor<512x1024xf32>, tensor<1024xf32>)
      outs(%empty : tensor<512x1024xf32>) {
  ^bb0(%p: f32, %b: f32, %unused: f32):
    %sum = arith.addf %p, %b : f32
    %relu = arith.maximumf %sum, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<512x1024xf32>
  return %result : tensor<512x1024xf32>
}
