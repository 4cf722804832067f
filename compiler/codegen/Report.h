// The code that tells the host of a failed check.
#pragma once

#include "compiler/codegen/Evaluator.h"

namespace tw::codegen {

/// `report` is a Node::Report whose guard holds in one thread at most.
void emitReport(Evaluator &e, kernel::Expr report);

} // namespace tw::codegen
