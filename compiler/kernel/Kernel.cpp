#include "compiler/kernel/Kernel.h"

using namespace mlir;

namespace tw::kernel {

Location Kernel::location() const { return FusedLoc::get(origins.front().getContext(), origins); }

SmallVector<BufferId> Kernel::inputs() const {
  llvm::SetVector<BufferId, SmallVector<BufferId>> buffers;
  for (Expr expr : postOrder(stores))
    if (expr->kind == Node::Load)
      buffers.insert(expr->id);
  for (const Output &output : outputs)
    buffers.remove(output.buffer);
  return buffers.takeVector();
}

Kernel Kernel::filling(Pool &pool, BufferId buffer, Loops loops, Expr value) {
  Kernel kernel;
  Shape shape = extentsOf(loops);
  kernel.outputs = {{buffer, value->type, shape}};
  kernel.stores = {pool.store(buffer, value, shape, indicesOf(loops))};
  llvm::erase_if(loops, [](const Loop &loop) { return loop.extent == 1; });
  kernel.loops = std::move(loops);
  return kernel;
}

Loop loopNumbered(const Kernel &kernel, LoopId id) {
  Loops found = filter(kernel.loops, LoopSet().set(id));
  return found.empty() ? Loop{id, 1} : found[0];
}

} // namespace tw::kernel
