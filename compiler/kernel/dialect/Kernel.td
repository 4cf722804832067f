// Kernels as IR. Passes read a `kernel.run` into a Kernel (Kernel.h), work on that and write it
// back. Indices are strings in the syntax of IndexText.h.

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::tw::kernel";
  let useDefaultAttributePrinterParser = 1;
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let extraClassDeclaration = [{
    /// The target families that this program was built with; see registerTargetFamily.
    ::llvm::StringMap<const TargetFamily *> families;
  }];
}

def Kernel_TargetAttr : AttrDef<Kernel_Dialect, "Target"> {
  let summary = "What a module is compiled for. Making or parsing it loads the target's dialects";
  let mnemonic = "target";
  let parameters = (ins StringRefParameter<>:$family, "::mlir::DictionaryAttr":$settings);
  let hasCustomAssemblyFormat = 1;
}

class Kernel_Op<string mnemonic, list<Trait> traits = []>
    : Op<Kernel_Dialect, mnemonic, traits>;

def Kernel_RunOp : Kernel_Op<"run", [Pure, IsolatedFromAbove, AttrSizedOperandSegments,
                                     SingleBlock, NoTerminator]> {
  let summary = "Runs its stores at every point of an iteration space";
  let description = [{
    Buffers are unranked tensors: flat arrays that each access sees under a shape of its own. The
    block's arguments are the inputs, then the outputs. The first outputs start as copies of
    `inits`. The last `ordered` loops run one iteration after another.
  }];
  let arguments = (ins Variadic<AnyUnrankedTensor>:$inputs, Variadic<AnyUnrankedTensor>:$inits,
                       Variadic<I64>:$symbols, StrAttr:$loops, StrArrayAttr:$shapes,
                       DefaultValuedAttr<I64Attr, "0">:$ordered,
                       OptionalAttr<DictionaryAttr>:$plan);
  let results = (outs Variadic<AnyUnrankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $loops (`ins` `(` $inputs^ `:` type($inputs) `)`)? (`inits` `(` $inits^ `:` type($inits) `)`)?
    (`symbols` `(` $symbols^ `)`)? `->` type($outputs) `shaped` $shapes
    (`ordered` $ordered^)? (`plan` $plan^)? attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

def Kernel_LoadOp : Kernel_Op<"load", [AttrSizedOperandSegments]> {
  let summary = "An element, or zero where the guard is false";
  let arguments = (ins AnyUnrankedTensor:$buffer, StrAttr:$indices, StrAttr:$shape,
                       Optional<I1>:$guard, Variadic<I64>:$data);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $buffer `[` $indices `]` `of` $shape (`if` $guard^)? (`with` `(` $data^ `)`)? attr-dict
    `:` type($buffer) `->` type($result)
  }];
}

def Kernel_StoreOp : Kernel_Op<"store", [AttrSizedOperandSegments]> {
  let arguments = (ins AnyType:$value, AnyUnrankedTensor:$buffer, StrAttr:$indices, StrAttr:$shape,
                       Optional<I1>:$guard, Variadic<I64>:$data);
  let assemblyFormat = [{
    $value `to` $buffer `[` $indices `]` `of` $shape (`if` $guard^)? (`with` `(` $data^ `)`)?
    attr-dict `:` type($value) `->` type($buffer)
  }];
}

def Kernel_ReportOp : Kernel_Op<"report"> {
  let summary = "Where the guard holds, writes a failed check to the status record at `status`";
  let arguments = (ins I1:$guard, I64:$status, I64:$assertion, I64:$value, I64:$bound);
  let assemblyFormat = "$assertion `(` $value `,` $bound `)` `to` $status `if` $guard attr-dict";
}

def Kernel_IndexOp : Kernel_Op<"index"> {
  let arguments = (ins StrAttr:$index);
  let results = (outs I64:$result);
  let assemblyFormat = "$index attr-dict";
}

def Kernel_ScalarOp : Kernel_Op<"scalar"> {
  let summary = "One of the symbols as a number, which unlike a size may be negative";
  let arguments = (ins I64Attr:$position);
  let results = (outs I64:$result);
  let assemblyFormat = "$position attr-dict";
}

def Kernel_WithinOp : Kernel_Op<"within"> {
  let summary = "0 <= index < bound";
  let arguments = (ins StrAttr:$index, StrAttr:$bound);
  let results = (outs I1:$result);
  let assemblyFormat = "$index `below` $bound attr-dict";
}

def Kernel_ReduceOp : Kernel_Op<"reduce"> {
  let summary = "Combines what its region yields, in any order";
  let description = [{
    The combiner is the name of an arith op, for one value, or one of those of expr/Tuples.h, for
    several. That file also says what a `precision` is.
  }];
  let arguments = (ins StrAttr:$combiner, StrAttr:$loops, OptionalAttr<TypeAttr>:$precision);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $combiner `over` $loops (`precision` `(` $precision^ `)`)? attr-dict `:` type($results) $region
  }];
}

def Kernel_FoldOp : Kernel_Op<"fold"> {
  let summary = "Carries values through its loops in order";
  let description = [{
    The region yields the next values and a condition. A fold without loops repeats until the
    condition is false, and its results are the values that made it so.
  }];
  let arguments = (ins StrAttr:$loops, I64Attr:$level, Variadic<AnyType>:$initial);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `over` $loops `level` $level `(` $initial `)` attr-dict `:` functional-type($initial, $results)
    $region
  }];
}

def Kernel_ScanOp : Kernel_Op<"scan"> {
  let summary = "Combines the terms of its loops, from the first up to the one at `position`";
  let description = [{
    Terms are tuples. The region's arguments are two of them, the earlier one first. It yields the
    loops' term, and then its arguments combined. The grouping is free, but the order is not.
  }];
  let arguments = (ins StrAttr:$loops, StrAttr:$position, I64Attr:$level,
                       Variadic<AnyType>:$identities);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `over` $loops `to` $position `level` $level `(` $identities `)` attr-dict
    `:` functional-type($identities, $results) $region
  }];
}

def Kernel_SortOp : Kernel_Op<"sort"> {
  let summary = "The iteration of its loops that comes at `position` when they are sorted by key";
  let description = [{
    The region yields the key, a signed integer. The least comes first, and equals keep their order.
  }];
  let arguments = (ins StrAttr:$loops, StrAttr:$position);
  let results = (outs I64:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`over` $loops `at` $position attr-dict-with-keyword $region";
}

def Kernel_YieldOp : Kernel_Op<"yield", [Terminator]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}
