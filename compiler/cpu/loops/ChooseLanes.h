// How the CPU lays a kernel's loops over the lanes of its vectors.
#pragma once

#include "compiler/codegen/Lanes.h"
#include "compiler/cpu/Cpu.h"

namespace tw::cpu {

/// The lanes that fill a register with the widest type that `roots` compute in.
int64_t naturalWidth(llvm::ArrayRef<kernel::Expr> roots, const Cpu &cpu);

/// The lanes along a reduction's loop, or across its rows: several registers' worth, unless the
/// loop is too short to fill them well.
int64_t reductionWidth(const kernel::Loop &loop, llvm::ArrayRef<kernel::Expr> roots,
                       const Cpu &cpu);

/// Lanes for stores whose values need no reduction that varies with `loops`.
codegen::Lanes chooseLanes(llvm::ArrayRef<kernel::Loop> loops, llvm::ArrayRef<kernel::Expr> stores,
                           const Cpu &cpu);

} // namespace tw::cpu
