#include "compiler/kernel/cores/Sort.h"

#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;

namespace tw::kernel {
namespace {

using enum arith::CmpIPredicate;

Expr compare(Pool &pool, arith::CmpIPredicate predicate, Expr a, Expr b) {
  return pool.op<arith::CmpIOp>(pool.intType(1), {a, b},
                                arith::CmpIPredicateAttr::get(pool.context, predicate));
}

/// `key` where `valid`, and otherwise the greatest key. Such padding comes after a row's own keys,
/// and so stays behind even those that equal it.
Expr padded(Pool &pool, Expr key, Expr valid) {
  return pool.select(valid, key, pool.identity(Combiner::MinS, key->type));
}

Expr keyOrPadding(Pool &pool, const Order &order, const Index &place) {
  Rewriter at(pool);
  at.setGuarded(order.node->loops, place);
  return padded(pool, at(sortKey(order)), at.valid());
}

/// Makes sure that gatherKey can read the keys. Only loads can have data in their indices, so a key
/// that depends on its place in any other way is stored first, by the kernel that this returns.
std::vector<Kernel> makeKeysGatherable(Kernel &kernel, Pool &pool) {
  Order order = orderOf(kernel);
  Expr key = sortKey(order);
  if (llvm::all_of(postOrder(key), [&](Expr expr) {
        return (expr->varies & order.node->bound()).none() || expr->kind == Node::Op ||
               (expr->kind == Node::Load && expr->data().empty());
      }))
    return {};
  Loops loops = filter(order.rows, key->varies);
  loops.append(order.node->loops);
  return {storeFirst(kernel, pool, key, loops)};
}

/// The key at `place`, whose Data atom stands for `data`. Nothing is read unless `valid`.
Expr gatherKey(Pool &pool, const Order &order, const Index &place, Expr data, Expr valid) {
  auto giveData = [&](Node &node) {
    bool usesData = false;
    for (const Index &index : node.indices)
      index.walk([&](const Atom &atom) { usesData |= atom.kind == Atom::Data; });
    if (usesData && node.data().empty())
      node.operands.push_back(data);
  };
  return Rewriter(pool)
      .set(order.node->loops, place)
      .guard(order.node->bound(), valid)
      .onNode(giveData)(sortKey(order));
}

/// Rows whose keys are in order within each run of `length`, and the places that the keys came
/// from.
struct Runs {
  Runs(Pool &pool, const Order &order, const Index &length)
      : keys(pool, order, sortKey(order)->type, order.length()),
        places(pool, order, placeType(pool, order), order.length()), length(length) {}

  RowBuffer keys, places;
  Index length;
};

/// Fills `runs` from the kernel's own keys.
Kernel firstRuns(const Kernel &kernel, Pool &pool, const Order &order, const Runs &runs,
                 const Index &runCount) {
  Loop run = order.spareLoop(runCount), position = order.spareLoop(runs.length, run);
  Index start = run.index() * runs.length, target = start + position.index();
  Expr place = pool.indexOf(start), exists = pool.within(target, order.length()), key = nullptr;
  if (runs.length == 1) {
    key = keyOrPadding(pool, order, start);
  } else {
    Loop term{LoopId::reduction(0), runs.length};
    Expr within = sortedPlace(pool, {term}, keyOrPadding(pool, order, start + term.index()),
                              position.index());
    place = pool.combine(Combiner::Add, place, within);
    key = gatherKey(pool, order, Index::data(0, order.length()), place, pool.truth(true));
  }
  return stepOf(
      kernel, order, {run, position}, {runs.keys, runs.places},
      {runs.keys.store(key, target, {}, exists), runs.places.store(place, target, {}, exists)});
}

/// Where the key at `position` belongs once the runs that make up [first, end) are merged: after
/// `first`, and after as many keys of each run as a bisection of that run finds to come before it.
/// So every key is placed by itself, and all can be at once.
Expr mergedPosition(Pool &pool, const Runs &runs, const Index &position, Expr first, Expr end) {
  Type type = first->type;
  auto number = [&](const Index &index) { return pool.resize(pool.indexOf(index), type); };
  auto add = [&](Expr a, Expr b) { return pool.combine(Combiner::Add, a, b); };
  LoopId overRuns = LoopId::carry(0), withinRun = LoopId::carry(1);
  Expr start = pool.carry(overRuns, 0, type), before = pool.carry(overRuns, 1, type);
  Expr low = pool.carry(withinRun, 0, type), high = pool.carry(withinRun, 1, type);

  Expr own = number(position), ownStart = number(position.floorDiv(runs.length) * runs.length);
  Expr middle = pool.op<arith::ShRUIOp>(type, {add(low, high), number(1)});
  Expr key = runs.keys.load(position);
  Expr other = runs.keys.load(runs.keys.anywhere(), pool.resize(middle, pool.intType(64)));
  // Equal keys of earlier runs come before this one.
  Expr comesBefore = pool.select(compare(pool, slt, start, ownStart),
                                 compare(pool, sle, other, key), compare(pool, slt, other, key));
  Expr next = add(start, number(runs.length)), isOwnRun = compare(pool, eq, start, ownStart);
  Expr bisection =
      pool.fold(withinRun, {},
                {pool.select(isOwnRun, own, start),
                 pool.select(isOwnRun, own, pool.combine(Combiner::MinS, next, end)),
                 pool.select(comesBefore, add(middle, number(1)), low),
                 pool.select(comesBefore, high, middle), compare(pool, slt, low, high)});

  Expr found = pool.op<arith::SubIOp>(type, {pool.result(bisection, 0), start});
  Expr total = pool.fold(overRuns, {},
                         {first, first, next, add(before, found), compare(pool, slt, start, end)});
  return pool.resize(pool.result(total, 1), pool.intType(64));
}

/// Merges `from` into the longer runs of `to`. Once those are whole rows, the keys are not needed.
Kernel mergeRuns(const Kernel &kernel, Pool &pool, const Order &order, const Runs &from,
                 const Runs &to, bool isLast) {
  Loop position = order.spareLoop(order.length());
  auto number = [&](const Index &index) {
    return pool.resize(pool.indexOf(index), from.places.output.element);
  };
  Index first = isLast ? 0 : position.index().floorDiv(to.length) * to.length;
  Expr end = pool.combine(Combiner::MinS, number(first + to.length), number(order.length()));
  Expr target = mergedPosition(pool, from, position.index(), number(first), end);
  Expr place = to.places.store(from.places.load(position.index()), to.places.anywhere(), target);
  if (isLast)
    return stepOf(kernel, order, position, to.places, place);
  Expr key = to.keys.store(from.keys.load(position.index()), to.keys.anywhere(), target);
  return stepOf(kernel, order, position, {to.keys, to.places}, {key, place});
}

/// How many runs become one in each pass but the last, which takes all that are left. Fewer at a
/// time mean fewer bisections in all, but more kernels.
SmallVector<int64_t> mergeWidths(const Index &runCount, int64_t run, int64_t passes) {
  constexpr int64_t usualWidth = 4, dynamicWidth = 16, longRun = 1 << 18;
  SmallVector<int64_t> widths;
  if (!runCount.isConstant()) {
    for (; run < longRun && std::ssize(widths) + 1 < passes; run *= dynamicWidth)
      widths.push_back(dynamicWidth);
    return widths;
  }
  int64_t left = runCount.offset();
  auto width = std::max(usualWidth, int64_t(std::ceil(std::pow(left, 1.0 / double(passes)))));
  for (; left > width; left = llvm::divideCeilSigned(left, width))
    widths.push_back(width);
  return widths;
}

} // namespace

Expr sortedPlace(Pool &pool, const Loops &loops, Expr key, const Index &position) {
  return pool.make({.kind = Node::Sort,
                    .type = pool.intType(64),
                    .operands = {key},
                    .indices = {position},
                    .loops = loops});
}

Type placeType(Pool &pool, const Order &order) {
  return pool.intType(order.length().isBelow(1 << 29) ? 32 : 64);
}

std::vector<Kernel> sortByMerging(Kernel &kernel, Pool &pool, int64_t run, int64_t passes) {
  std::vector<Kernel> kernels = run > 1 ? makeKeysGatherable(kernel, pool) : std::vector<Kernel>();
  Order order = orderOf(kernel);
  Index length = order.length(), runCount = length.ceilDiv(run), runLength = run;
  // A dynamic row may be short, and is then not padded to a whole run.
  if (!length.isConstant() && run > 1) {
    runCount = length.floorDiv(run) + 1;
    runLength = length.ceilDiv(runCount);
  }
  Runs runs(pool, order, runLength);
  kernels.push_back(firstRuns(kernel, pool, order, runs, runCount));
  for (int64_t width : mergeWidths(runCount, run, passes)) {
    Runs longer(pool, order, runs.length * width);
    kernels.push_back(mergeRuns(kernel, pool, order, runs, longer, /*isLast=*/false));
    runs = longer;
  }
  Runs sorted(pool, order, length);
  kernels.push_back(mergeRuns(kernel, pool, order, runs, sorted, /*isLast=*/true));
  Expr place = pool.resize(sorted.places.load(order.node->indices[0]), order.node->type);
  kernel.stores = Rewriter(pool).replace(order.node, place)(kernel.stores);
  return kernels;
}

std::optional<int64_t> groupSizeFor(const Order &order) {
  constexpr int64_t leastSize = 4, leastDynamicSize = 8, mostDynamicSize = 32;
  int64_t k = order.count().valueOr(0);
  if (k == 0)
    return std::nullopt;
  // Such a row may be short, and is then padded to k groups.
  if (!order.length().isConstant())
    return std::clamp(int64_t(llvm::bit_ceil(uint64_t(k))), leastDynamicSize, mostDynamicSize);
  // The two sorts take length / size and k * size keys, and cost least if those are equal.
  double best = std::sqrt(double(order.length().offset()) / double(k));
  return best < leastSize ? std::nullopt
                          : std::optional(int64_t(1) << std::lround(std::log2(best)));
}

std::vector<Kernel> selectByGroups(Kernel &kernel, Pool &pool, int64_t groupSize) {
  std::vector<Kernel> kernels = makeKeysGatherable(kernel, pool);
  Order order = orderOf(kernel);
  Type i64 = pool.intType(64);
  Index k = order.count(), length = order.length(), groups = length.ceilDiv(groupSize);
  // Groups of padding make sure that there are k to choose.
  if (!k.isBelow(groups + 1))
    groups = groups + k;
  auto over = [](const Index &extent) { return Loop{LoopId::reduction(0), extent}; };

  Loop group = order.spareLoop(groups), member = over(groupSize);
  RowBuffer minima(pool, order, sortKey(order)->type, groups);
  Expr key = keyOrPadding(pool, order, group.index() * groupSize + member.index());
  Expr least = pool.reduce(Combiner::MinS, {member}, key);
  kernels.push_back(stepOf(kernel, order, group, minima, minima.store(least, group.index())));

  Loop choice = order.spareLoop(k);
  auto sortOf = [&](const RowBuffer &keys) {
    Loop all = over(keys.length);
    return sortedPlace(pool, {all}, keys.load(all.index()), choice.index());
  };
  RowBuffer chosen(pool, order, placeType(pool, order), k);
  kernels.push_back(
      stepOf(kernel, order, choice, chosen, chosen.store(sortOf(minima), choice.index())));
  if (k != 1) {
    RowBuffer inOrder(pool, order, chosen.output.element, k);
    Expr number = chosen.load(chosen.anywhere(), sortOf(chosen));
    kernels.push_back(
        stepOf(kernel, order, choice, inOrder, inOrder.store(number, choice.index())));
    chosen = inOrder;
  }

  auto placeOf = [&](Expr number, Expr within) {
    Expr start = pool.combine(Combiner::Mul, number, pool.integer(i64, groupSize));
    return pool.combine(Combiner::Add, start, within);
  };
  Loop candidate = over(k * groupSize);
  Expr number = pool.resize(chosen.load(candidate.index().floorDiv(groupSize)), i64);
  Index within = candidate.index().mod(groupSize);
  Expr exists =
      groups * groupSize == length
          ? pool.truth(true)
          : compare(pool, slt, placeOf(number, pool.indexOf(within)), pool.indexOf(length));
  key = gatherKey(pool, order, Index::data(0, groups) * groupSize + within, number, exists);
  Expr winner = sortedPlace(pool, {candidate}, padded(pool, key, exists), order.node->indices[0]);

  Expr winningGroup = chosen.load(Index::data(0, candidate.extent).floorDiv(groupSize), winner);
  Expr winningMember = pool.combine(Combiner::And, winner, pool.integer(i64, groupSize - 1));
  Expr place = placeOf(pool.resize(winningGroup, i64), winningMember);
  kernel.stores = Rewriter(pool).replace(order.node, place)(kernel.stores);
  return kernels;
}

} // namespace tw::kernel
