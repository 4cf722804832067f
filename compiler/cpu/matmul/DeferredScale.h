// Dot products apply a scale that several terms share once, to their sum. That sum can overflow
// where the scaled terms do not, so a result that is not finite is computed again, term by term.
#pragma once

#include "compiler/codegen/Evaluator.h"

namespace tw::cpu {

/// `sums` if all their lanes are finite, and otherwise what `redo` emits.
codegen::Values unlessOverflowed(codegen::Evaluator &e, const codegen::Values &sums,
                                 llvm::function_ref<codegen::Values()> redo);

} // namespace tw::cpu
