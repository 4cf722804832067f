// The source of the modules beside it. Together its functions use every host instruction.
util.global private @weight = #stream.parameter.named<"model"::"weight"> : tensor<4x3xf32>
util.global private mutable @calls = 40 : i32

// exp(x * weight) + [1, 2, 3], and then the rows of that and of `y` in one tensor.
func.func @layer(%x: tensor<?x4xf32>, %y: tensor<?x?xf32>) -> tensor<?x3xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%rows) : tensor<?x3xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x3xf32>) -> tensor<?x3xf32>
  %w = util.global.load @weight : tensor<4x3xf32>
  %m = linalg.matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x3xf32>)
      outs(%zeros : tensor<?x3xf32>) -> tensor<?x3xf32>
  %e = math.exp %m : tensor<?x3xf32>
  %bias = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %b = linalg.broadcast ins(%bias : tensor<3xf32>) outs(%empty : tensor<?x3xf32>) dimensions = [0]
  %s = arith.addf %e, %b : tensor<?x3xf32>
  %r = tensor.concat dim(0) %s, %y : (tensor<?x3xf32>, tensor<?x?xf32>) -> tensor<?x3xf32>
  return %r : tensor<?x3xf32>
}

func.func @product(%a: tensor<256x128xf16>, %b: tensor<128x256xf16>, %c: tensor<256x256xf32>)
    -> tensor<256x256xf32> {
  %m = linalg.matmul ins(%a, %b : tensor<256x128xf16>, tensor<128x256xf16>)
      outs(%c : tensor<256x256xf32>) -> tensor<256x256xf32>
  return %m : tensor<256x256xf32>
}

// Writes the running count to the first sum(counts) elements of `x`.
func.func @loop(%x: tensor<6xi32>, %counts: tensor<3xi32>) -> tensor<6xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %zero = arith.constant dense<0> : tensor<i32>
  %sum = linalg.reduce { arith.addi } ins(%counts : tensor<3xi32>) outs(%zero : tensor<i32>)
      dimensions = [0]
  %count = tensor.extract %sum[] : tensor<i32>
  %end = arith.index_cast %count : i32 to index
  %r = scf.for %i = %c0 to %end step %c1 iter_args(%t = %x) -> tensor<6xi32> {
    %before = util.global.load @calls : i32
    %after = arith.addi %before, %one : i32
    util.global.store %after, @calls : i32
    %u = tensor.insert %after into %t[%i] : tensor<6xi32>
    scf.yield %u : tensor<6xi32>
  }
  return %r : tensor<6xi32>
}

func.func @packed(%x: tensor<5xi4>, %limit: f32) -> (tensor<5xi1>, tensor<5xbf16>) {
  %f = arith.sitofp %x : tensor<5xi4> to tensor<5xf32>
  %limits = tensor.splat %limit : tensor<5xf32>
  %below = arith.cmpf olt, %f, %limits : tensor<5xf32>
  %narrow = arith.truncf %f : tensor<5xf32> to tensor<5xbf16>
  return %below, %narrow : tensor<5xi1>, tensor<5xbf16>
}

func.func @checks(%yes: i32, %no: i32, %x: tensor<2xf32>) {
  check.expect_true(%yes) : i32
  check.expect_false(%no) : i32
  check.expect_eq_const(%x, dense<[1.0, 2.0]> : tensor<2xf32>) : tensor<2xf32>
  check.expect_almost_eq_const(%x, dense<[1.0, 2.25]> : tensor<2xf32>, atol 0.5) : tensor<2xf32>
  return
}

func.func @integers(%a: i32, %b: i32) -> (
    i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
    i32, i32, i1, i1, i1, i1, i1, i1, i32, i8, i64) {
  %addi = arith.addi %a, %b : i32
  %subi = arith.subi %a, %b : i32
  %muli = arith.muli %a, %b : i32
  %divsi = arith.divsi %a, %b : i32
  %divui = arith.divui %a, %b : i32
  %remsi = arith.remsi %a, %b : i32
  %remui = arith.remui %a, %b : i32
  %floordivsi = arith.floordivsi %a, %b : i32
  %ceildivsi = arith.ceildivsi %a, %b : i32
  %ceildivui = arith.ceildivui %a, %b : i32
  %minsi = arith.minsi %a, %b : i32
  %minui = arith.minui %a, %b : i32
  %maxsi = arith.maxsi %a, %b : i32
  %maxui = arith.maxui %a, %b : i32
  %andi = arith.andi %a, %b : i32
  %ori = arith.ori %a, %b : i32
  %xori = arith.xori %a, %b : i32
  %shli = arith.shli %a, %b : i32
  %shrsi = arith.shrsi %a, %b : i32
  %shrui = arith.shrui %a, %b : i32
  %eq = arith.cmpi eq, %a, %b : i32
  %ne = arith.cmpi ne, %a, %b : i32
  %slt = arith.cmpi slt, %a, %b : i32
  %sle = arith.cmpi sle, %a, %b : i32
  %ult = arith.cmpi ult, %a, %b : i32
  %ule = arith.cmpi ule, %a, %b : i32
  %select = arith.select %slt, %a, %b : i32
  %trunci = arith.trunci %a : i32 to i8
  %extui = arith.extui %a : i32 to i64
  return
    %addi, %subi, %muli, %divsi, %divui, %remsi, %remui, %floordivsi, %ceildivsi, %ceildivui,
    %minsi, %minui, %maxsi, %maxui, %andi, %ori, %xori, %shli, %shrsi, %shrui, %eq, %ne, %slt,
    %sle, %ult, %ule, %select, %trunci, %extui : i32, i32, i32, i32, i32, i32, i32, i32, i32,
    i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i1, i1, i1, i1, i1, i1, i32, i8, i64
}

util.global private mutable @rows = dense<1.0> : tensor<4x2xf32>

// Writes a row of an argument and of a global, and returns the global.
func.func @update(%row: tensor<2xf32>, %cache: tensor<4x2xf32>, %doubled: tensor<2xf32>, %i: index)
    -> (tensor<4x2xf32>, tensor<4x2xf32> {tw.updates = 1}, tensor<2xf32> {tw.updates = 2}) {
  %new = tensor.insert_slice %row into %cache[%i, 0] [1, 2] [1, 1]
      : tensor<2xf32> into tensor<4x2xf32>
  %twice = arith.addf %row, %row : tensor<2xf32>
  %before = util.global.load @rows : tensor<4x2xf32>
  %after = tensor.insert_slice %twice into %before[%i, 0] [1, 2] [1, 1]
      : tensor<2xf32> into tensor<4x2xf32>
  util.global.store %after, @rows : tensor<4x2xf32>
  return %after, %new, %twice : tensor<4x2xf32>, tensor<4x2xf32>, tensor<2xf32>
}

func.func @look_up(%table: !torch.vtensor<[4],f32>, %ids: !torch.vtensor<[2],si64>)
    -> !torch.vtensor<[2],f32> {
  %zero = torch.constant.int 0
  %found = torch.aten.index_select %table, %zero, %ids
      : !torch.vtensor<[4],f32>, !torch.int, !torch.vtensor<[2],si64> -> !torch.vtensor<[2],f32>
  return %found : !torch.vtensor<[2],f32>
}

func.func @small_floats(%a: tensor<2xf8E4M3FN>, %b: tensor<2xf4E2M1FN>) -> tensor<2xf32> {
  %x = arith.extf %a : tensor<2xf8E4M3FN> to tensor<2xf32>
  %y = arith.extf %b : tensor<2xf4E2M1FN> to tensor<2xf32>
  %r = arith.mulf %x, %y : tensor<2xf32>
  return %r : tensor<2xf32>
}
