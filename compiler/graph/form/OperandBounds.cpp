// Checks that an indexing map stays inside its operand.
//
// Most maps only rise or only fall with each loop, so their extremes lie at two corners of the
// space. One with a remainder, such as `(i + j) mod 5`, has no formula for its extremes. A kernel
// then finds them, unless the operand is long enough for every value that the map could take.
#include "compiler/graph/form/Lowering.h"
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// The ways in which a step of a loop may move an index.
struct Moves {
  bool up = false, down = false;
};

/// `index` is affine: each term is one loop, or a quotient by a constant.
Moves movesOf(const Index &index, const Loop &loop) {
  Moves moves;
  for (const Term &term : index.terms()) {
    const Atom &atom = term.factors[0];
    Moves own =
        atom.kind == Atom::Quotient ? movesOf(atom.numerator, loop) : Moves{atom.is(loop.id)};
    if (term.coefficient < 0)
      std::swap(own.up, own.down);
    moves.up |= own.up;
    moves.down |= own.down;
  }
  return moves;
}

/// The least and the greatest value, if the index is monotonic in each loop.
std::optional<std::pair<Index, Index>> cornersOf(const Index &index, const Loops &loops) {
  Index low = index, high = index;
  for (const Loop &loop : filter(loops, index.loops())) {
    Moves moves = movesOf(index, loop);
    if (moves.up && moves.down)
      return std::nullopt;
    low = low.substitute(loop.id, moves.up ? 0 : loop.extent - 1);
    high = high.substitute(loop.id, moves.up ? loop.extent - 1 : 0);
  }
  return std::pair(low, high);
}

/// The greatest value of `index`, or 0 if that is more, as a kernel finds it.
Index searchGreatest(Lowering &lowering, const Index &index, const Loops &loops) {
  Pool &pool = lowering.pool;
  Rewriter toReduction(pool);
  Loops reduced;
  for (const Loop &loop : filter(loops, index.loops())) {
    reduced.push_back({LoopId::reduction(reduced.size()), loop.extent});
    toReduction.set(loop, reduced.back().index());
  }
  Expr greatest = pool.reduce(Combiner::MaxS, reduced, pool.indexOf(toReduction(index)));
  Tensor found =
      lowering.fill({}, pool.combine(Combiner::MaxS, greatest, pool.zero(greatest->type)));
  return pool.symbol(host::ReadOp::create(lowering.b, greatest->type, pool.valueOf(found.buffer)));
}

} // namespace

void requireWithin(Lowering &lowering, const Index &index, const Loops &loops, const Index &size,
                   const std::string &what) {
  Sizes &sizes = lowering.sizes;
  Index points = tripCount(loops);
  if (points == 0 || index.isWithin(size))
    return;
  std::string tooShort = what + " needs size {}, but has {}";
  std::string tooEarly = what + " starts at {}, but is indexed at {}";
  if (auto corners = cornersOf(index, loops)) {
    sizes.requireAtMost(corners->second + 1, size, tooShort, points);
    sizes.requireAtMost(0, corners->first, tooEarly, points);
    return;
  }
  if (!index.isNonNegative())
    sizes.requireAtMost(0, searchGreatest(lowering, index * -1, loops) * -1, tooEarly, points);
  Value mayLeave = arith::CmpIOp::create(lowering.b, arith::CmpIPredicate::sge,
                                         sizes.valueOf(index.reach().second), sizes.valueOf(size));
  auto branch = scf::IfOp::create(lowering.b, TypeRange(), mayLeave, true, false);
  lowering.nested(*branch.thenBlock(), [&] {
    sizes.requireAtMost(searchGreatest(lowering, index + 1, loops), size, tooShort, points);
    scf::YieldOp::create(lowering.b);
  });
}

} // namespace tw::graph
