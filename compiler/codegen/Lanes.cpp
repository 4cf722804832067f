#include "compiler/codegen/Lanes.h"

#include "compiler/kernel/cores/Contraction.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {

int64_t Lanes::width() const {
  int64_t width = 1;
  for (const Part &part : parts)
    width *= part.width;
  return width;
}

Loops Lanes::stepsOf(ArrayRef<Loop> loops) const {
  Loops steps(loops);
  for (const Part &part : parts) {
    llvm::erase(steps, part.loop);
    steps.push_back({part.loop.id, part.loop.extent.ceilDiv(part.width)});
  }
  return steps;
}

std::string Lanes::toString() const {
  auto print = [](const Part &p) {
    return llvm::formatv("d{0}*{1}", p.loop.id.position(), p.width).str();
  };
  return parts.empty() ? "none" : llvm::join(llvm::map_to_vector(parts, print), ",");
}

Lanes Lanes::parse(StringRef text, ArrayRef<Loop> loops) {
  Lanes lanes;
  for (StringRef rest = text; rest != "none" && !rest.empty(); rest.consume_front(",")) {
    uint8_t id = 0, width = 0;
    if (!rest.consume_front("d") || rest.consumeInteger(10, id) || !rest.consume_front("*") ||
        rest.consumeInteger(10, width) || width == 0 ||
        id >= LoopId::capacity(LoopRole::Parallel) || !setOf(loops)[id])
      throw Error("", "the plan's lanes \"" + text.str() + "\" are malformed");
    lanes.parts.push_back({filter(loops, LoopSet().set(id))[0], width});
  }
  return lanes;
}

void emitStep(Evaluator &e, ArrayRef<Expr> stores, const Lanes &lanes, const Rewriter &position,
              ArrayRef<Loop> inner) {
  Pool &pool = e.pool;
  // Gives each loop with lanes its step plus its share of `lane`.
  auto at = [&](const Index &lane, bool guarded) {
    Rewriter rewriter = position;
    Shape widths = llvm::map_to_vector<4>(lanes.parts, [](auto &p) { return Index(p.width); });
    for (auto [part, share] : llvm::zip_equal(lanes.parts, delinearize(lane, widths))) {
      Index value = position(part.loop.index()) * part.width + share;
      if (guarded)
        rewriter.setGuarded(part.loop, value);
      else
        rewriter.set(part.loop, value);
    }
    return rewriter;
  };
  auto emit = [&](const Rewriter &outer) {
    e.nest(inner, outer, {}, [&](Rewriter &rewriter, ValueRange) {
      e.store(Rewriter(rewriter)(stores));
      return Values();
    });
  };
  if (lanes.parts.empty())
    return emit(position);

  // Most steps are whole and inside any padding. They get a copy with no guards, which a test of
  // the first and the last lane selects.
  Index lane = Evaluator::lanes(lanes.width());
  Rewriter first = at(0, false), last = at(lanes.width() - 1, true), inside = at(lane, false);
  Expr whole = last.valid();
  LoopSet laneLoops;
  for (const Lanes::Part &part : lanes.parts)
    laneLoops.set(part.loop.id);
  for (Expr expr : postOrder(stores)) {
    bool rises = expr->kind == Node::Within && llvm::all_of(lanes.parts, [&](auto &part) {
                   return expr->indices[0].stride(part.loop.id).value_or(-1).isNonNegative();
                 });
    if (!rises || (expr->varies & laneLoops).none() || (expr->varies & setOf(inner)).any() ||
        inReduction(expr->varies))
      continue;
    whole = pool.both(whole, pool.both(first(expr), last(expr)));
    inside.replace(expr, pool.truth(true));
  }
  e.branch(
      e.value(whole), [&] { emit(inside); },
      [&] {
        if (lanes.parts.size() == 1)
          return emit(at(lane, true));
        const Lanes::Part &fastest = lanes.parts.back();
        if (e.memory.maxAccessBytes || fastest.width < 4)
          return e.loop(lanes.width(), [&](const Index &one) { emit(at(one, true)); });
        // The fastest loop keeps its lanes.
        e.loop(lanes.width() / fastest.width, [&](const Index &one) {
          emit(at(one * fastest.width + Evaluator::lanes(fastest.width), true));
        });
      });
}

void emitNest(Evaluator &e, ArrayRef<Loop> loops, ArrayRef<Expr> stores, const Lanes &lanes) {
  e.nest(lanes.stepsOf(loops), Rewriter(e.pool), {}, [&](Rewriter &position, ValueRange) {
    emitStep(e, stores, lanes, position);
    return Values();
  });
}

} // namespace tw::codegen
