// Attention written out in linalg, as a user might have. The graph finds it again in either case.
#pragma once

#include "compiler/ir/Tw.h"

namespace tw::input {

void expandAttention(ir::AttentionOp op);

} // namespace tw::input
