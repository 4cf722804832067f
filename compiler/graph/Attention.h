// The question that decides whether attention is one kernel, or stays written out as several.
#pragma once

#include "compiler/kernel/plan/Target.h"

namespace tw::graph {

/// Whether the target has a fast path for a kernel that kernel::toAttention has rewritten.
bool hasAttentionPlan(const kernel::Target &target, const kernel::Kernel &attention,
                      kernel::Pool &pool);

} // namespace tw::graph
