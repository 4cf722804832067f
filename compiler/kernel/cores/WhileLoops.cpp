#include "compiler/kernel/cores/WhileLoops.h"

namespace tw::kernel {

Steering steeringOf(Expr fold) {
  Steering steering{llvm::SmallVector<bool>(fold->carried()), {}};
  for (Exprs pending{fold->condition()}; !pending.empty();) {
    Expr root = pending.pop_back_val();
    steering.loops |= root->varies;
    // The carries of an earlier fold at the same level may be among these, which does no harm.
    for (Expr part : postOrder(root))
      if (part->kind == Node::Carry && part->level == fold->level &&
          part->position < fold->carried() &&
          !std::exchange(steering.isSteering[part->position], true))
        pending.append({fold->initial()[part->position], fold->next()[part->position]});
  }
  return steering;
}

std::optional<Loop> loopInLockstep(const Kernel &kernel, const Rows &rows) {
  const Loop *written = llvm::find_if(
      rows.rows, [&](const Loop &loop) { return isContiguous(kernel.stores[0], loop); });
  auto isShared = [&](Expr node) {
    return node->kind == Node::Fold && node->loops.empty() &&
           (node->varies & ~setOf(kernel.loops)).none() && !steeringOf(node).loops[written->id];
  };
  if (written == rows.rows.end() || !llvm::all_of(loopsIn(kernel.stores), isShared))
    return std::nullopt;
  return *written;
}

} // namespace tw::kernel
