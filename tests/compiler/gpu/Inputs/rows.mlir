// Products with quantised weights, whose teams take several rows, and rows that span a cluster.
#all = affine_map<(i, g, k) -> (i, g, k)>
#group = affine_map<(i, g, k) -> (i, g)>
#vector = affine_map<(i, g, k) -> (g, k)>
#whole = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, g, k) -> (i)>

func.func @unsigned_i4(%w: tensor<9739x3x32xi4>, %s: tensor<9739x3xf32>, %x: tensor<3x32xf32>,
                       %y: tensor<9739xf32>) -> tensor<9739xf32> {
  %r = linalg.generic {indexing_maps = [#all, #group, #vector, #row],
                       iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%w, %s, %x : tensor<9739x3x32xi4>, tensor<9739x3xf32>, tensor<3x32xf32>)
      outs(%y : tensor<9739xf32>) {
  ^bb0(%weight: i4, %scale: f32, %input: f32, %sum: f32):
    %wide = arith.extui %weight : i4 to i32
    %real = arith.sitofp %wide : i32 to f32
    %scaled = arith.mulf %real, %scale : f32
    %product = arith.mulf %scaled, %input : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<9739xf32>
  return %r : tensor<9739xf32>
}

func.func @signed_i4(%w: tensor<5x40x64xi4>, %s: tensor<5x40xf16>, %x: tensor<40x64xf16>,
                     %y: tensor<5xf16>) -> tensor<5xf16> {
  %r = linalg.generic {indexing_maps = [#all, #group, #vector, #row],
                       iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%w, %s, %x : tensor<5x40x64xi4>, tensor<5x40xf16>, tensor<40x64xf16>)
      outs(%y : tensor<5xf16>) {
  ^bb0(%weight: i4, %scale: f16, %input: f16, %sum: f16):
    %real = arith.sitofp %weight : i4 to f16
    %scaled = arith.mulf %scale, %real : f16
    %product = arith.mulf %input, %scaled : f16
    %next = arith.addf %sum, %product : f16
    linalg.yield %next : f16
  } -> tensor<5xf16>
  return %r : tensor<5xf16>
}

func.func @bytes(%w: tensor<2500x2x48xi8>, %x: tensor<2x48xf32>, %y: tensor<2500xf32>)
    -> tensor<2500xf32> {
  %r = linalg.generic {indexing_maps = [#all, #vector, #row],
                       iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%w, %x : tensor<2500x2x48xi8>, tensor<2x48xf32>) outs(%y : tensor<2500xf32>) {
  ^bb0(%weight: i8, %input: f32, %sum: f32):
    %signed = arith.sitofp %weight : i8 to f32
    %unsigned = arith.uitofp %weight : i8 to f32
    %both = arith.addf %signed, %unsigned : f32
    %product = arith.mulf %both, %input : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<2500xf32>
  return %r : tensor<2500xf32>
}

func.func @long_rows(%x: tensor<65x40008xf16>, %initial: tensor<65xf32>) -> tensor<65x40008xf16> {
  %sums = linalg.reduce ins(%x : tensor<65x40008xf16>) outs(%initial : tensor<65xf32>)
      dimensions = [1] (%element: f16, %sum: f32) {
    %wide = arith.extf %element : f16 to f32
    %next = arith.addf %sum, %wide : f32
    linalg.yield %next : f32
  }
  %empty = tensor.empty() : tensor<65x40008xf16>
  %r = linalg.generic {indexing_maps = [#whole, affine_map<(i, j) -> (i)>, #whole],
                       iterator_types = ["parallel", "parallel"]}
      ins(%x, %sums : tensor<65x40008xf16>, tensor<65xf32>) outs(%empty : tensor<65x40008xf16>) {
  ^bb0(%element: f16, %sum: f32, %unused: f16):
    %narrow = arith.truncf %sum : f32 to f16
    %centred = arith.subf %element, %narrow : f16
    linalg.yield %centred : f16
  } -> tensor<65x40008xf16>
  return %r : tensor<65x40008xf16>
}

func.func @transpose(%x: tensor<520x1032xf16>, %y: tensor<1032x520xf16>) -> tensor<1032x520xf16> {
  %r = linalg.transpose ins(%x : tensor<520x1032xf16>) outs(%y : tensor<1032x520xf16>)
      permutation = [1, 0]
  return %r : tensor<1032x520xf16>
}
