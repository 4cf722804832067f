// A padded 3x3 convolution whose filter is a parameter, scaled before it is used.
util.global private @filter = #flow.parameter.named<"model"::"filter"> : tensor<3x3x32x64xf32>

func.func @main(%image: tensor<1x28x28x32xf32>) -> tensor<1x28x28x64xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %image low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n: index, %h: index, %w: index, %c: index):
    tensor.yield %zero : f32
  } : tensor<1x28x28x32xf32> to tensor<1x30x30x32xf32>
  %filter = util.global.load @filter : tensor<3x3x32x64xf32>
  %half = arith.constant dense<0.5> : tensor<3x3x32x64xf32>
  %scaled = arith.mulf %filter, %half : tensor<3x3x32x64xf32>
  %zeros = arith.constant dense<0.0> : tensor<1x28x28x64xf32>
  %result = linalg.conv_2d_nhwc_hwcf
      ins(%padded, %scaled : tensor<1x30x30x32xf32>, tensor<3x3x32x64xf32>)
      outs(%zeros : tensor<1x28x28x64xf32>) -> tensor<1x28x28x64xf32>
  return %result : tensor<1x28x28x64xf32>
}
