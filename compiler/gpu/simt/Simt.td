// What GPU kernels need beyond arithmetic, for any vendor. tw-lower-target-ops replaces these ops
// by the instructions of the module's target.

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Simt_Dialect : Dialect {
  let name = "simt";
  let cppNamespace = "::tw::simt";
}

class Simt_Op<string mnemonic, list<Trait> traits = []> : Op<Simt_Dialect, mnemonic, traits>;

def Simt_ThreadIdOp : Simt_Op<"thread_id", [Pure]> {
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Simt_WorkgroupIdOp : Simt_Op<"workgroup_id", [Pure]> {
  let summary = "The workgroup's place along the grid's x axis, or its y axis";
  let arguments = (ins UnitAttr:$y);
  let results = (outs I32:$result);
  let assemblyFormat = "(`y` $y^)? attr-dict";
}

def Simt_SharedOp : Simt_Op<"shared", [Pure]> {
  let summary = "The start of the workgroup's shared memory";
  let results = (outs AnyType:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Simt_BarrierOp : Simt_Op<"barrier"> {
  let summary = "Waits for the workgroup, and orders its accesses to shared memory";
  let assemblyFormat = "attr-dict";
}

def Simt_ClusterBarrierOp : Simt_Op<"cluster_barrier"> {
  let summary = "A barrier for all the workgroups of a cluster; if `relaxed`, it waits for no store";
  let arguments = (ins UnitAttr:$relaxed);
  let assemblyFormat = "(`relaxed` $relaxed^)? attr-dict";
}

def Simt_LoadPartnerOp : Simt_Op<"load_partner"> {
  let summary = "Reads the shared memory of the cluster's workgroup number `partner`";
  let arguments = (ins AnyType:$address, I32:$partner);
  let results = (outs I32:$result);
  let assemblyFormat = "$address `of` $partner attr-dict `:` type($address)";
}

def Simt_KeepOrderOp : Simt_Op<"keep_order"> {
  let summary = "Asks the backend's scheduler to move nothing across this point";
  let assemblyFormat = "attr-dict";
}

def Simt_ShuffleXorOp : Simt_Op<"shuffle_xor"> {
  let summary = "The value of the lane whose number differs in the bits of `mask`";
  let arguments = (ins I32:$value, I32Attr:$mask);
  let results = (outs I32:$result);
  let assemblyFormat = "$value `,` $mask attr-dict";
}

def Simt_AnyLaneOp : Simt_Op<"any_lane"> {
  let summary = "Whether the condition holds in some lane of the wave";
  let arguments = (ins I1:$condition);
  let results = (outs I1:$result);
  let assemblyFormat = "$condition attr-dict";
}

def Simt_RoughExp2Op : Simt_Op<"rough_exp2", [Pure]> {
  let summary = "The chip's own power of two, which is right to 22 bits and flushes denormals";
  let arguments = (ins F32:$value);
  let results = (outs F32:$result);
  let assemblyFormat = "$value attr-dict";
}

def Simt_MmaOp : Simt_Op<"mma", [AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "A wave multiplies two fragments, and adds the result to a square accumulator";
  let description = [{
    Each lane gives 16 bytes of each operand. The operands' type and the accumulator's length pick
    one of the chip's instructions, and its `Fragment` (layout/MmaAtom.h) says which elements a lane
    holds. On AMD a lane may give any whole number of instructions' worth. With the unit attribute
    `tf32`, f32 operands are rounded to that.
  }];
  let arguments = (ins AnyVectorOfNonZeroRank:$lhs, AnyVectorOfNonZeroRank:$rhs,
                       AnyVectorOfNonZeroRank:$accumulator);
  let results = (outs AnyVectorOfNonZeroRank:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $accumulator attr-dict `:` type($lhs) `,` type($rhs) `,` type($accumulator)
  }];
}

def Simt_QuantisedMmaOp : Simt_Op<"quantised_mma", [AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "As `simt.mma`, for floats of 8 bits and fewer, which a lane gives as bytes";
  let description = [{
    An instruction that scales blocks takes two `scales`: this lane's E8M0 byte for each operand.
  }];
  let arguments = (ins AnyVectorOfNonZeroRank:$lhs, TypeAttr:$lhsFormat,
                       AnyVectorOfNonZeroRank:$rhs, TypeAttr:$rhsFormat,
                       AnyVectorOfNonZeroRank:$accumulator, Variadic<I8>:$scales);
  let results = (outs AnyVectorOfNonZeroRank:$result);
  let assemblyFormat = [{
    $lhs `as` $lhsFormat `,` $rhs `as` $rhsFormat `,` $accumulator (`scales` $scales^)? attr-dict
    `:` type($lhs) `,` type($rhs) `,` type($accumulator)
  }];
}

def Simt_LoadMatricesOp : Simt_Op<"load_matrices"> {
  let summary = "A wave reads four matrices of 8 x 16 bytes, each lane naming one row";
  let description = [{ On AMD it must transpose, and each lane names and gets four elements. }];
  let arguments = (ins AnyType:$row, UnitAttr:$transposed);
  let results = (outs AnyVectorOfNonZeroRank:$result);
  let assemblyFormat = "$row (`transposed` $transposed^)? attr-dict `:` type($row) `->` type($result)";
}

def Simt_LoadOp : Simt_Op<"load"> {
  let summary = "Reads at base + offset + constant bytes, or gives zeros where the guard is false";
  let description = [{ `base` is the same in all lanes, and the other two add up to under 2^31. }];
  let arguments = (ins AnyType:$base, I32:$offset, I32Attr:$constant, I1:$guard);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $base `[` $offset `+` $constant `]` `if` $guard attr-dict `:` type($base) `->` type($result)
  }];
}

def Simt_StoreOp : Simt_Op<"store"> {
  let arguments = (ins AnyType:$value, AnyType:$base, I32:$offset, I32Attr:$constant, I1:$guard);
  let assemblyFormat = [{
    $value `to` $base `[` $offset `+` $constant `]` `if` $guard attr-dict `:` type($value) `,` type($base)
  }];
}

def Simt_CopyOp : Simt_Op<"copy"> {
  let summary = "Starts copying 16 bytes to shared memory";
  let description = [{
    The chip's `CopyAtom` (layout/CopyAtom.h) says whether the source is a pointer or as in
    `simt.load`, whether each lane has a destination of its own, and whether a false guard writes
    zeros or unspecified bytes.
  }];
  let arguments = (ins AnyType:$destination, AnyType:$base, Optional<I32>:$offset,
                       I32Attr:$constant, I1:$guard);
  let assemblyFormat = [{
    $base `[` ($offset^ `+`)? $constant `]` `to` $destination `if` $guard attr-dict
    `:` type($base) `,` type($destination)
  }];
}

def Simt_CommitCopiesOp : Simt_Op<"commit_copies"> {
  let summary = "Ends a group of copies";
  let assemblyFormat = "attr-dict";
}

def Simt_WaitCopiesOp : Simt_Op<"wait_copies"> {
  let summary = "Waits until at most `pending` of this thread's groups are unfinished";
  let arguments = (ins I32Attr:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Simt_UniformOp : Simt_Op<"uniform"> {
  let summary = "A value that is the same in all lanes, so that it may live in a scalar register";
  let arguments = (ins I32:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$value attr-dict";
}
