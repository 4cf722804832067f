// A workaround's test fails when its fault is gone. Then remove both.
// The fault depends on ptxas's register allocation, so a change to this kernel's code may hide it too.
// REQUIRES: hopper-gpu
// DEFINE: %{verify} = tilewright verify %s --target=sm_90 \
// DEFINE:   --plan=relayout=0,tile_m=64,tile_n=64,split=4
// RUN: %{verify}
// RUN: not %{verify} --no-workaround=ptxas-high-product

func.func @backward_weights(%input: tensor<1x64x27x27xf32>, %output_gradient: tensor<1x192x27x27xf32>) -> tensor<192x64x5x5xf32> {
  %zero_f32 = arith.constant 0.0 : f32
  %0 = tensor.pad %input low[0, 0, 2, 2] high[0, 0, 2, 2] {
  ^bb0(%i0: index, %i1: index, %i2: index, %i3: index):
    tensor.yield %zero_f32 : f32
  } : tensor<1x64x27x27xf32> to tensor<1x64x31x31xf32>
  %1 = tensor.empty() : tensor<192x64x5x5xf32>
  %2 = linalg.fill ins(%zero_f32 : f32) outs(%1 : tensor<192x64x5x5xf32>) -> tensor<192x64x5x5xf32>
  %3 = linalg.generic {
      indexing_maps = [affine_map<(k, c, fh, fw, n, oh, ow) -> (n, c, oh + fh, ow + fw)>,
                       affine_map<(k, c, fh, fw, n, oh, ow) -> (n, k, oh, ow)>,
                       affine_map<(k, c, fh, fw, n, oh, ow) -> (k, c, fh, fw)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}
      ins(%0, %output_gradient : tensor<1x64x31x31xf32>, tensor<1x192x27x27xf32>) outs(%2 : tensor<192x64x5x5xf32>) {
  ^bb0(%in0: f32, %in1: f32, %out: f32):
    %mul = arith.mulf %in0, %in1 : f32
    %add = arith.addf %out, %mul : f32
    linalg.yield %add : f32
  } -> tensor<192x64x5x5xf32>
  return %3 : tensor<192x64x5x5xf32>
}
