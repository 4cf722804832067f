// Spellings that no call in aten_cases.py has: literals, lists, symbols, and torch mixed with linalg.
module @exported {
  util.func private @doubled(%x: tensor<?xi32>) -> tensor<?xi32> {
    %0 = linalg.add ins(%x, %x : tensor<?xi32>, tensor<?xi32>) outs(%x : tensor<?xi32>) -> tensor<?xi32>
    util.return %0 : tensor<?xi32>
  }

  func.func @mixed(%x: !torch.vtensor<[?],si32>) -> (!torch.vtensor<[?],si32>, !torch.vtensor<[2],ui8>) {
    %0 = torch_c.to_builtin_tensor %x : !torch.vtensor<[?],si32> -> tensor<?xi32>
    %1 = util.call @doubled(%0) : (tensor<?xi32>) -> tensor<?xi32>
    %2 = torch_c.from_builtin_tensor %1 : tensor<?xi32> -> !torch.vtensor<[?],si32>
    %3 = torch.vtensor.literal(dense_resource<offsets> : tensor<3xsi32>) : !torch.vtensor<[3],si32>
    %4 = torch.tensor_static_info_cast %3 : !torch.vtensor<[3],si32> to !torch.vtensor<[?],si32>
    %one = torch.constant.number 1
    %5 = torch.operator "torch.aten.add.Tensor"(%2, %4, %one) : (!torch.vtensor<[?],si32>, !torch.vtensor<[?],si32>, !torch.int) -> !torch.vtensor<[?],si32>
    %6 = torch.vtensor.literal(dense<[200, 7]> : tensor<2xui8>) : !torch.vtensor<[2],ui8>
    %7 = "torch.aten.clone"(%6) : (!torch.vtensor<[2],ui8>) -> !torch.vtensor<[2],ui8>
    return %5, %7 : !torch.vtensor<[?],si32>, !torch.vtensor<[2],ui8>
  }

  func.func @scaled(%a: !torch.vtensor<[1,2],f8E4M3FN>, %b: !torch.vtensor<[2,1],f8E5M2>, %s: !torch.vtensor<[],f32>)
      -> (!torch.vtensor<[1,1],f32>, !torch.vtensor<[1,1],f8E4M3FN>) {
    %none = torch.constant.none
    %zero = torch.constant.int 0
    %0 = torch.aten._scaled_mm %a, %b, %s, %s : !torch.vtensor<[1,2],f8E4M3FN>, !torch.vtensor<[2,1],f8E5M2>, !torch.vtensor<[],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[1,1],f32>
    %scales = torch.prim.ListConstruct %s : (!torch.vtensor<[],f32>) -> !torch.list<vtensor>
    %kinds = torch.prim.ListConstruct %zero : (!torch.int) -> !torch.list<int>
    %1 = torch.operator "torch.aten._scaled_mm_v2"(%a, %b, %scales, %kinds, %kinds, %scales, %kinds, %kinds, %none) : (!torch.vtensor<[1,2],f8E4M3FN>, !torch.vtensor<[2,1],f8E5M2>, !torch.list<vtensor>, !torch.list<int>, !torch.list<int>, !torch.list<vtensor>, !torch.list<int>, !torch.list<int>, !torch.none) -> !torch.vtensor<[1,1],f8E4M3FN>
    return %0, %1 : !torch.vtensor<[1,1],f32>, !torch.vtensor<[1,1],f8E4M3FN>
  }

  func.func @numbers(%i: i64, %f: f64, %b: i1) -> (i64, f64, i1) {
    %0 = torch_c.from_i64 %i
    %1 = torch_c.from_f64 %f
    %2 = torch_c.from_i1 %b
    %message = torch.constant.str "the number is too large"
    %nine = torch.constant.int 9
    %none = torch.constant.none
    %small = torch.aten.lt.int %0, %nine : !torch.int, !torch.int -> !torch.bool
    torch.aten._assert_scalar %small, %message : !torch.bool, !torch.str
    torch.runtime.assert %2, "the flag is not set"
    %zero = torch.constant.int 0
    torch.aten.sym_constrain_range %0, %zero, %none : !torch.int, !torch.int, !torch.none
    torch.aten.sym_constrain_range_for_size %0, %none, %nine : !torch.int, !torch.none, !torch.int
    %list = torch.prim.ListConstruct %nine, %0 : (!torch.int, !torch.int) -> !torch.list<int>
    %last = torch.constant.int -1
    %3 = torch.aten.__getitem__.t %list, %last : !torch.list<int>, !torch.int -> !torch.int
    %half = torch.constant.float 5.000000e-01
    %4 = torch.aten.mul.float %1, %half : !torch.float, !torch.float -> !torch.float
    %5 = torch_c.to_i64 %3
    %6 = torch_c.to_f64 %4
    %7 = torch_c.to_i1 %small
    return %5, %6, %7 : i64, f64, i1
  }

  func.func @asserted(%x: !torch.vtensor<[1],f32>, %y: !torch.vtensor<[],i1>) {
    %message = torch.constant.str "y is false"
    torch.aten._assert_async %x : !torch.vtensor<[1],f32>
    torch.aten._assert_async.msg %y, %message : !torch.vtensor<[],i1>, !torch.str
    return
  }

  // Each even place of %y takes an element of %x, and then the first half is read back.
  func.func @symbols(%x: !torch.vtensor<[?],f32>, %y: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
    %s = torch.symbolic_int "s0" {min_val = 2, max_val = 4} : !torch.int
    %t = torch.symbolic_int "2*s0" {min_val = 4, max_val = 8} : !torch.int
    torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
    torch.bind_symbolic_shape %y, [%s], affine_map<()[s0] -> (s0 * 2)> : !torch.vtensor<[?],f32>
    %none = torch.constant.none
    %false = torch.constant.bool false
    %cpu = torch.constant.device "cpu"
    %zero = torch.constant.int 0
    %one = torch.constant.int 1
    %two = torch.constant.int 2
    %long = torch.constant.int 4
    torch.aten._assert_tensor_metadata %x, %none, %none, %none, %cpu, %none : !torch.vtensor<[?],f32>, !torch.none, !torch.none, !torch.none, !torch.Device, !torch.none
    %0 = torch.prims.iota %s, %zero, %two, %long, %cpu, %false : !torch.int, !torch.int, !torch.int, !torch.int, !torch.Device, !torch.bool -> !torch.vtensor<[?],si64>
    torch.bind_symbolic_shape %0, [%s], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],si64>
    %1 = torch.derefine %0 : !torch.vtensor<[?],si64> to !torch.optional<vtensor>
    %2 = torch.prim.ListConstruct %1 : (!torch.optional<vtensor>) -> !torch.list<optional<vtensor>>
    %3 = torch.aten.index_put.hacked_twin %y, %2, %x, %false : !torch.vtensor<[?],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[?],f32>, !torch.bool -> !torch.vtensor<[?],f32>
    %4 = torch.prims.iota %s, %zero, %one, %long, %cpu, %false : !torch.int, !torch.int, !torch.int, !torch.int, !torch.Device, !torch.bool -> !torch.vtensor<[?],si64>
    %5 = torch.prim.ListConstruct %4 : (!torch.vtensor<[?],si64>) -> !torch.list<vtensor>
    %6 = torch.aten.index.Tensor_hacked_twin %3, %5 : !torch.vtensor<[?],f32>, !torch.list<vtensor> -> !torch.vtensor<[?],f32>
    %7 = torch.prim.ListConstruct %6 : (!torch.vtensor<[?],f32>) -> !torch.list<vtensor>
    %8 = torch.prim.ListUnpack %7 : !torch.list<vtensor> -> !torch.vtensor<[?],f32>
    %unused = torch.prim.NumToTensor.Scalar %s : !torch.int -> !torch.vtensor<[],si64>
    return %8 : !torch.vtensor<[?],f32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      offsets: "0x040000000A00000014000000FFFFFFFF"
    }
  }
#-}
