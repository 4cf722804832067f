#include "compiler/kernel/cores/Transforms.h"

#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
namespace {

Shape indicesIn(ArrayRef<Expr> roots) {
  Shape all;
  for (Expr expr : postOrder(roots))
    llvm::append_range(all, expr->indices);
  return all;
}

std::optional<unsigned> unusedLoop(LoopSet used, unsigned first, unsigned end) {
  for (unsigned id = first; id < end; ++id)
    if (!used[id])
      return id;
  return std::nullopt;
}

/// `reserved` holds the numbers that a new loop, which comes from [first, end), may not take.
void splitLoops(Loops &loops, Exprs &roots, Pool &pool, LoopSet reserved, unsigned first,
                unsigned end) {
  for (size_t position = 0; position < loops.size();) {
    Loop loop = loops[position];
    std::optional<Index> divisor;
    for (const Index &index : indicesIn(roots))
      index.walk([&](const Atom &atom) {
        if (!divisor && atom.kind == Atom::Quotient && atom.numerator == loop.index() &&
            loop.extent.exactDiv(atom.bound))
          divisor = atom.bound;
      });
    std::optional<unsigned> id = unusedLoop(reserved | setOf(loops), first, end);
    if (!divisor || !id) {
      ++position;
      continue;
    }
    Loop outer{loop.id, *loop.extent.exactDiv(*divisor)}, inner{*id, *divisor};
    roots = Rewriter(pool).set(loop, outer.index() * inner.extent + inner.index())(roots);
    loops[position] = outer;
    loops.insert(loops.begin() + position + 1, inner);
  }
}

void mergeLoops(Loops &loops, Exprs &roots, Pool &pool) {
  for (size_t position = loops.size(); position-- > 1;) {
    Loop outer = loops[position - 1], inner = loops[position];
    bool stepAsOne = llvm::all_of(indicesIn(roots), [&](const Index &index) {
      auto slow = index.stride(outer.id), fast = index.stride(inner.id);
      return slow && fast && *slow == *fast * inner.extent;
    });
    if (!stepAsOne)
      continue;
    Loop merged{outer.id, outer.extent * inner.extent};
    roots = Rewriter(pool).set(outer, 0).set(inner, merged.index())(roots);
    loops[position - 1] = merged;
    loops.erase(loops.begin() + position);
  }
}

/// Gives `loops` the numbers of parallel loops in `rewriter`, and returns them so numbered.
Loops renumber(ArrayRef<Loop> loops, Rewriter &rewriter) {
  Loops parallel;
  for (const Loop &loop : loops) {
    parallel.push_back({unsigned(parallel.size()), loop.extent});
    rewriter.set(loop, parallel.back().index());
  }
  return parallel;
}

/// `value` where `valid`, and otherwise what leaves the reduction unchanged. A product stays one.
Expr neutralUnless(Pool &pool, Combiner combiner, Expr value, Expr valid) {
  if (combiner != Combiner::Add || combinerOf(value) != Combiner::Mul)
    return pool.select(valid, value, pool.identity(combiner, value->type));
  // Under the widening cast, which planners look for to choose an instruction.
  auto masked = [&](Expr factor) {
    auto [narrow, isUnsigned] = narrowed(factor);
    return pool.resize(pool.select(valid, narrow, pool.zero(narrow->type)), factor->type,
                       !isUnsigned);
  };
  return pool.combine(Combiner::Mul, masked(value->operands[0]), masked(value->operands[1]));
}

/// Returns the kernel that stores `value` over `parallel`, and the value read back over `loops`,
/// which have the same extents. An element is at least a byte; see widenSubByteOutputs.
std::pair<Kernel, Expr> passThroughMemory(const Kernel &reader, Pool &pool, Expr value,
                                          const Loops &parallel, ArrayRef<Loop> loops) {
  Type stored = storageBits(value->type) < 8 ? pool.intType(8) : value->type;
  BufferId buffer = pool.buffer();
  Kernel writer = Kernel::filling(pool, buffer, parallel, pool.resize(value, stored));
  writer.origins = reader.origins;
  return {writer,
          pool.resize(pool.load(buffer, stored, extentsOf(loops), indicesOf(loops)), value->type)};
}

Kernel packingKernel(Pool &pool, const Output &packed, BufferId wide) {
  Type byte = pool.intType(8);
  int64_t bits = storageBits(packed.element), perByte = 8 / bits;
  Index count = product(packed.shape);
  Loop loop{0, count.ceilDiv(perByte)};
  Expr value = nullptr;
  for (int64_t i = 0; i < perByte; ++i) {
    Index position = loop.index() * perByte + i;
    Expr part = pool.load(wide, byte, {count}, {position}, pool.within(position, count));
    part = pool.op<arith::ShLIOp>(byte, {part, pool.integer(byte, i * bits)});
    value = value ? pool.combine(Combiner::Or, value, part) : part;
  }
  Kernel kernel = Kernel::filling(pool, packed.buffer, {loop}, value);
  kernel.outputs = {{packed.buffer, packed.element, packed.shape}};
  return kernel;
}

} // namespace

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

void splitDividedLoops(Kernel &kernel, Pool &pool) {
  LoopSet bound;
  bool divides = false;
  for (Expr expr : postOrder(kernel.stores)) {
    bound |= expr->bound();
    for (const Index &index : expr->indices)
      index.walk([&](const Atom &atom) { divides |= atom.kind == Atom::Quotient; });
  }
  if (!divides || kernel.ordered)
    return;
  splitLoops(kernel.loops, kernel.stores, pool, {}, 0, firstReductionLoop);
  kernel.stores = Rewriter(pool).onNode([&](Node &node) {
    if (node.kind == Node::Reduce)
      splitLoops(node.loops, node.operands, pool, bound, firstReductionLoop, firstCarryLevel);
  })(kernel.stores);
}

void flatten(Kernel &kernel, Pool &pool) {
  kernel.stores = Rewriter(pool).onNode([&](Node &node) {
    if (node.isAccess()) {
      node.indices = {node.offset()};
      node.shape = {product(node.shape)};
    } else if (node.isLoop()) {
      mergeLoops(node.loops, node.operands, pool);
    }
  })(kernel.stores);
  if (!kernel.ordered)
    mergeLoops(kernel.loops, kernel.stores, pool);
}

Gemm toGemm(Kernel &kernel, Pool &pool, const Contraction &c) {
  Loop batch{0, tripCount(c.batch)}, m{1, tripCount(c.m)}, n{2, tripCount(c.n)};
  Loop k{firstReductionLoop, tripCount(c.k)};
  Rewriter outer(pool);
  outer.set(c.batch, batch.index()).set(c.m, m.index()).set(c.n, n.index());
  Expr product = Rewriter(outer).set(c.k, k.index())(pool.combine(Combiner::Mul, c.lhs, c.rhs));
  kernel.stores = outer.replace(c.sum, pool.reduce(Combiner::Add, {k}, product))(kernel.stores);
  kernel.loops = {batch, m, n};
  llvm::erase_if(kernel.loops, [](const Loop &loop) { return loop.extent == 1; });
  return gemmOf(kernel);
}

Gemm replaceFactors(Kernel &kernel, Pool &pool, const Gemm &gemm, Expr lhs, Expr rhs) {
  Expr sum = pool.reduce(Combiner::Add, {gemm.k}, pool.combine(Combiner::Mul, lhs, rhs));
  kernel.stores = Rewriter(pool).replace(gemm.sum, sum)(kernel.stores);
  return gemmOf(kernel);
}

Kernel storeFirst(Kernel &kernel, Pool &pool, Expr value, ArrayRef<Loop> loops) {
  Rewriter toParallel(pool);
  Loops parallel = renumber(loops, toParallel);
  auto [producer, stored] = passThroughMemory(kernel, pool, toParallel(value), parallel, loops);
  kernel.stores = Rewriter(pool).replace(value, stored)(kernel.stores);
  return producer;
}

Kernel splitReduction(Kernel &kernel, Pool &pool, Expr reduce, int64_t parts, int64_t granule,
                      bool partsLast) {
  // Whole outer loops become parts while they fit; then one loop is cut into ranges.
  Loops rows = filter(kernel.loops, reduce->varies), outer, inner = reduce->loops;
  while (inner.size() > 1 && inner[0].extent.valueOr(parts + 1) <= parts) {
    parts /= inner[0].extent.offset();
    outer.push_back(inner[0]);
    inner.erase(inner.begin());
  }
  Loop cut = inner[0];
  granule = inner.size() > 1 ? 1 : granule;
  inner[0].extent = cut.extent.ceilDiv(parts * granule) * granule;
  if (cut.extent.isConstant())
    parts = cut.extent.ceilDiv(inner[0].extent).offset();
  Loop part{cut.id, parts};
  outer.push_back(part);

  Loops layout = partsLast ? rows : outer;
  llvm::append_range(layout, partsLast ? outer : rows);
  Rewriter toPartial(pool);
  Loops parallel = renumber(layout, toPartial);
  Expr value = reduce->operands[0];
  if (parts > 1)
    toPartial.setGuarded(cut, toPartial(part.index()) * inner[0].extent + inner[0].index());
  else
    inner[0] = cut, toPartial.set(cut, cut.index());
  value = neutralUnless(pool, reduce->combiner(), toPartial(value), toPartial.valid());

  auto [partial, stored] = passThroughMemory(
      kernel, pool, pool.reduce(reduce->combiner(), inner, value), parallel, layout);
  kernel.stores =
      Rewriter(pool).replace(reduce, pool.reduce(reduce->combiner(), outer, stored))(kernel.stores);
  return partial;
}

std::vector<Kernel> widenSubByteOutputs(Kernel kernel, Pool &pool) {
  std::vector<Kernel> before, after;
  Type byte = pool.intType(8);
  for (Output &output : kernel.outputs) {
    if (storageBits(output.element) >= 8)
      continue;
    Output packed = output;
    output.buffer = pool.buffer();
    output.element = byte;
    after.push_back(packingKernel(pool, packed, output.buffer));
    if (packed.initial) {
      Loop all{0, product(packed.shape)};
      Expr element = pool.load(*packed.initial, packed.element, {all.extent}, {all.index()});
      output.initial = pool.buffer();
      before.push_back(
          Kernel::filling(pool, *output.initial, {all}, pool.resize(element, byte, false)));
    }
    Rewriter reads(pool);
    for (Expr load : loadsOf(kernel.stores))
      if (load->id == packed.buffer)
        reads.replace(load, pool.resize(pool.load(output.buffer, byte, load->shape, load->indices,
                                                  load->guard(), load->data()),
                                        packed.element));
    for (Expr &store : kernel.stores) {
      store = reads(store);
      if (store->id == packed.buffer)
        store = pool.store(output.buffer, pool.resize(store->stored(), byte, false), store->shape,
                           store->indices, store->guard(), store->data());
    }
  }
  before.push_back(kernel);
  llvm::append_range(before, after);
  for (Kernel &each : before)
    each.origins = kernel.origins;
  return before;
}

Expr dequantisedIn(Pool &pool, Expr value, Type wide) {
  auto converts = [](Expr expr) { return expr->is<arith::UIToFPOp, arith::SIToFPOp>(); };
  if (value->is<arith::ExtFOp>())
    return dequantisedIn(pool, value->operands[0], wide);
  if (storageBits(value->type) != 16)
    return pool.resize(value, wide);
  if (converts(value))
    return pool.op(value->name->getStringRef(), wide, value->operands);
  if (!value->is<arith::AddFOp, arith::SubFOp, arith::MulFOp>() ||
      llvm::none_of(postOrder(value), converts))
    return pool.resize(value, wide);
  return pool.op(value->name->getStringRef(), wide,
                 {dequantisedIn(pool, value->operands[0], wide),
                  dequantisedIn(pool, value->operands[1], wide)});
}

} // namespace tw::kernel
