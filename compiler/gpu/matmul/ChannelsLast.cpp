// A convolution reads whole chunks only along its channels: its filter starts anywhere in a row,
// and the edges are padding. Where the channels are not last, a transposed copy that has them
// there costs one pass over the tensor, and saves a load and an address for every use of it.
#include "compiler/gpu/matmul/ChannelsLast.h"

#include "compiler/gpu/layout/CopyAtom.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// A copy needs a convolution of this many multiply-adds, and this many for each of its elements.
constexpr double leastWork = 1 << 25, leastUses = 256;
/// After a K this long, it matters little in what order the results are written.
constexpr double longK = 256;

bool holdsChunks(Expr load, const Loop &loop) {
  return loop.extent.valueOr(1) * storageBits(load->type) % (8 * chunkBytes) == 0;
}

bool readsChunks(Expr load, const Loop &loop) {
  return isContiguous(load, loop) && holdsChunks(load, loop) && !load->guard()->varies[loop.id];
}

/// The operand's load, if it has only one that could be read from a copy.
Expr onlyLoad(Expr operand) {
  Exprs loads = loadsOf(operand);
  return loads.size() == 1 && loads[0]->data().empty() && storageBits(loads[0]->type) >= 8
             ? loads[0]
             : nullptr;
}

/// The dimension that would make `load` read chunks along `loop`, were it the last.
std::optional<size_t> dimensionOf(Expr load, const Loop &loop) {
  auto uses = [&](const Index &index) { return index.uses(loop.id); };
  const Index *found = llvm::find_if(load->indices, uses);
  if (llvm::count_if(load->indices, uses) != 1 || found->stride(loop.id) != Index(1) ||
      !holdsChunks(load, loop) || load->guard()->varies[loop.id] ||
      (*found - loop.index()).alignment() % loop.extent.offset() != 0)
    return std::nullopt;
  return found - load->indices.begin();
}

std::optional<Loop> longestMovable(Expr load, ArrayRef<Loop> loops) {
  std::optional<Loop> best;
  for (const Loop &loop : loops)
    if (dimensionOf(load, loop) && (!best || estimate(loop) > estimate(*best)))
      best = loop;
  return best;
}

/// Makes `kernel` read a copy in which `loop` is contiguous, and returns the kernel that writes it.
Kernel moveLast(Kernel &kernel, Pool &pool, Expr load, const Loop &loop) {
  size_t dimension = *dimensionOf(load, loop);
  auto moved = [&](auto items) {
    std::rotate(items.begin() + dimension, items.begin() + dimension + 1, items.end());
    return items;
  };
  Loops order, source(load->shape.size());
  for (size_t from : moved(llvm::to_vector(llvm::seq(load->shape.size())))) {
    source[from] = {unsigned(order.size()), load->shape[from]};
    order.push_back(source[from]);
  }
  BufferId buffer = pool.buffer();
  Kernel copy = Kernel::filling(pool, buffer, order,
                                pool.load(load->id, load->type, load->shape, indicesOf(source)));
  copy.origins = kernel.origins;
  Expr again =
      pool.load(buffer, load->type, moved(load->shape), moved(load->indices), load->guard());
  kernel.stores = Rewriter(pool).replace(load, again)(kernel.stores);
  return copy;
}

Loops joined(Loops first, ArrayRef<Loop> second) {
  llvm::append_range(first, second);
  return first;
}

} // namespace

std::vector<Kernel> putChannelsLast(Kernel &kernel, Pool &pool) {
  std::optional<Contraction> c = matchContraction(kernel);
  if (!c || !c->isMatmul() || c->multiplyAdds() < leastWork)
    return {};
  // The image is the operand whose elements are read more than once.
  Expr image = onlyLoad(c->lhs), other = onlyLoad(c->rhs);
  if (!image || !other || image == other)
    return {};
  if (visitsOnce(image)) {
    std::swap(image, other);
    std::swap(c->m, c->n);
  }
  auto isWorthCopying = [&](Expr load) {
    double elements = 1;
    for (const Index &size : load->shape)
      elements *= double(size.valueOr(assumedExtent));
    return c->multiplyAdds() >= leastUses * elements;
  };
  auto chunksAlong = [](Expr load, ArrayRef<Loop> loops) {
    const Loop *found = llvm::find_if(loops, [&](auto &loop) { return readsChunks(load, loop); });
    return found == loops.end() ? std::nullopt : std::optional(*found);
  };
  if (visitsOnce(image))
    return {};

  std::vector<Kernel> copies;
  Loops loops = joined(c->k, c->m);
  std::optional<Loop> channels = chunksAlong(image, loops);
  if (!channels) {
    channels = longestMovable(image, loops);
    if (!channels || !isWorthCopying(image))
      return {};
    copies.push_back(moveLast(kernel, pool, image, *channels));
  }
  // Both operands take K in one order.
  Loops alongK = llvm::is_contained(c->k, *channels) ? Loops{*channels} : c->k;
  if (!chunksAlong(other, joined(alongK, c->n)) && isWorthCopying(other))
    if (std::optional<Loop> last = longestMovable(other, alongK.size() == 1 ? alongK : c->n))
      copies.push_back(moveLast(kernel, pool, other, *last));
  return copies;
}

void orderForReading(Contraction &c) {
  Expr load = onlyLoad(c.rhs);
  if (!load || estimate(c.k) < longK)
    return;
  Loop *found = llvm::find_if(c.n, [&](const Loop &loop) { return readsChunks(load, loop); });
  if (found != c.n.end())
    std::rotate(found, found + 1, c.n.end());
}

} // namespace tw::gpu
