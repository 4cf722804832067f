// A convolution reads whole chunks only along its channels: its filter starts anywhere in a row,
// and the edges are padding. Where the channels are not last, a transposed copy that has them
// there costs one pass over the tensor, and saves a load and an address for every use of it.
// Channels that do not fill whole chunks are padded with zeros in such a copy, and in the filter's.
#include "compiler/gpu/matmul/ChannelsLast.h"

#include "compiler/gpu/layout/CopyAtom.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// A copy needs a convolution of this many multiply-adds, and this many for each of its elements.
constexpr double leastWork = 1 << 25, leastUses = 256;
/// After a K this long, it matters little in what order the results are written.
constexpr double longK = 256;
/// Fewer channels would leave a padded copy mostly zeros.
constexpr int64_t leastPaddedChannels = 3;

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

/// Returns the kernel that copies the load's tensor with `dimension` last, and padded with zeros to
/// `extent`, and the same load from that copy.
std::pair<Kernel, Expr> copyWithLast(const Kernel &reader, Pool &pool, Expr load, size_t dimension,
                                     const Index &extent) {
  auto moved = [&](auto items) {
    std::rotate(items.begin() + dimension, items.begin() + dimension + 1, items.end());
    return items;
  };
  Loops order, source(load->shape.size());
  for (size_t from : moved(llvm::to_vector(llvm::seq(load->shape.size())))) {
    source[from] = {unsigned(order.size()), from == dimension ? extent : load->shape[from]};
    order.push_back(source[from]);
  }
  Expr exists = pool.within(source[dimension].index(), load->shape[dimension]);
  BufferId buffer = pool.buffer();
  Kernel copy = Kernel::filling(
      pool, buffer, order, pool.load(load->id, load->type, load->shape, indicesOf(source), exists));
  copy.origins = reader.origins;
  return {copy,
          pool.load(buffer, load->type, extentsOf(order), moved(load->indices), load->guard())};
}

/// Makes `kernel` read a copy in which `loop` is contiguous, and returns the kernel that writes it.
Kernel moveLast(Kernel &kernel, Pool &pool, Expr load, const Loop &loop) {
  size_t dimension = *dimensionOf(load, loop);
  auto [copy, again] = copyWithLast(kernel, pool, load, dimension, load->shape[dimension]);
  kernel.stores = Rewriter(pool).replace(load, again)(kernel.stores);
  return copy;
}

/// Pads the input channels of a convolution whose left operand is the load `image`. Returns the two
/// copies, or none if no loop of K runs through just one dimension of the image.
std::vector<Kernel> padChannels(Kernel &kernel, Pool &pool, const Contraction &c, Expr image) {
  auto dimensionAlong = [&](const Loop &loop) {
    return size_t(llvm::find(image->indices, loop.index()) - image->indices.begin());
  };
  const Loop *channels = llvm::find_if(c.k, [&](const Loop &loop) {
    size_t dimension = dimensionAlong(loop);
    return dimension < image->shape.size() && image->shape[dimension] == loop.extent &&
           loop.extent.valueOr(0) >= leastPaddedChannels && !image->guard()->varies[loop.id] &&
           llvm::count_if(image->indices, [&](auto &index) { return index.uses(loop.id); }) == 1;
  });
  if (channels == c.k.end() || narrowed(c.lhs).value != image ||
      !llvm::all_of(loadsOf(c.rhs), visitsOnce) || storageBits(narrowed(c.rhs).value->type) < 8)
    return {};

  int64_t chunk = chunkElements(storageBits(image->type));
  Loop padded{channels->id, channels->extent.ceilDiv(chunk) * chunk};
  auto [imageCopy, again] =
      copyWithLast(kernel, pool, image, dimensionAlong(*channels), padded.extent);
  Expr lhs =
      Rewriter(pool).set(*channels, padded.index())(Rewriter(pool).replace(image, again)(c.lhs));
  Rewriter guarded(pool);
  guarded.setGuarded(*channels, padded.index());
  Expr rhs = zeroUnless(pool, guarded(c.rhs), guarded.valid());

  Loops k = filter(c.k, ~setOf(*channels));
  k.push_back(padded);
  Expr sum = pool.reduce(Combiner::Add, k, pool.combine(Combiner::Mul, lhs, rhs));
  kernel.stores = Rewriter(pool).replace(c.accumulator, sum)(kernel.stores);
  Loops ofFilter = filter(kernel.loops, rhs->varies);
  llvm::append_range(ofFilter, k);
  return {imageCopy, storeFirst(kernel, pool, narrowed(rhs).value, ofFilter)};
}

Loops joined(Loops first, ArrayRef<Loop> second) {
  llvm::append_range(first, second);
  return first;
}

} // namespace

std::vector<Kernel> putChannelsLast(Kernel &kernel, Pool &pool, bool isForced) {
  std::optional<Contraction> c = matchContraction(kernel);
  if (!c || !c->isMatmul() || (!isForced && c->multiplyAdds() < leastWork))
    return {};
  // The image is the operand whose elements are read more than once.
  Expr image = onlyLoad(c->lhs), other = onlyLoad(c->rhs);
  if (!image || !other || image == other)
    return {};
  bool isOnRight = visitsOnce(image);
  if (isOnRight) {
    std::swap(image, other);
    std::swap(c->lhs, c->rhs);
    std::swap(c->m, c->n);
  }
  auto isWorthCopying = [&](Expr load) {
    double elements = 1;
    for (const Index &size : load->shape)
      elements *= double(size.valueOr(assumedExtent));
    return isForced || c->multiplyAdds() >= leastUses * elements;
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
    if (!isWorthCopying(image))
      return {};
    // After a short K, orderForReading leaves a right operand's side in the order of the result.
    channels = longestMovable(image, isOnRight && estimate(c->k) < longK ? c->k : loops);
    if (!channels)
      return padChannels(kernel, pool, *c, image);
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
