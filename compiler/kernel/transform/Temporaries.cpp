// Values that pass through a buffer: putting one there, and taking the buffer away again.
#include "compiler/kernel/transform/Temporaries.h"

#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;

namespace tw::kernel {

Loops makeParallel(ArrayRef<Loop> loops, Rewriter &rewriter) {
  Loops parallel;
  for (const Loop &loop : loops) {
    parallel.push_back({unsigned(parallel.size()), loop.extent});
    rewriter.set(loop, parallel.back().index());
  }
  return parallel;
}

std::pair<Kernel, Expr> passThroughMemory(const Kernel &reader, Pool &pool, Expr value,
                                          const Loops &parallel, ArrayRef<Loop> loops) {
  Type stored = storageBits(value->type) < 8 ? pool.intType(8) : value->type;
  BufferId buffer = pool.buffer();
  Kernel writer = Kernel::filling(pool, buffer, parallel, pool.resize(value, stored));
  writer.origins = reader.origins;
  return {writer,
          pool.resize(pool.load(buffer, stored, extentsOf(loops), indicesOf(loops)), value->type)};
}

Kernel storeFirst(Kernel &kernel, Pool &pool, Expr value, ArrayRef<Loop> loops) {
  Rewriter toParallel(pool);
  Loops parallel = makeParallel(loops, toParallel);
  auto [producer, stored] = passThroughMemory(kernel, pool, toParallel(value), parallel, loops);
  kernel.stores = Rewriter(pool).replace(value, stored)(kernel.stores);
  return producer;
}

Expr valueAt(Pool &pool, const Kernel &producer, Expr load, LoopSet rowLoops) {
  Expr store = *llvm::find_if(producer.stores, [&](Expr s) { return s->id == load->id; });
  Rewriter rewriter(pool);
  LoopSet covered;
  for (auto [stored, index] :
       llvm::zip_equal(store->indices, reshape(load->indices, load->shape, store->shape))) {
    std::optional<Loops> digits = digitsOf(stored);
    if (!digits)
      return nullptr;
    rewriter.set(*digits, index);
    covered |= setOf(*digits);
    // A reduction may not move into another's loop, whose numbers it shares.
    if (inReduction(index.loops()) && (rowLoops & setOf(*digits)).any())
      return nullptr;
  }
  if (covered != setOf(producer.loops))
    return nullptr;
  Expr value = rewriter.guard(covered, load->guard())(store->stored());
  return pool.select(load->guard(), value, pool.zero(value->type));
}

} // namespace tw::kernel
