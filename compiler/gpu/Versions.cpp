#include "compiler/gpu/Versions.h"

#include "compiler/gpu/layout/CopyAtom.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// Below 2^31 by enough for the tiles that hang over an edge.
constexpr int64_t narrowLimit = (int64_t(1) << 31) - (int64_t(1) << 27);

Index scaleSymbols(const Index &index, const std::map<unsigned, int64_t> &multiples, bool up) {
  return index.substitute([&](const Atom &atom) -> std::optional<Index> {
    auto found = atom.kind == Atom::Symbol ? multiples.find(atom.id) : multiples.end();
    if (found == multiples.end())
      return std::nullopt;
    return up ? atom.index() * found->second : atom.index().floorDiv(found->second);
  });
}

/// Asks for one symbol of each term that is not a multiple of `wanted`.
void align(const Index &index, int64_t wanted, std::map<unsigned, int64_t> &multiples) {
  for (const Term &term : index.terms()) {
    const auto *symbol =
        llvm::find_if(term.factors, [](auto &a) { return a.kind == Atom::Symbol; });
    if (symbol != term.factors.end() &&
        scaleSymbols(Index::of(term), multiples, true).alignment() % wanted != 0)
      multiples[symbol->id] = wanted / std::gcd(wanted, term.coefficient);
  }
}

/// The sizes that must be below the limit for 32-bit indices to do. Nothing if no sizes make it so.
///
/// The sums and products that make an offset may wrap, since the offset itself lies in its buffer.
/// What is divided or compared must have its true value.
std::optional<std::set<Index>> sizesToBound(const Kernel &kernel) {
  std::set<Index> sizes{tripCount(kernel.loops)}, exact;
  for (Expr expr : postOrder(kernel.stores)) {
    if (expr->isAccess())
      sizes.insert(product(expr->shape) * llvm::divideCeil(storageBits(expr->type), 8));
    else if (expr->isLoop())
      sizes.insert(tripCount(expr->loops));
    for (const Index &index : expr->indices) {
      index.walk([&](const Atom &atom) {
        if (atom.kind == Atom::Symbol)
          sizes.insert(atom.index());
        else if (atom.kind == Atom::Quotient)
          exact.insert(atom.numerator);
      });
      if (expr->kind == Node::Within)
        exact.insert(index);
      // The user's own arithmetic on positions may go so far that even a bound on it overflows.
      if (expr->kind == Node::IndexOf && !index.asAtom() && !index.interval().isInside(narrowLimit))
        return std::nullopt;
    }
  }
  for (const Index &index : exact) {
    auto [below, above] = index.reach();
    for (const Index &bound : {below, above})
      if (llvm::none_of(sizes, [&](const Index &size) { return bound.isBelow(size + 1); }))
        sizes.insert(bound);
  }
  return sizes;
}

} // namespace

Kernel Version::apply(Kernel kernel, Pool &pool) const {
  if (multiples.empty())
    return kernel;
  auto scale = [&](Index &index) { index = scaleSymbols(index, multiples, true); };
  for (Loop &loop : kernel.loops)
    scale(loop.extent);
  Rewriter rewriter(pool);
  for (Expr expr : postOrder(kernel.stores))
    if (expr->kind == Node::Scalar && multiples.contains(expr->id))
      rewriter.replace(expr, pool.indexOf(Index::symbol(expr->id) * multiples.at(expr->id)));
  kernel.stores = rewriter.onNode([&](Node &node) {
    llvm::for_each(node.indices, scale);
    llvm::for_each(node.shape, scale);
    for (Loop &loop : node.loops)
      scale(loop.extent);
  })(kernel.stores);
  return kernel;
}

Index Version::restore(const Index &index) const { return scaleSymbols(index, multiples, false); }

Version usualVersion(const Kernel &kernel) {
  Version version;
  for (Expr access : postOrder(kernel.stores)) {
    if (!access->isAccess())
      continue;
    int64_t wanted = chunkElements(std::max(storageBits(access->type), 8U));
    Index offset = access->offset();
    for (const Term &term : offset.terms()) {
      const Atom &fastest = term.factors[0];
      if (!Index::of(term).asAtom() || fastest.kind != Atom::Loop)
        continue;
      // A single run through a whole buffer starts aligned, however long it is.
      if (offset != fastest.index() || kernel.plan.path() != "vector")
        align(fastest.bound, wanted, version.multiples);
      align(offset, wanted, version.multiples);
    }
  }
  for (auto [symbol, multiple] : version.multiples)
    version.mismatch = version.mismatch + Index::symbol(symbol).mod(multiple);
  return version;
}

std::optional<Index> excessOverNarrow(const Kernel &kernel) {
  std::optional<std::set<Index>> sizes = sizesToBound(kernel);
  if (!sizes)
    return std::nullopt;
  Index excess;
  for (const Index &size : *sizes)
    excess = excess + size.floorDiv(narrowLimit);
  return excess;
}

std::vector<Version> versionsOf(const Kernel &kernel, bool specialize) {
  Version usual = specialize ? usualVersion(kernel) : Version(), general;
  if (std::optional<Index> excess = excessOverNarrow(kernel)) {
    general.narrowIndices = *excess == 0;
    usual.narrowIndices = *excess == 0 || (specialize && excess->offset() == 0);
    if (usual.narrowIndices)
      usual.mismatch = usual.mismatch + *excess;
  }
  if (usual.mismatch == 0)
    return {general};
  return {usual, general};
}

} // namespace tw::gpu
