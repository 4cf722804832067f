// IREE's ops, nested modules and the kinds of constant, with the results they must give.

module @library {
  util.func private @scale(%x: i32) -> i32 {
    %y = arith.addi %x, %x : i32
    util.return %y : i32
  }
}
module @program {
  util.global private @table {inlining_policy = #util.inline.never} = dense_resource<table> : tensor<3xi32>
  util.global private @derived : tensor<3xi32>
  util.global private mutable @counter = 5 : i32
  util.global private mutable @growing : tensor<?xi32> = dense<7> : tensor<2xi32>
  util.initializer {
    %t = util.global.load @table : tensor<3xi32>
    %d = arith.muli %t, %t : tensor<3xi32>
    util.global.store %d, @derived : tensor<3xi32>
    util.return
  }
  util.initializer {
    %d = util.global.load @derived : tensor<3xi32>
    %e = arith.addi %d, %d : tensor<3xi32>
    util.global.store %e, @derived : tensor<3xi32>
    util.return
  }
  func.func private @library.scale(i32) -> i32
  util.func private @scale(%x: i32) -> i32 {
    %y = arith.muli %x, %x : i32
    util.return %y : i32
  }

  util.func public @globals() attributes {iree.reflection = {a = "b"}} {
    %d = util.global.load immutable @derived : tensor<3xi32>
    check.expect_eq_const(%d, dense<[2, 8, 18]> : tensor<3xi32>) : tensor<3xi32>
    %g = util.global.load @growing : tensor<?xi32>
    %s = tensor.cast %g : tensor<?xi32> to tensor<2xi32>
    check.expect_eq_const(%s, dense<7> : tensor<2xi32>) : tensor<2xi32>
    %before = util.global.load @counter : i32
    %next = arith.addi %before, %before : i32
    util.global.store %next, @counter : i32
    %after = util.global.load @counter : i32
    %grew = arith.cmpi sgt, %after, %before : i32
    check.expect_true(%grew) : i1
    util.return
  }

  func.func @calls() {
    %three = util.unfoldable_constant 3 : i32
    %nine = util.call @scale(%three) : (i32) -> i32
    %eighteen = call @library.scale(%nine) : (i32) -> i32
    %wanted = arith.constant 18 : i32
    %hidden:2 = util.optimization_barrier %eighteen, %wanted : i32, i32
    %differs = arith.subi %hidden#0, %hidden#1 : i32
    check.expect_false(%differs) : i32
    return
  }

  func.func @bitcasts() {
    %bytes = util.unfoldable_constant dense<[[0, 0, 128, 63], [0, 0, 0, 192]]> : tensor<2x4xi8>
    %floats = flow.tensor.bitcast %bytes : tensor<2x4xi8> -> tensor<2xf32>
    check.expect_almost_eq_const(%floats, dense<[1.0, -2.0]> : tensor<2xf32>, atol 0.0, rtol 1.0e-9) : tensor<2xf32>
    %one = arith.constant 1 : index
    %two = arith.constant 2 : index
    %packed = flow.tensor.dynamic_constant dense<[0x21, 0x43]> : tensor<2xi8> -> tensor<?xi8>
    %nibbles = flow.tensor.bitcast %packed : tensor<?xi8>{%two} -> tensor<?x4xi4>{%one}
    %fixed = tensor.cast %nibbles : tensor<?x4xi4> to tensor<1x4xi4>
    check.expect_eq_const(%fixed, dense<[[1, 2, 3, 4]]> : tensor<1x4xi4>) : tensor<1x4xi4>
    return
  }

  func.func @sparse_constant() {
    %s = util.unfoldable_constant sparse<[[0, 1], [1, 0]], [5, 6]> : tensor<2x2xi32>
    check.expect_eq_const(%s, dense<[[0, 5], [6, 0]]> : tensor<2x2xi32>) : tensor<2x2xi32>
    %t = util.unfoldable_constant dense<[1, -3]> : tensor<2xi32>
    check.expect_all_true(%t) : tensor<2xi32>
    return
  }
}
{-#
  dialect_resources: {builtin: {table: "0x04000000010000000200000003000000"}}
#-}
