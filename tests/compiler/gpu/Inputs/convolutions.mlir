// Convolutions whose images TMA cannot move, and whose channels are not last.
func.func @channels_first(%x: tensor<2x64x23x21xf16>, %w: tensor<72x64x3x3xf16>,
                          %y: tensor<2x72x23x21xf32>) -> tensor<2x72x23x21xf32> {
  %zero = arith.constant 0.0 : f16
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %i: index, %j: index):
    tensor.yield %zero : f16
  } : tensor<2x64x23x21xf16> to tensor<2x64x25x23xf16>
  %r = linalg.conv_2d_nchw_fchw ins(%padded, %w : tensor<2x64x25x23xf16>, tensor<72x64x3x3xf16>)
      outs(%y : tensor<2x72x23x21xf32>) -> tensor<2x72x23x21xf32>
  return %r : tensor<2x72x23x21xf32>
}

func.func @weight_gradient(%x: tensor<3x40x21x21xbf16>, %dy: tensor<3x136x19x19xbf16>,
                           %dw: tensor<136x40x3x3xf32>) -> tensor<136x40x3x3xf32> {
  %r = linalg.generic {
      indexing_maps = [affine_map<(k, c, r, s, n, p, q) -> (n, c, p + r, q + s)>,
                       affine_map<(k, c, r, s, n, p, q) -> (n, k, p, q)>,
                       affine_map<(k, c, r, s, n, p, q) -> (k, c, r, s)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel",
                        "reduction", "reduction", "reduction"]}
      ins(%x, %dy : tensor<3x40x21x21xbf16>, tensor<3x136x19x19xbf16>)
      outs(%dw : tensor<136x40x3x3xf32>) {
  ^bb0(%a: bf16, %b: bf16, %sum: f32):
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %product = arith.mulf %wide_a, %wide_b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<136x40x3x3xf32>
  return %r : tensor<136x40x3x3xf32>
}

// The first rows of its first tile are known to be padding throughout the first step.
func.func @padding_first(%x: tensor<1x5x9x9x8xf16>, %w: tensor<3x5x3x8x16xf16>,
                         %y: tensor<1x2x2x4x16xf32>) -> tensor<1x2x2x4x16xf32> {
  %zero = arith.constant 0.0 : f16
  %padded = tensor.pad %x low[0, 1, 1, 1, 0] high[0, 0, 0, 2, 0] {
  ^bb0(%n: index, %d: index, %i: index, %j: index, %c: index):
    tensor.yield %zero : f16
  } : tensor<1x5x9x9x8xf16> to tensor<1x6x10x12x8xf16>
  %r = linalg.conv_3d_ndhwc_dhwcf {strides = dense<[1, 3, 2]> : tensor<3xi64>,
                                   dilations = dense<[2, 1, 2]> : tensor<3xi64>}
      ins(%padded, %w : tensor<1x6x10x12x8xf16>, tensor<3x5x3x8x16xf16>)
      outs(%y : tensor<1x2x2x4x16xf32>) -> tensor<1x2x2x4x16xf32>
  return %r : tensor<1x2x2x4x16xf32>
}
