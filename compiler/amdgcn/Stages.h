// The stages of the direct backend, in their order. Each throws tw::Refusal for a kernel that it
// cannot take, and tw::InternalError for a bug.
#pragma once

#include "compiler/amdgcn/Direct.h"
#include "compiler/amdgcn/ir/Program.h"

namespace tw::amdgcn {

/// Fills an empty program from an `llvm.func`.
void translate(Program &program, mlir::Operation *kernel, bool unroll);

/// On generic code: conditionals on the same condition become one.
void mergeConditionals(Program &program);
/// On generic code: splits addresses into a scalar base, a vector part and an offset.
void foldAddresses(Program &program);
/// On generic code: a product with a loop's counter becomes a counter of its own.
void reduceStrength(Program &program);

/// Chooses scalar or vector instructions, and puts each operand where its instruction can read it.
void legalize(Program &program);

/// On legal code: moves loop-invariant instructions out, as far as registers allow.
void hoistInvariants(Program &program);
/// On legal code: two LDS accesses from one address become one instruction.
void pairLdsAccesses(Program &program);

void schedule(Program &program);

/// Gives every value its registers, and writes out the moves that copies need.
void allocate(Program &program);
/// Confirms that each operand's registers hold its value.
void checkAllocation(const Program &program);

/// Replaces values by registers, and regions by branches and changes of EXEC.
void flatten(Program &program);
void insertWaits(Program &program);
/// A wait takes on what the next ones wait for, if that is likely to be done by then.
void mergeWaits(Program &program);
void fixHazards(Program &program);

/// The assembly of one code object.
std::string printAssembly(ArrayRef<const Program *> programs);
/// Confirms that the assembled object holds the programs' instructions.
void checkEncoding(ArrayRef<const Program *> programs, StringRef object);

} // namespace tw::amdgcn
