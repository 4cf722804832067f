#include "compiler/codegen/Accessor.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {
namespace {

/// A CPU loads the gaps of a stride up to this too, and drops them with a shuffle.
constexpr int64_t strideLimit = 4;

} // namespace

Accessor::Accessor(Evaluator &evaluator, Expr access)
    : e(evaluator), b(evaluator.b), access(access), offset(access->offset()),
      element(access->type.isInteger(1) ? b.getI8Type() : access->type),
      width(access->varies[laneLoop] ? access->width : 1), bytes(storageBits(element) / 8) {
  // An index that a fold carries is a vector although no lane loop appears in it.
  for (Expr position : access->data())
    width = std::max(width, widthOf(e.value(position)));
}

Expr Accessor::unpackSubByte() const {
  Pool &pool = e.pool;
  int64_t bits = storageBits(element);
  // On a CPU, lanes that share whole words take them with one load each.
  bool byWords = e.memory.maxAccessBytes == 0 && width > 1 &&
                 offset.substitute(laneLoop, 0).alignment() % (32 / bits) == 0;
  int64_t count = (byWords ? 32 : 8) / bits;
  Type word = pool.intType(32);
  Expr all =
      pool.load(access->id, pool.intType(count * bits), {product(access->shape).ceilDiv(count)},
                {offset.floorDiv(count)}, access->guard(), access->data());
  Expr shift = pool.resize(pool.indexOf(offset.mod(count) * bits, access->data()), word);
  return pool.resize(pool.op<arith::ShRUIOp>(word, {pool.resize(all, word, false), shift}),
                     element);
}

bool Accessor::hasDataPerLane() const {
  return llvm::any_of(access->data(),
                      [&](Expr position) { return widthOf(e.value(position)) > 1; });
}

bool Accessor::needsMask() const {
  return e.memory.maxAccessBytes == 0 && access->guard()->varies[laneLoop];
}

void Accessor::cutIntoRuns(const Index &base, Expr guard,
                           SmallVector<std::pair<int64_t, int64_t>> places,
                           std::vector<Run> &runs) const {
  llvm::sort(places);
  int64_t limit = e.memory.maxAccessBytes / bytes;
  int64_t gap = limit == 0 && access->kind == Node::Load ? strideLimit : 1;
  for (ArrayRef rest = places; !rest.empty();) {
    int64_t first = rest[0].first, length = 1;
    for (auto [place, lane] : rest)
      if (place < first + length + gap)
        length = place - first + 1;
    Run run{base + first, guard, length};
    if (limit) {
      int64_t aligned = std::gcd(run.offset.alignment(), limit);
      run.length = std::min<int64_t>(llvm::bit_floor(uint64_t(length)), aligned);
    }
    for (; !rest.empty() && rest[0].first < first + run.length; rest = rest.drop_front())
      run.lanes.emplace_back(rest[0].second, rest[0].first - first);
    runs.push_back(std::move(run));
  }
}

std::vector<Accessor::Run> Accessor::findRuns() const {
  Index varying;
  for (const Term &term : offset.terms())
    if (Index part = Index::of(term); part.uses(laneLoop))
      varying = varying + part;
  Index fixed = offset - varying;
  struct Group {
    Index base;
    Expr guard;
    SmallVector<std::pair<int64_t, int64_t>> places;
  };
  std::vector<Group> groups;
  for (int64_t lane = 0; lane < width; ++lane) {
    Index own = varying.substitute(laneLoop, lane);
    Index base = own - own.offset();
    Expr guard = Rewriter(e.pool).set({laneLoop, width}, lane)(access->guard());
    auto group =
        llvm::find_if(groups, [&](Group &g) { return g.guard == guard && g.base == base; });
    if (group == groups.end())
      group = groups.insert(group, {base, guard});
    group->places.emplace_back(own.offset(), lane);
  }
  std::vector<Run> runs;
  for (Group &group : groups)
    cutIntoRuns(fixed + group.base, group.guard, std::move(group.places), runs);
  return runs;
}

std::optional<SplitAddress> Accessor::splitAddress(const Run &run) {
  return e.memory.splitLoad ? e.splitAddress(access->id, element, run.offset) : std::nullopt;
}

unsigned Accessor::alignmentOf(const Run &run) const {
  return e.memory.maxAccessBytes ? run.length * bytes : bytes;
}

Value Accessor::pointerAt(Value position) {
  Value base = e.arguments.at(access->id).value;
  return LLVM::GEPOp::create(b, vectorOf(base.getType(), widthOf(position)), element, base,
                             position);
}

Value Accessor::zeros(int64_t length) {
  return arith::ConstantOp::create(b, b.getZeroAttr(vectorOf(element, length)));
}

Value Accessor::loadIf(Value guard, Value pointer, int64_t length, unsigned alignment) {
  Type type = vectorOf(element, length);
  bool invariant = e.memory.maxAccessBytes && !e.written.contains(access->id);
  auto read = [&](Value from) -> Value {
    return LLVM::LoadOp::create(b, type, from, alignment, false, false, invariant);
  };
  if (std::optional<int64_t> known = getConstantIntValue(guard))
    return *known ? read(pointer) : zeros(length);
  if (e.memory.maxAccessBytes == 0 && length > 1)
    return e.branch(
        guard, type, [&] { return Values{read(pointer)}; },
        [&] { return Values{zeros(length)}; })[0];
  // The start of a buffer can always be read, even of an empty one.
  Value safe = LLVM::SelectOp::create(b, guard, pointer, e.arguments.at(access->id).value);
  return arith::SelectOp::create(b, guard, read(safe), zeros(length));
}

/// Null unless each run is a row of a matrix that the lanes hold by columns. LLVM makes poor code
/// of that as one shuffle, so blocks of eight rows and four columns go through two rounds of
/// interleaving, which stay within the halves of a register.
Value Accessor::loadTransposed(ArrayRef<Run> runs) {
  // A unit is the elements that stay together.
  int64_t unit = 1, rows = runs.size(), length = runs[0].length;
  while (unit < std::ssize(runs[0].lanes) && runs[0].lanes[unit].first == unit)
    ++unit;
  if (e.memory.maxAccessBytes || rows % 8 || length % (4 * unit) || rows * length != width)
    return {};
  for (auto [row, run] : llvm::enumerate(runs))
    for (auto [lane, place] : run.lanes)
      if (!run.guard->isTrue() || run.length != length ||
          lane != (place / unit * rows + int64_t(row)) * unit + place % unit)
        return {};

  auto shuffle = [&](Value x, Value y, ArrayRef<int64_t> half) -> Value {
    SmallVector<int64_t> mask;
    for (int64_t i = 0; i < 8 * unit; ++i)
      mask.push_back((half[i / unit % 4] + i / unit / 4 * 4) * unit + i % unit);
    return vector::ShuffleOp::create(b, x, y, mask);
  };
  Values parts(width / (8 * unit));
  for (int64_t row = 0; row < rows; row += 8)
    for (int64_t column = 0; column < length / unit; column += 4) {
      auto four = [&](int64_t i) {
        Index start = runs[row + i].offset + column * unit;
        return loadIf(e.value(runs[0].guard),
                      e.locate(access->id, element, start, access->data()).value, 4 * unit, bytes);
      };
      Values loaded, pairs;
      for (int64_t i = 0; i < 4; ++i)
        loaded.push_back(e.concatenate({four(i), four(i + 4)}));
      for (int64_t i : {0, 2})
        for (int64_t j : {0, 2})
          pairs.push_back(shuffle(loaded[j], loaded[j + 1], {i, i + 8, i + 1, i + 9}));
      for (int64_t i = 0; i < 4; ++i) {
        int64_t first = i % 2 * 2;
        parts[((column + i) * rows + row) / 8] = shuffle(pairs[i - i % 2], pairs[i - i % 2 + 1],
                                                         {first, first + 1, first + 8, first + 9});
      }
    }
  return e.concatenate(parts);
}

Value Accessor::loadRuns() {
  std::vector<Run> runs = findRuns();
  if (Value transposed = loadTransposed(runs))
    return transposed;
  Values parts;
  SmallVector<int64_t> order(width);
  int64_t total = 0;
  for (const Run &run : runs) {
    if (std::optional<SplitAddress> address = splitAddress(run)) {
      parts.push_back(
          e.memory.splitLoad(*address, e.value(run.guard), vectorOf(element, run.length)));
    } else {
      Value pointer = e.locate(access->id, element, run.offset, access->data()).value;
      parts.push_back(loadIf(e.value(run.guard), pointer, run.length, alignmentOf(run)));
    }
    for (auto [lane, place] : run.lanes)
      order[lane] = total + place;
    total += run.length;
  }
  Value all = e.concatenate(parts);
  if (total == 1)
    return e.broadcast(all, width);
  return b.createOrFold<vector::ShuffleOp>(all, all, order);
}

Value Accessor::loadLanes() {
  Type type = vectorOf(element, width);
  Value guards = e.value(access->guard(), width);
  int64_t stride = offset.stride(laneLoop).value_or(0).valueOr(0);
  if (e.memory.maxAccessBytes == 0 && !hasDataPerLane() && stride >= 1 && stride <= strideLimit) {
    Value first =
        e.locate(access->id, element, offset.substitute(laneLoop, 0), access->data()).value;
    if (stride == 1)
      return LLVM::MaskedLoadOp::create(b, type, first, guards, zeros(width), bytes);
    // The gaps are masked off, and dropped.
    SmallVector<int64_t> spread(width * stride, width), kept;
    for (int64_t lane = 0; lane < width; ++lane)
      spread[kept.emplace_back(lane * stride)] = lane;
    Value never = arith::ConstantOp::create(b, b.getZeroAttr(guards.getType()));
    Value all = LLVM::MaskedLoadOp::create(b, vectorOf(element, width * stride), first,
                                           vector::ShuffleOp::create(b, guards, never, spread),
                                           zeros(width * stride), bytes);
    return vector::ShuffleOp::create(b, all, all, kept);
  }
  Value offsets = e.broadcast(e.evaluate(offset, access->data()).value, width);
  if (e.memory.maxAccessBytes == 0)
    return LLVM::masked_gather::create(b, type, pointerAt(offsets), guards, zeros(width), bytes);
  Values parts;
  for (int64_t lane = 0; lane < width; ++lane)
    parts.push_back(
        loadIf(e.slice(guards, lane, 1), pointerAt(e.slice(offsets, lane, 1)), 1, bytes));
  return e.concatenate(parts);
}

Evaluator::Placed Accessor::load() {
  if (storageBits(element) < 8)
    return e.evaluate(unpackSubByte());
  unsigned level = e.written.contains(access->id) ? e.depth() : 0;
  for (unsigned i = 0; i <= e.depth(); ++i)
    for (auto [id, value] : e.scopes[i].loops)
      level = access->varies[id] ? std::max(level, i) : level;
  for (Expr position : access->data())
    level = std::max(level, e.evaluate(position).depth);
  return e.at(level, [&]() -> Value {
    Value loaded = needsMask() || hasDataPerLane() ? loadLanes() : loadRuns();
    if (element == access->type)
      return loaded;
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, loaded, zeros(width));
  });
}

void Accessor::storeRuns(Value value) {
  for (const Run &run : findRuns()) {
    SmallVector<int64_t> order(run.length);
    for (auto [lane, place] : run.lanes)
      order[place] = lane;
    Value part = run.length == 1 ? e.slice(value, order[0], 1)
                                 : b.createOrFold<vector::ShuffleOp>(value, value, order);
    if (std::optional<SplitAddress> address = splitAddress(run)) {
      e.memory.splitStore(*address, e.value(run.guard), part);
      continue;
    }
    Value pointer = e.locate(access->id, element, run.offset, access->data()).value;
    e.branch(e.value(run.guard),
             [&] { LLVM::StoreOp::create(b, part, pointer, alignmentOf(run)); });
  }
}

void Accessor::storeLanes(Value value) {
  Value guards = e.value(access->guard(), width);
  if (e.memory.maxAccessBytes == 0 && !hasDataPerLane() && offset.stride(laneLoop) == Index(1)) {
    Value first =
        e.locate(access->id, element, offset.substitute(laneLoop, 0), access->data()).value;
    LLVM::MaskedStoreOp::create(b, value, first, guards, bytes);
    return;
  }
  Value offsets = e.broadcast(e.evaluate(offset, access->data()).value, width);
  if (e.memory.maxAccessBytes == 0) {
    LLVM::masked_scatter::create(b, value, pointerAt(offsets), guards, bytes);
    return;
  }
  for (int64_t lane = 0; lane < width; ++lane)
    e.branch(e.slice(guards, lane, 1), [&] {
      LLVM::StoreOp::create(b, e.slice(value, lane, 1), pointerAt(e.slice(offsets, lane, 1)),
                            bytes);
    });
}

void Accessor::store(Value value) {
  if (element != access->type)
    value = arith::ExtUIOp::create(b, vectorOf(element, width), value);
  if (needsMask() || hasDataPerLane())
    storeLanes(value);
  else
    storeRuns(value);
}

} // namespace tw::codegen
