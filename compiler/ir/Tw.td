// Our tensor-level ops: what programs say that upstream MLIR has no op for.

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tw_Dialect : Dialect {
  let name = "tw";
  let cppNamespace = "::tw::ir";
  let useDefaultAttributePrinterParser = 1;
}

class Tw_Op<string mnemonic, list<Trait> traits = []> : Op<Tw_Dialect, mnemonic, traits>;

def Tw_ParameterAttr : AttrDef<Tw_Dialect, "Parameter"> {
  let summary = "A tensor that stays in the user's parameter files";
  let description = [{
    Small floats and unsigned integers are stored as signless integers, so `source_types` keeps
    what a file's entry is checked against: the element type that the source declares, and then
    any small floats that it bitcasts such integers to.
  }];
  let mnemonic = "parameter";
  let parameters = (ins StringRefParameter<>:$scope, StringRefParameter<>:$key,
                        OptionalParameter<"::mlir::ArrayAttr">:$source_types);
  let assemblyFormat = "`<` $scope `,` $key (`,` $source_types^)? `>`";
  let extraClassDeclaration = [{
    /// `source_types`, as MLIR spells them.
    std::vector<std::string> getSourceElements() const;
  }];
}

def Tw_GlobalOp : Tw_Op<"global", [Symbol]> {
  let summary = "A value that lives as long as the module";
  let description = [{
    The initial value is a constant, a `#tw.parameter`, or absent, which means zeros. The function
    that carries the attribute `tw.initializer` runs once before any other and may store to any
    global; other functions only to mutable ones.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttr:$type, UnitAttr:$is_mutable,
                       OptionalAttr<AnyAttr>:$initial);
  let assemblyFormat =
      "(`mutable` $is_mutable^)? $sym_name `:` $type (`=` $initial^)? attr-dict";
  let hasVerifier = 1;
}

def Tw_GlobalLoadOp : Tw_Op<"global_load",
    [MemoryEffects<[MemRead]>, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins FlatSymbolRefAttr:$global);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$global attr-dict `:` type($result)";
}

def Tw_GlobalStoreOp : Tw_Op<"global_store",
    [MemoryEffects<[MemWrite]>, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins AnyType:$value, FlatSymbolRefAttr:$global);
  let assemblyFormat = "$value `,` $global attr-dict `:` type($value)";
}

def Tw_BarrierOp : Tw_Op<"barrier", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "An identity through which neither values nor dynamic sizes are seen";
  let arguments = (ins AnyType:$value);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Tw_CheckOp : Tw_Op<"check", [MemoryEffects<[MemWrite]>]> {
  let summary = "An expectation that `tilewright test` reports on";
  let description = [{
    `kind` is `true` or `false`, of one value, or `equal` or `almost_equal`, of two.
  }];
  let arguments = (ins StrAttr:$kind, AnyType:$actual, Optional<AnyType>:$expected,
                       DefaultValuedAttr<F64Attr, "0.0">:$atol,
                       DefaultValuedAttr<F64Attr, "0.0">:$rtol);
  let assemblyFormat = [{
    $kind $actual `:` type($actual) (`,` $expected^ `:` type($expected))? attr-dict
  }];
  let hasVerifier = 1;
}

def Tw_AssertZeroOp : Tw_Op<"assert_zero", [MemoryEffects<[MemWrite]>]> {
  let summary = "Fails the call unless every element is zero";
  let description = [{
    The device checks it, so unlike a `cf.assert` between tensor ops it makes the host wait for
    nothing. On a GPU later ops may therefore still run.

    With a `bound`, the elements are indices that are out of range, with zeros for those that are
    not. The message's two `{}` then take the element that is greatest as an unsigned number, and
    the bound. `{op}` stands for the user's op.
  }];
  let arguments = (ins RankedTensorOf<[I1, I64]>:$offenders, StrAttr:$message,
                       Optional<I64>:$bound);
  let assemblyFormat = "$offenders $message (`bound` $bound^)? attr-dict `:` type($offenders)";
}

def Tw_AttentionOp : Tw_Op<"attention", [Pure]> {
  let summary = "softmax(scale * query key^T + mask) value";
  let description = [{
    The shapes are [..., L, D], [..., S, D] and [..., S, E], and the result's is [..., L, E]. A
    leading size of the key or the value may divide the query's: each of its heads then serves a
    run of the query's. The mask broadcasts to [..., L, S]. It is added to the scores, or if it is
    of i1, is true where a key is seen. With `causal`, query i sees only the keys up to i. A query
    that sees no key gives zeros. The scale defaults to 1/sqrt(D).

    The optional second result, of shape [..., L], is the logarithm of each query's sum of
    exp(score), which is -infinity where it sees no key. It is of f32, or of f64 for f64.
  }];
  let arguments = (ins AnyRankedTensor:$query, AnyRankedTensor:$key, AnyRankedTensor:$value,
                       Optional<AnyRankedTensor>:$mask, OptionalAttr<F64Attr>:$scale,
                       UnitAttr:$causal);
  let results = (outs AnyRankedTensor:$result, Optional<AnyRankedTensor>:$log_sum_exp);
  let assemblyFormat = [{
    (`causal` $causal^)? $query `,` $key `,` $value (`,` $mask^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tw_SortOp : Tw_Op<"sort", [Pure]> {
  let summary = "Each row in order, and where its elements came from";
  let description = [{
    A row is the elements along `dimension`. They are floats of 16 bits or more, signed integers or
    booleans. The sort is stable in either direction: equal elements keep their order. -0 equals 0,
    and all NaNs are equal and greater than any number. `indices` are of i64.

    Any other order is a sort of a key that is computed first, and tensors that move with the key
    are gathered by `indices`. Both fuse into the sort's kernel. Several keys are several sorts, the
    least significant first.
  }];
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$dimension, UnitAttr:$descending);
  let results = (outs AnyRankedTensor:$values, AnyRankedTensor:$indices);
  let assemblyFormat = [{
    (`descending` $descending^)? $input `along` $dimension attr-dict
    `:` type($input) `->` type($values) `,` type($indices)
  }];
  let hasVerifier = 1;
}

def Tw_TopKOp : Tw_Op<"topk", [Pure]> {
  let summary = "The `k` largest or smallest elements of each row, and where they came from";
  let description = [{
    These are the first `k` results of a descending `tw.sort`, or with `smallest` of an ascending
    one. A `k` above the row's length is an error.
  }];
  let arguments = (ins AnyRankedTensor:$input, Index:$k, I64Attr:$dimension, UnitAttr:$smallest);
  let results = (outs AnyRankedTensor:$values, AnyRankedTensor:$indices);
  let assemblyFormat = [{
    (`smallest` $smallest^)? $k `of` $input `along` $dimension attr-dict
    `:` type($input) `->` type($values) `,` type($indices)
  }];
  let hasVerifier = 1;
}

def Tw_ScanOp : Tw_Op<"scan", [Pure, AttrSizedOperandSegments]> {
  let summary = "Each element combined with all before it along a dimension";
  let description = [{
    The inputs have one shape, and their elements at one place are a tuple. The region combines two
    tuples, of which its first arguments are the earlier. It must be associative, apart from
    rounding, and `identities` must be neutral on either side: a target groups the tuples as it
    likes, but never changes their order. It computes in the inputs' types.

    ```mlir
    %sums = tw.scan(%x : tensor<8x77xf32>) along 1 identity(%zero : f32) -> tensor<8x77xf32> {
    ^bb0(%earlier: f32, %later: f32):
      %sum = arith.addf %earlier, %later : f32
      tw.yield %sum : f32
    }
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Variadic<AnyType>:$identities,
                       I64Attr:$dimension);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = [{
    `(` $inputs `:` type($inputs) `)` `along` $dimension
    `identity` `(` $identities `:` type($identities) `)` attr-dict `->` type($results) $combiner
  }];
  let hasVerifier = 1;
}

def Tw_YieldOp : Tw_Op<"yield", [Pure, Terminator, HasParent<"ScanOp">]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}
