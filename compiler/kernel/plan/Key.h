// The name under which users store a kernel's plan. docs/reference/plans.md defines it.
//
// A key stands for the problem that a planner solves: its kind, types, sizes and the order of its
// operands in memory. It says nothing of what is fused around that, nor of how the compiler spells
// it, so it outlives changes to both. The keys of version 1 must never change. Another definition
// takes another number, and is looked up beside this one.
#pragma once

#include "compiler/kernel/Kernel.h"

namespace tw::kernel {

/// Twelve hexadecimal digits, for a kernel that has no plan yet. They suit any program and target.
std::string keyOf(const Kernel &kernel, Pool &pool);

} // namespace tw::kernel
