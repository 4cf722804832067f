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
