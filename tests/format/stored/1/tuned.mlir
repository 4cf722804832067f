// The kernels that the tuning files beside it name: one of each kind of key.
func.func @product(%a: tensor<512x2048xf16>, %b: tensor<2048x768xf16>, %c: tensor<512x768xf32>)
    -> tensor<512x768xf32> {
  %m = linalg.matmul ins(%a, %b : tensor<512x2048xf16>, tensor<2048x768xf16>)
      outs(%c : tensor<512x768xf32>) -> tensor<512x768xf32>
  return %m : tensor<512x768xf32>
}

func.func @dynamic(%a: tensor<?x1024xi8>, %b: tensor<512x1024xi8>, %c: tensor<?x512xi32>)
    -> tensor<?x512xi32> {
  %m = linalg.matmul_transpose_b ins(%a, %b : tensor<?x1024xi8>, tensor<512x1024xi8>)
      outs(%c : tensor<?x512xi32>) -> tensor<?x512xi32>
  return %m : tensor<?x512xi32>
}

func.func @window(%x: tensor<2x64x34x34xbf16>, %f: tensor<128x64x3x3xbf16>,
                  %y: tensor<2x128x32x32xf32>) -> tensor<2x128x32x32xf32> {
  %c = linalg.conv_2d_nchw_fchw ins(%x, %f : tensor<2x64x34x34xbf16>, tensor<128x64x3x3xbf16>)
      outs(%y : tensor<2x128x32x32xf32>) -> tensor<2x128x32x32xf32>
  return %c : tensor<2x128x32x32xf32>
}

func.func @rows(%x: tensor<300x4096xf32>) -> tensor<300x4096xf32> {
  %s = linalg.softmax dimension(1) ins(%x : tensor<300x4096xf32>) outs(%x : tensor<300x4096xf32>)
      -> tensor<300x4096xf32>
  return %s : tensor<300x4096xf32>
}

func.func @attention(%q: !torch.vtensor<[2,4,512,64],f16>, %k: !torch.vtensor<[2,4,256,64],f16>,
                     %v: !torch.vtensor<[2,4,256,64],f16>) -> !torch.vtensor<[2,4,512,64],f16> {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %false = torch.constant.bool false
  %a = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %zero, %false, %none, %false
      : !torch.vtensor<[2,4,512,64],f16>, !torch.vtensor<[2,4,256,64],f16>,
        !torch.vtensor<[2,4,256,64],f16>, !torch.none, !torch.float, !torch.bool, !torch.none,
        !torch.bool -> !torch.vtensor<[2,4,512,64],f16>
  return %a : !torch.vtensor<[2,4,512,64],f16>
}
