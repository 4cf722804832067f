// The host program. With these ops go `func`, `scf` and integer `arith`.
//
// One value of the user's program is several here: a tensor is a buffer and an i64 for each dynamic
// dimension, a float is a buffer of one element, and an integer is itself. Ops that pass such a
// group keep the user's type in an attribute, and functions keep theirs in `host.signature`.

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Host_Dialect : Dialect {
  let name = "host";
  let cppNamespace = "::tw::host";
}

class Host_Op<string mnemonic, list<Trait> traits = []> : Op<Host_Dialect, mnemonic, traits>;

def Host_ConstantOp : Host_Op<"constant", [Pure]> {
  let summary = "Dense elements, or a `#tw.parameter`";
  let arguments = (ins AnyAttr:$value, TypeAttr:$shaped);
  let results = (outs AnyUnrankedTensor:$result);
  let assemblyFormat = "`(` $value `)` `as` $shaped attr-dict `->` type($result)";
}

def Host_OpaqueOp : Host_Op<"opaque", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "An identity that nothing fuses or folds through";
  let arguments = (ins AnyType:$value);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Host_ReadOp : Host_Op<"read", [Pure]> {
  let summary = "Brings a buffer's first element to the host";
  let arguments = (ins AnyUnrankedTensor:$buffer);
  let results = (outs AnySignlessInteger:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer) `->` type($result)";
}

def Host_RequireOp : Host_Op<"require"> {
  let summary = "Stops with the message, each `{}` taking a value, unless the condition holds";
  let description = [{ `{op}` in the message stands for the user's op. }];
  let arguments = (ins I1:$condition, StrAttr:$message, Variadic<I64>:$values);
  let assemblyFormat = "$condition $message `(` $values `)` attr-dict";
}

def Host_AssertZeroOp : Host_Op<"assert_zero"> {
  let summary = "`tw.assert_zero` of a kernel's output, until tw-merge-checks makes it a report";
  let arguments = (ins AnyUnrankedTensor:$offenders, StrAttr:$message, Optional<I64>:$bound);
  let assemblyFormat = "$offenders $message (`bound` $bound^)? attr-dict `:` type($offenders)";
}

def Host_AssertionOp : Host_Op<"assertion", [Pure]> {
  let summary = "The number by which a kernel reports this message and location";
  let arguments = (ins StrAttr:$message, UnitAttr:$is_index);
  let results = (outs I64:$number);
  let assemblyFormat = "(`index` $is_index^)? $message attr-dict";
}

def Host_StatusOp : Host_Op<"status", [Pure]> {
  let summary = "For a kernel: the address of the call's status record, or 0 if checks are ignored";
  let results = (outs I64:$address);
  let assemblyFormat = "attr-dict";
}

def Host_KeepOp : Host_Op<"keep"> {
  let summary = "Does nothing, but makes the kernel that writes the buffer run";
  let arguments = (ins AnyUnrankedTensor:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Host_CheckOp : Host_Op<"check"> {
  let arguments = (ins StrAttr:$kind, Variadic<AnyType>:$values, TypeArrayAttr:$types,
                       F64Attr:$atol, F64Attr:$rtol);
  let assemblyFormat = "$kind `(` $values `:` type($values) `)` `as` $types attr-dict";
}

def Host_LoadGlobalOp : Host_Op<"load_global", [MemoryEffects<[MemRead]>]> {
  let arguments = (ins I64Attr:$global, TypeAttr:$shaped);
  let results = (outs Variadic<AnyType>:$values);
  let assemblyFormat = "$global `as` $shaped attr-dict `->` type($values)";
}

def Host_StoreGlobalOp : Host_Op<"store_global", [MemoryEffects<[MemWrite]>]> {
  let arguments = (ins I64Attr:$global, TypeAttr:$shaped, Variadic<AnyType>:$values);
  let assemblyFormat = "$global `(` $values `:` type($values) `)` `as` $shaped attr-dict";
}

def Host_StoreArgumentOp : Host_Op<"store_argument", [MemoryEffects<[MemWrite]>]> {
  let summary = "Gives an argument, by its position in `host.signature`, its final contents";
  let description = [{ These come last in their function. The buffer has the argument's size. }];
  let arguments = (ins I64Attr:$argument, AnyUnrankedTensor:$buffer);
  let assemblyFormat = "$argument `(` $buffer `:` type($buffer) `)` attr-dict";
}

def Host_LaunchOp : Host_Op<"launch", [Pure, AttrSizedOperandSegments]> {
  let summary = "Runs compiled code, giving it the inputs, the outputs and the symbols";
  let description = [{
    The first outputs start as copies of `inits`, and each other one takes its size from `bytes`.
    `offsets` has an entry for each of those: its place in the function's arena, or -1 for memory
    of its own.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<I64>:$grid,
                       Variadic<AnyUnrankedTensor>:$inputs, Variadic<AnyUnrankedTensor>:$inits,
                       Variadic<I64>:$symbols, Variadic<I64>:$bytes,
                       OptionalAttr<DenseI64ArrayAttr>:$offsets);
  let results = (outs Variadic<AnyUnrankedTensor>:$outputs);
  let assemblyFormat = [{
    $kernel `grid` `(` $grid `)` (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`inits` `(` $inits^ `:` type($inits) `)`)? (`symbols` `(` $symbols^ `)`)?
    `bytes` `(` $bytes `)` (`at` $offsets^)? attr-dict `->` type($outputs)
  }];
}
