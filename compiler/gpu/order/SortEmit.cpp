// A bitonic sort of each row, padded to a power of two, by a team of threads.
//
// Stage s makes sorted runs of 2^s slots, which rise and fall in turn. It takes s rounds, one for
// each bit from s - 1 down to 0, in which the slots that differ in that bit are put in order. A
// thread does three rounds at a time, on eight slots in its registers: those whose numbers are its
// own with three more bits put in. For the rounds on bits 4, 3 and 2, thread 0b101 has the slots
//
//   0b1'000'01, 0b1'001'01, ... 0b1'111'01
//
// Between such trips the slots are in shared memory, and one barrier is enough, since a trip's
// threads have no slot in common. A stage's last trip is on bits 2, 1 and 0 even if some of those
// have had their round, which changes nothing.
//
// An entry is a key and then its place, so no two are equal and the sort is stable.
#include "compiler/gpu/order/GpuOrder.h"
#include "compiler/kernel/cores/Sort.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

using enum arith::CmpIPredicate;

constexpr int64_t threadBits = SortPlan::threadBits, threadKeys = SortPlan::threadKeys;

/// One word that has both the key and the place, or for a 64-bit key a word for each.
using Entry = SmallVector<Value, 2>;
using Entries = std::array<Entry, threadKeys>;

bool sharesWord(Type key) { return storageBits(key) <= 32; }

/// A gap after every eight slots spreads a wave's accesses over the banks in every trip.
int64_t roomFor(int64_t threads) { return threads * (threadKeys + 1); }

class SortEmitter {
public:
  SortEmitter(const Kernel &kernel, const SortPlan &plan, Emission &emission)
      : kernel(kernel), plan(plan), emission(emission), e(emission.e), b(e.b), pool(e.pool),
        order(orderOf(kernel)), team(plan.slots / threadKeys) {}

  void emit() {
    Index rows = tripCount(order.rows);
    int64_t teams = plan.threads / team;
    emission.launch(rows.ceilDiv(teams), plan.threads);
    member = emission.thread.mod(team);
    Index row = emission.workgroup * teams + emission.thread.floorDiv(team);
    Value stages = stageCount();
    Value usedSlots = b.createOrFold<arith::ShLIOp>(e.constant(1), stages);
    Value isBusy = b.createOrFold<arith::AndIOp>(
        e.value(pool.within(row, rows)),
        b.createOrFold<arith::CmpIOp>(slt, e.index(member * threadKeys), usedSlots));
    if (team == 1)
      return e.branch(isBusy, [&] { storeResults(row, sortOwnKeys(row)); });

    allocateSlots();
    e.branch(isBusy, [&] { write(sortOwnKeys(row), e.constant(0)); });
    int64_t mostStages = llvm::Log2_64(plan.slots);
    Value end = b.createOrFold<arith::AddIOp>(stages, e.constant(1));
    e.loop(mostStages + 1, e.constant(threadBits + 1), end, {},
           [&](const Index &stage, ValueRange) {
             return e.loop(mostStages, e.constant(0), e.index(stage.ceilDiv(threadBits)), {},
                           [&](const Index &trip, ValueRange) {
                             emission.barrier();
                             e.branch(isBusy, [&] { runTrip(stage, trip); });
                             return Values();
                           });
           });
    // The last trip has left each thread the slots that it reads here.
    Value hasResults = e.value(pool.within(member * threadKeys, order.count()));
    e.branch(b.createOrFold<arith::AndIOp>(isBusy, hasResults),
             [&] { storeResults(row, read(e.constant(0))); });
  }

private:
  /// The logarithm of the slots that a row needs. One of dynamic length may not need them all.
  Value stageCount() {
    if (order.length().isConstant())
      return e.constant(llvm::Log2_64(plan.slots));
    Expr stages = pool.indexOf(threadBits);
    for (int64_t stage = threadBits; int64_t(1) << stage < plan.slots; ++stage) {
      Expr fits = pool.within(order.length(), (int64_t(1) << stage) + 1);
      stages = pool.select(fits, stages, pool.indexOf(stage + 1));
    }
    return e.resize(e.value(stages), e.indexType);
  }

  void allocateSlots() {
    SmallVector<Type> types{b.getI64Type()};
    if (!sharesWord(sortKey(order)->type))
      types.push_back(b.getI32Type());
    for (Type type : types)
      words.emplace_back(emission.shared(roomFor(plan.threads) * storageBits(type) / 8), type);
  }

  Rewriter atRow(const Index &row) {
    Rewriter at(pool);
    at.set(order.rows, e.variable(tripCount(order.rows), row));
    return at;
  }

  Index ownPlaces() const { return member * threadKeys + Evaluator::lanes(threadKeys); }

  Entries loadKeys(const Index &row) {
    Rewriter at = atRow(row);
    at.setGuarded(order.node->loops, ownPlaces());
    Type i64 = b.getI64Type(), type = sortKey(order)->type;
    Expr key = pool.select(at.valid(), at(sortKey(order)), pool.identity(Combiner::MinS, type));
    Exprs parts{key, pool.resize(pool.indexOf(ownPlaces()), b.getI32Type())};
    if (sharesWord(type)) {
      Expr high = pool.op<arith::ShLIOp>(i64, {pool.resize(key, i64), pool.integer(i64, 32)});
      parts = {pool.combine(Combiner::Or, high, pool.resize(parts[1], i64, /*isSigned=*/false))};
    }
    Entries entries;
    for (auto [lane, entry] : llvm::enumerate(entries))
      for (Expr part : parts)
        entry.push_back(e.slice(e.value(part, threadKeys), int64_t(lane), 1));
    return entries;
  }

  void storeResults(const Index &row, const Entries &entries) {
    Values places = llvm::map_to_vector(
        entries, [&](const Entry &entry) { return e.resize(entry.back(), b.getI32Type()); });
    Rewriter at = atRow(row);
    // A fixed position is that of the first slot.
    bool isFixed = order.positions.empty();
    Expr place = e.placeholder(isFixed ? places[0] : e.concatenate(places));
    at.setGuarded(order.positions, isFixed ? member : ownPlaces());
    at.replace(order.node, pool.resize(place, order.node->type, /*isSigned=*/false));
    e.store(at(kernel.stores));
  }

  /// Puts the lesser entry first, or the greater if the run `falls`.
  void exchange(Entry &first, Entry &second, Value falls) {
    auto compare = [&](arith::CmpIPredicate predicate, size_t word) -> Value {
      return arith::CmpIOp::create(b, predicate, first[word], second[word]);
    };
    Value isGreater = compare(sgt, 0);
    if (first.size() > 1)
      isGreater = arith::SelectOp::create(b, compare(eq, 0), compare(sgt, 1), isGreater);
    Value swaps = b.createOrFold<arith::XOrIOp>(isGreater, falls);
    for (auto [x, y] : llvm::zip_equal(first, second)) {
      Value lower = arith::SelectOp::create(b, swaps, y, x);
      y = arith::SelectOp::create(b, swaps, x, y);
      x = lower;
    }
  }

  /// The rounds on all the bits that tell `entries` apart, from the highest down.
  void merge(MutableArrayRef<Entry> entries, Value falls) {
    for (size_t distance = entries.size() / 2; distance > 0; distance /= 2)
      for (size_t i = 0; i < entries.size(); ++i)
        if (!(i & distance))
          exchange(entries[i], entries[i + distance], falls);
  }

  /// The first three stages, which need no other thread.
  Entries sortOwnKeys(const Index &row) {
    Entries entries = loadKeys(row);
    for (int64_t run = 2; run < threadKeys; run *= 2)
      for (int64_t first = 0; first < threadKeys; first += run)
        merge(MutableArrayRef(entries).slice(first, run), e.value(pool.truth(first & run)));
    merge(entries, e.value(pool.within(member.mod(2) - 1, 1)));
    return entries;
  }

  /// Where this thread's slots are in shared memory, when their three bits start at bit `lowest`.
  std::array<Index, threadKeys> addressesFor(Value lowest) {
    auto shiftLeft = [&](Value x, Value bits) { return b.createOrFold<arith::ShLIOp>(x, bits); };
    auto add = [&](Value x, Value y) { return b.createOrFold<arith::AddIOp>(x, y); };
    // The teams' slots follow one another, so the thread's number serves as the member's does.
    Value thread = e.index(emission.thread);
    Value above = shiftLeft(b.createOrFold<arith::ShRUIOp>(thread, lowest), lowest);
    Value below = b.createOrFold<arith::SubIOp>(thread, above);
    Value first = add(shiftLeft(above, e.constant(threadBits)), below);
    std::array<Index, threadKeys> addresses;
    for (auto [number, address] : llvm::enumerate(addresses)) {
      Value slot = add(first, shiftLeft(e.constant(int64_t(number)), lowest));
      Value gaps = arith::ShRUIOp::create(b, slot, e.constant(threadBits));
      address = e.variable(roomFor(plan.threads), add(slot, gaps), /*perThread=*/true);
    }
    return addresses;
  }

  Entries read(Value lowest) {
    Entries entries;
    for (auto [entry, address] : llvm::zip_equal(entries, addressesFor(lowest)))
      for (auto [buffer, type] : words)
        entry.push_back(e.value(pool.load(buffer, type, {roomFor(plan.threads)}, {address})));
    return entries;
  }

  void write(const Entries &entries, Value lowest) {
    for (auto [entry, address] : llvm::zip_equal(entries, addressesFor(lowest)))
      for (auto [word, value] : llvm::zip_equal(words, entry))
        e.store(pool.store(word.first, e.placeholder(value), {roomFor(plan.threads)}, {address}));
  }

  void runTrip(const Index &stage, const Index &trip) {
    Value lowest =
        arith::MaxSIOp::create(b, e.index(stage - (trip + 1) * threadBits), e.constant(0));
    // Bit `stage` of a slot's number is this bit of the member's.
    Value run = arith::ShRUIOp::create(b, e.index(member), e.index(stage - threadBits));
    Value falls =
        arith::CmpIOp::create(b, ne, arith::AndIOp::create(b, run, e.constant(1)), e.constant(0));
    Entries entries = read(lowest);
    merge(entries, falls);
    write(entries, lowest);
  }

  const Kernel &kernel;
  const SortPlan &plan;
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  const Order order;
  /// The threads that share a row, and this thread's place among them.
  const int64_t team;
  Index member;
  /// For each word of an entry, its buffer in shared memory and its type.
  SmallVector<std::pair<BufferId, Type>, 2> words;
};

} // namespace

int64_t sortSharedBytes(Type key, int64_t threads) {
  return roomFor(threads) * (sharesWord(key) ? 8 : 12);
}

void emitSort(const Kernel &kernel, const SortPlan &plan, Emission &emission) {
  SortEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu
