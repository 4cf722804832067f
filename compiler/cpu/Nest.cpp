#include "compiler/cpu/Nest.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

constexpr int64_t laneLimit = 128;
/// The sides of a tile that is transposed in registers.
constexpr int64_t transposeRun = 8, transposeRows = 16;
/// Bodies up to this cost may take a short loop whole, at several registers for each value.
constexpr int64_t cheapBody = 12;

/// How many consecutive elements of `access` the lanes cover, and the loop that would go on from
/// there, if they cover it not at all.
std::pair<int64_t, std::optional<Loop>> runOf(Expr access, ArrayRef<Loop> loops, const Lanes &lanes) {
  Index offset = access->offset();
  for (int64_t covered = 1;;) {
    const Loop *next = llvm::find_if(loops, [&](const Loop &loop) {
      return loop.extent != 1 && offset.stride(loop.id) == Index(covered);
    });
    if (next == loops.end())
      return {covered, std::nullopt};
    const auto *part = llvm::find_if(lanes.parts, [&](auto &p) { return p.loop == *next; });
    if (part == lanes.parts.end())
      return {covered, *next};
    covered *= part->width;
    if (next->extent != part->width)
      return {covered, std::nullopt};
  }
}

/// Adds a loop with about `wanted` lanes, or whole if it has at most `whole` iterations.
void addLoop(Lanes &lanes, const Loop &loop, int64_t wanted, int64_t whole) {
  int64_t extent = loop.extent.valueOr(assumedExtent);
  int64_t width = extent <= std::max(whole, wanted) ? extent : wanted;
  if (width > 1)
    lanes.parts.insert(lanes.parts.begin(), {loop, width});
}

} // namespace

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
  auto print = [](const Part &p) { return llvm::formatv("d{0}*{1}", p.loop.id, p.width).str(); };
  return parts.empty() ? "none" : llvm::join(llvm::map_to_vector(parts, print), ",");
}

Lanes Lanes::parse(StringRef text, ArrayRef<Loop> loops) {
  Lanes lanes;
  for (StringRef rest = text; rest != "none" && !rest.empty(); rest.consume_front(",")) {
    uint8_t id = 0, width = 0;
    if (!rest.consume_front("d") || rest.consumeInteger(10, id) || !rest.consume_front("*") ||
        rest.consumeInteger(10, width) || width == 0 || !setOf(loops)[id])
      throw std::invalid_argument("the plan's lanes \"" + text.str() + "\" are malformed");
    lanes.parts.push_back({filter(loops, LoopSet().set(id))[0], width});
  }
  return lanes;
}

int64_t naturalWidth(ArrayRef<Expr> roots, const Cpu &cpu) {
  unsigned bits = 16;
  for (Expr expr : postOrder(roots)) {
    if (expr->isAccess())
      bits = std::max(bits, storageBits(expr->type));
    else if (expr->kind == Node::Op && !expr->type.isInteger(1))
      bits = std::max(bits, isa<FloatType>(expr->type) ? std::max(32U, storageBits(expr->type))
                                                        : std::min(32U, storageBits(expr->type)));
  }
  return cpu.vectorBytes * 8 / llvm::bit_ceil(bits);
}

Lanes chooseLanes(ArrayRef<Loop> loops, ArrayRef<Expr> stores, const Cpu &cpu) {
  Lanes lanes;
  int64_t natural = naturalWidth(stores, cpu);
  int64_t whole = costOf(stores) <= cheapBody ? laneLimit / 2 : natural;
  Exprs loads = loadsOf(stores);
  DenseSet<Expr> guards;
  for (Expr load : loads)
    if (!load->guard()->isTrue())
      guards.insert(load->guard());
  // Steps over several loops are scalar where a guard fails, and in a concatenation one always does.
  bool mayTile = guards.size() <= 1;

  for (auto run = runOf(stores[0], loops, lanes); run.second && run.first < natural;) {
    size_t before = lanes.parts.size();
    addLoop(lanes, *run.second, llvm::bit_ceil(uint64_t(llvm::divideCeil(natural, run.first))),
            whole / run.first);
    if (!mayTile || lanes.parts.size() == before || lanes.width() * 2 > natural)
      break;
    run = runOf(stores[0], loops, lanes);
  }
  if (lanes.parts.empty() && !loops.empty()) {
    const Loop *best = &loops.back();
    for (const Loop &loop : loops)
      best = contiguity(loads, loop) > contiguity(loads, *best) ? &loop : best;
    addLoop(lanes, *best, natural, natural);
  }
  if (loads.empty() || !mayTile || lanes.parts.empty())
    return lanes;

  Expr widest = *llvm::max_element(loads, [&](Expr a, Expr b) {
    return estimate(filter(loops, a->varies)) < estimate(filter(loops, b->varies));
  });
  auto [covered, next] = runOf(widest, loops, lanes);
  if (!next || covered >= transposeRun / 2 || (widest->varies & setOf(lanes.parts[0].loop)).none())
    return lanes;
  if (int64_t excess = lanes.width() / (transposeRows * covered); excess > 1)
    lanes.parts[0].width = std::max<int64_t>(llvm::bit_floor(uint64_t(lanes.parts[0].width / excess)), 2);
  if (lanes.width() == transposeRows && lanes.parts[0].loop.extent != transposeRows)
    lanes.parts[0].width = std::max<int64_t>(lanes.parts[0].width / 2, 2);
  addLoop(lanes, *next, std::min(transposeRun, laneLimit / lanes.width()), 0);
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
      guarded ? rewriter.setGuarded(part.loop, value) : rewriter.set(part.loop, value);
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

  // Most steps are whole and inside any padding. They get a copy with no guards, which a test of the
  // first and the last lane selects.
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
        e.loop(lanes.width(), [&](const Index &one) { emit(at(one, true)); });
      });
}

void emitNest(Evaluator &e, ArrayRef<Loop> loops, ArrayRef<Expr> stores, const Lanes &lanes) {
  e.nest(lanes.stepsOf(loops), Rewriter(e.pool), {}, [&](Rewriter &position, ValueRange) {
    emitStep(e, stores, lanes, position);
    return Values();
  });
}

} // namespace tw::cpu
