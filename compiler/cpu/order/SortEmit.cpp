// A thread sorts one row at a time. It computes the keys into its workspace, finds the places that
// they come from in sorted order, and then makes the kernel's stores. The workspace serves row
// after row, so it stays in cache if a row fits there. Neither method branches on a key.
//
// A short row is ranked: a key belongs after as many others as compare before it, and vectors count
// those. A longer one gets a radix sort from the lowest digit up. Digits are taken of a key's
// distance from the row's least, so small integers take few passes, however wide their type.
#include "compiler/cpu/loops/ChooseLanes.h"
#include "compiler/cpu/order/CpuOrder.h"
#include "compiler/kernel/cores/Sort.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

using enum arith::CmpIPredicate;

constexpr int64_t cheapStores = 20;

/// Each task has a part of the workspace, so their number is bounded.
Index rowsPerTask(const Order &order) {
  constexpr int64_t mostTasks = 256, taskKeys = 1 << 12;
  return tripCount(order.rows).floorDiv(mostTasks) + Index(taskKeys).floorDiv(order.length() + 1) +
         1;
}

/// For each task, two sides that radix passes go back and forth between, in whole vectors.
Shape workspaceShape(const Order &order, const SortPlan &plan) {
  return {tripCount(order.rows).ceilDiv(rowsPerTask(order)), 2,
          order.length().ceilDiv(plan.lanes) * plan.lanes};
}

class SortEmitter {
public:
  SortEmitter(const Kernel &kernel, const SortPlan &plan, Emission &emission)
      : kernel(kernel), plan(plan), emission(emission), e(emission.e), b(e.b), pool(e.pool),
        order(orderOf(kernel)), length(order.length()), keys(kernel.outputs.end()[-2]),
        places(kernel.outputs.back()), shape(workspaceShape(order, plan)) {}

  void emit() {
    Index rows = tripCount(order.rows);
    emission.tasks = shape[0];
    task = e.variable(shape[0], emission.begin);
    counters = emission.allocate(places.element, int64_t(1) << plan.digitBits);
    auto firstRowOf = [&](Value number) {
      Value row = arith::MulIOp::create(b, number, e.index(rowsPerTask(order)));
      return arith::MinSIOp::create(b, row, e.index(rows));
    };
    e.loop(rows, firstRowOf(emission.begin), firstRowOf(emission.end), {},
           [&](const Index &number, ValueRange) {
             Rewriter row(pool);
             for (auto [loop, value] :
                  llvm::zip_equal(order.rows, delinearize(number, extentsOf(order.rows))))
               row.set(loop, e.variable(loop.extent, value));
             sortRow(row);
             return Values();
           });
  }

private:
  Expr load(const Output &array, const Index &side, const Index &position) {
    return pool.load(array.buffer, array.element, shape, {task, side, position});
  }
  Expr store(const Output &array, const Index &side, const Index &position, Expr value) {
    return pool.store(array.buffer, pool.resize(value, array.element), shape,
                      {task, side, position});
  }
  Index asIndex(Value value, const Index &extent) {
    return e.variable(extent, e.resize(value, e.indexType));
  }
  Value compare(arith::CmpIPredicate predicate, Value x, Value y) {
    return arith::CmpIOp::create(b, predicate, x, y);
  }

  void sortRow(const Rewriter &row) {
    Loop along = order.spareLoop(length);
    Expr key = Rewriter(row).set(order.node->loops, along.index())(sortKey(order));
    Lanes lanes;
    if (plan.lanes > 1)
      lanes.parts = {{along, plan.lanes}};
    emitNest(e, along, store(keys, 0, along.index(), key), lanes);

    Value side = e.branch(
        e.value(pool.within(length, plan.rankedUpTo + 1)), e.indexType,
        [&] { return Values{rankKeys()}; }, [&] { return Values{radixSort()}; })[0];

    Expr place = load(places, e.variable(2, side), order.node->indices[0]);
    Exprs stores =
        Rewriter(row).replace(order.node, pool.resize(place, order.node->type))(kernel.stores);
    // Vectors would gather the values, which pays only if much is then computed from them.
    lanes =
        costOf(stores) > cheapStores ? chooseLanes(order.positions, stores, emission.cpu) : Lanes();
    emitNest(e, order.positions, stores, lanes);
  }

  /// Returns the side that has the sorted places.
  Value rankKeys() {
    e.loop(length.ceilDiv(plan.lanes), [&](const Index &number) {
      Index first = number * plan.lanes, own = first + Evaluator::lanes(plan.lanes);
      Expr ownPlaces = pool.indexOf(own);
      Value ownKeys = e.value(load(keys, 0, own));
      Value ranks = e.value(pool.zero(keys.element), plan.lanes);
      auto countAmong = [&](Value begin, Value end,
                            function_ref<Value(Value key, const Index &place)> comesBefore) {
        ranks = e.loop(length, begin, end, ranks, [&](const Index &other, ValueRange counted) {
          Value isBefore = comesBefore(e.value(load(keys, 0, other), plan.lanes), other);
          Value one = arith::ExtUIOp::create(b, counted[0].getType(), isBefore);
          return Values{arith::AddIOp::create(b, counted[0], one)};
        })[0];
      };
      // An equal key comes before those at later places.
      auto asEarlier = [&](Value key, const Index &) { return compare(sle, key, ownKeys); };
      auto asLater = [&](Value key, const Index &) { return compare(slt, key, ownKeys); };
      auto asEither = [&](Value key, const Index &place) -> Value {
        auto narrow = [&](Expr x) { return e.value(pool.resize(x, keys.element), plan.lanes); };
        Value isEarlier = compare(slt, narrow(pool.indexOf(place)), narrow(ownPlaces));
        return arith::SelectOp::create(b, isEarlier, asEarlier(key, place), asLater(key, place));
      };
      Value next = arith::MinSIOp::create(b, e.index(first + plan.lanes), e.index(length));
      countAmong(e.constant(0), e.index(first), asEarlier);
      countAmong(e.index(first), next, asEither);
      countAmong(next, e.index(length), asLater);
      e.store(pool.store(places.buffer, pool.resize(ownPlaces, places.element), shape,
                         {task, 0, Index::data(0, length)}, pool.within(own, length),
                         pool.resize(e.placeholder(ranks), pool.intType(64))));
    });
    return e.constant(0);
  }

  /// Gives each key its own place, and returns the least key and the greatest.
  std::pair<Value, Value> numberKeys() {
    Values none{e.value(pool.identity(Combiner::MinS, keys.element), plan.lanes),
                e.value(pool.identity(Combiner::MaxS, keys.element), plan.lanes)};
    Values range =
        e.loop(length.ceilDiv(plan.lanes), none, [&](const Index &number, ValueRange before) {
          Index own = number * plan.lanes + Evaluator::lanes(plan.lanes);
          e.store(store(places, 0, own, pool.indexOf(own)));
          Expr key = pool.select(pool.within(own, length), load(keys, 0, own), load(keys, 0, 0));
          return Values{e.accumulate(Combiner::MinS, before[0], key),
                        e.accumulate(Combiner::MaxS, before[1], key)};
        });
    return {e.combineLanes(Combiner::MinS, range[0]), e.combineLanes(Combiner::MaxS, range[1])};
  }

  /// Returns the side that has the sorted places.
  Value radixSort() {
    auto [least, greatest] = numberKeys();
    int64_t keyBits = storageBits(keys.element);
    Value zeros = math::CountLeadingZerosOp::create(b, arith::SubIOp::create(b, greatest, least));
    Value passes = e.index((keyBits - asIndex(zeros, keyBits + 1)).ceilDiv(plan.digitBits));
    e.loop(Index(keyBits).ceilDiv(plan.digitBits), e.constant(0), passes, {},
           [&](const Index &pass, ValueRange) {
             radixPass(pass, least);
             return Values();
           });
    return arith::AndIOp::create(b, passes, e.constant(1));
  }

  void radixPass(const Index &pass, Value least) {
    int64_t digits = int64_t(1) << plan.digitBits;
    Index from = e.variable(2, pass.mod(2)), to = 1 - from;
    Value shift = e.resize(e.index(pass * plan.digitBits), keys.element);
    Value mask = e.value(pool.integer(keys.element, digits - 1));
    auto counterOf = [&](const Index &digit) {
      return pool.load(counters, places.element, {digits}, {digit});
    };
    auto setCounter = [&](const Index &digit, Expr value) {
      e.store(pool.store(counters, value, {digits}, {digit}));
    };
    // Adds one to the counter of the digit of the key at `position`, and returns its old value.
    auto count = [&](const Index &position) {
      Value distance = arith::SubIOp::create(b, e.value(load(keys, from, position)), least);
      Value bits = arith::AndIOp::create(b, arith::ShRUIOp::create(b, distance, shift), mask);
      Index digit = asIndex(bits, digits);
      Expr before = counterOf(digit);
      setCounter(digit, pool.combine(Combiner::Add, before, pool.integer(places.element, 1)));
      return e.value(before);
    };

    Expr zero = pool.zero(places.element);
    e.loop(digits / plan.lanes, [&](const Index &number) {
      setCounter(number * plan.lanes + Evaluator::lanes(plan.lanes), zero);
    });
    e.loop(length, count);
    // Each counter becomes the position of the first key with its digit.
    e.loop(digits, e.value(zero), [&](const Index &digit, ValueRange before) {
      Value after = e.accumulate(Combiner::Add, before[0], counterOf(digit));
      setCounter(digit, e.placeholder(before[0]));
      return Values{after};
    });
    e.loop(length, [&](const Index &position) {
      Index target = asIndex(count(position), length);
      e.store({store(keys, to, target, load(keys, from, position)),
               store(places, to, target, load(places, from, position))});
    });
  }

  const Kernel &kernel;
  const SortPlan &plan;
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  const Order order;
  const Index length;
  const Output &keys, &places;
  const Shape shape;
  /// The first of the tasks that this call runs, whose part of the workspace serves them all.
  Index task;
  BufferId counters = 0;
};

} // namespace

void addWorkspace(Kernel &kernel, Pool &pool, const SortPlan &plan) {
  Order order = orderOf(kernel);
  Type key = pool.intType(std::max(storageBits(sortKey(order)->type), 32U));
  for (Type element : {key, placeType(pool, order)})
    kernel.outputs.push_back({pool.buffer(), element, workspaceShape(order, plan)});
}

void emitSort(const Kernel &kernel, const SortPlan &plan, Emission &emission) {
  if (tripCount(kernel.loops) != 0)
    SortEmitter(kernel, plan, emission).emit();
}

} // namespace tw::cpu
