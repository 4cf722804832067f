// Upstream ops outside the core form, with the results they must give.

func.func @generate_and_splat() {
  %n = util.unfoldable_constant 3 : index
  %g = tensor.generate %n {
  ^bb0(%i: index):
    %table = arith.constant dense<[10, 20, 30]> : tensor<3xi32>
    %x = tensor.extract %table[%i] : tensor<3xi32>
    tensor.yield %x : i32
  } : tensor<?xi32>
  %one = arith.constant 1 : i32
  %s = tensor.splat %one[%n] : tensor<?xi32>
  %sum = arith.addi %g, %s : tensor<?xi32>
  %r = tensor.cast %sum : tensor<?xi32> to tensor<3xi32>
  check.expect_eq_const(%r, dense<[11, 21, 31]> : tensor<3xi32>) : tensor<3xi32>
  return
}

func.func @gather_and_scatter() {
  %a = util.unfoldable_constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %at = util.unfoldable_constant dense<[[2], [0]]> : tensor<2x1xi32>
  %kept = tensor.gather %a[%at] gather_dims([1]) : (tensor<2x3xi32>, tensor<2x1xi32>) -> tensor<2x2x1xi32>
  check.expect_eq_const(%kept, dense<[[[3], [6]], [[1], [4]]]> : tensor<2x2x1xi32>) : tensor<2x2x1xi32>
  %dropped = tensor.gather %a[%at] gather_dims([1]) : (tensor<2x3xi32>, tensor<2x1xi32>) -> tensor<2x2xi32>
  check.expect_eq_const(%dropped, dense<[[3, 6], [1, 4]]> : tensor<2x2xi32>) : tensor<2x2xi32>
  %zero = arith.constant dense<0> : tensor<2x3xi32>
  %back = tensor.scatter %dropped into %zero[%at] scatter_dims([1]) unique : (tensor<2x2xi32>, tensor<2x3xi32>, tensor<2x1xi32>) -> tensor<2x3xi32>
  check.expect_eq_const(%back, dense<[[1, 0, 3], [4, 0, 6]]> : tensor<2x3xi32>) : tensor<2x3xi32>
  return
}

func.func @bitcast_and_select() {
  %a = util.unfoldable_constant dense<[0x3F800000, 0x40000000]> : tensor<2xui32>
  %f = tensor.bitcast %a : tensor<2xui32> to tensor<2xf32>
  %g = math.sqrt %f : tensor<2xf32>
  %yes = util.unfoldable_constant true
  %whole = arith.select %yes, %f, %g : tensor<2xf32>
  check.expect_eq_const(%whole, dense<[1.0, 2.0]> : tensor<2xf32>) : tensor<2xf32>
  %mask = util.unfoldable_constant dense<[true, false]> : tensor<2xi1>
  %each = arith.select %mask, %f, %g : tensor<2xi1>, tensor<2xf32>
  check.expect_almost_eq_const(%each, dense<[1.0, 1.41421]> : tensor<2xf32>) : tensor<2xf32>
  return
}

func.func @map_reduce_broadcast() {
  %a = util.unfoldable_constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %e = tensor.empty() : tensor<2x2xi32>
  %m = linalg.map { arith.muli } ins(%a, %a : tensor<2x2xi32>, tensor<2x2xi32>) outs(%e : tensor<2x2xi32>)
  %z = arith.constant dense<0> : tensor<2xi32>
  %r = linalg.reduce { arith.addi } ins(%m : tensor<2x2xi32>) outs(%z : tensor<2xi32>) dimensions = [1]
  %b = linalg.broadcast ins(%r : tensor<2xi32>) outs(%e : tensor<2x2xi32>) dimensions = [0]
  check.expect_eq_const(%b, dense<[[5, 25], [5, 25]]> : tensor<2x2xi32>) : tensor<2x2xi32>
  return
}

func.func @softmax_of_large_halves() {
  %a = util.unfoldable_constant dense<[[1000.0, 0.0], [1000.0, -1000.0]]> : tensor<2x2xf16>
  %e = tensor.empty() : tensor<2x2xf16>
  %s = linalg.softmax dimension(0) ins(%a : tensor<2x2xf16>) outs(%e : tensor<2x2xf16>) -> tensor<2x2xf16>
  check.expect_eq_const(%s, dense<[[0.5, 1.0], [0.5, 0.0]]> : tensor<2x2xf16>) : tensor<2x2xf16>
  return
}

func.func @index_arithmetic() {
  %n = util.unfoldable_constant 23 : index
  %five = index.constant 5
  %quotient = index.ceildivs %n, %five
  %least = affine.min affine_map<(a, b) -> (a - 20, b, 9)>(%n, %quotient)
  %most = affine.max affine_map<(a) -> (a mod 4, 1)>(%n)
  %parts:2 = affine.delinearize_index %n into (5, 7) : index, index
  %whole = affine.linearize_index [%parts#1, %parts#0] by (7, 5) : index
  %less = index.cmp slt(%least, %quotient)
  %all = tensor.from_elements %quotient, %least, %most, %parts#0, %parts#1, %whole : tensor<6xindex>
  %narrow = arith.index_cast %all : tensor<6xindex> to tensor<6xi32>
  check.expect_eq_const(%narrow, dense<[5, 3, 3, 3, 2, 13]> : tensor<6xi32>) : tensor<6xi32>
  check.expect_true(%less) : i1
  return
}

func.func @forall_and_parallel() {
  %a = util.unfoldable_constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %e = tensor.empty() : tensor<4xi32>
  %r = scf.forall (%i) = (0) to (4) step (2) shared_outs(%out = %e) -> tensor<4xi32> {
    %part = tensor.extract_slice %a[%i] [2] [1] : tensor<4xi32> to tensor<2xi32>
    %square = arith.muli %part, %part : tensor<2xi32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %square into %out[%i] [2] [1] : tensor<2xi32> into tensor<4xi32>
    }
  }
  check.expect_eq_const(%r, dense<[1, 4, 9, 16]> : tensor<4xi32>) : tensor<4xi32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %start = arith.constant -30 : i32
  %total = scf.parallel (%i) = (%c0) to (%c4) step (%c1) init (%start) -> i32 {
    %x = tensor.extract %r[%i] : tensor<4xi32>
    scf.reduce(%x : i32) {
    ^bb0(%p: i32, %q: i32):
      %s = arith.addi %p, %q : i32
      scf.reduce.return %s : i32
    }
  }
  check.expect_false(%total) : i32
  return
}

func.func private @choose(%n: index) -> i32 {
  %r = scf.index_switch %n -> i32
  case 7 {
    %x = arith.constant 70 : i32
    scf.yield %x : i32
  }
  case 2 {
    %x = scf.execute_region -> i32 {
      %y = arith.constant 20 : i32
      scf.yield %y : i32
    }
    scf.yield %x : i32
  }
  default {
    %x = arith.constant -1 : i32
    scf.yield %x : i32
  }
  return %r : i32
}

func.func @switch() {
  %labels = util.unfoldable_constant dense<[2, 3, 7]> : tensor<3xindex>
  %e = tensor.empty() : tensor<3xi32>
  %r = linalg.map ins(%labels : tensor<3xindex>) outs(%e : tensor<3xi32>) (%n: index, %out: i32) {
    %x = func.call @choose(%n) : (index) -> i32
    linalg.yield %x : i32
  }
  check.expect_eq_const(%r, dense<[20, -1, 70]> : tensor<3xi32>) : tensor<3xi32>
  return
}

func.func private @double(%a: tensor<2xi32>, %times: i32) -> tensor<2xi32> {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  cf.br ^test(%a, %times : tensor<2xi32>, i32)
^test(%x: tensor<2xi32>, %left: i32):
  %done = arith.cmpi eq, %left, %zero : i32
  cf.cond_br %done, ^exit, ^body
^body:
  %y = arith.addi %x, %x : tensor<2xi32>
  %fewer = arith.subi %left, %one : i32
  cf.br ^test(%y, %fewer : tensor<2xi32>, i32)
^exit:
  return %x : tensor<2xi32>
}

func.func @branches() {
  %a = util.unfoldable_constant dense<[1, 3]> : tensor<2xi32>
  %times = util.unfoldable_constant 3 : i32
  %r = call @double(%a, %times) : (tensor<2xi32>, i32) -> tensor<2xi32>
  check.expect_eq_const(%r, dense<[8, 24]> : tensor<2xi32>) : tensor<2xi32>
  return
}
