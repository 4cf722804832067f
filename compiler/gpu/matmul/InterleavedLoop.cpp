// A wave has one register for each of a step's fragments. While it multiplies the first half of the
// step it reads the fragments of the second, and during that half it reads the next step's first:
//
//   multiplies   slice 0 of step s     |  slice 1 of step s
//   reads        slice 1 of step s     |  slice 0 of step s + 1
//
// A step of a single slice is halved by its rows instead. Both halves then use the right operand's
// fragments, so each is read again just after its last use.
#include "compiler/gpu/matmul/InterleavedLoop.h"

#include "compiler/gpu/matmul/BlockFactors.h"
#include "compiler/gpu/matmul/Denormals.h"
#include "compiler/gpu/matmul/MatmulWave.h"
#include "compiler/gpu/matmul/Preshuffle.h"
#include "compiler/gpu/pipeline/Dealer.h"
#include "compiler/gpu/pipeline/StageRing.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

using enum Action::Kind;

/// Accesses to shared memory are dealt into this share of their matrix instructions, so that they
/// are done when a barrier or the next half needs them.
constexpr double sharedShare = 0.75;
constexpr int64_t wordBits = 32;
/// A block's sums are scaled this many blocks later, when the matrix unit has long delivered them.
constexpr size_t scalingLag = 2;

class InterleavedLoop : MatmulWave {
public:
  InterleavedLoop(const Kernel &kernel, const MatmulPlan &plan, Emission &emission)
      : MatmulWave(kernel, plan, emission), dealer(b) {}

  void emit() {
    simt::markScheduled(b);
    if (plan.scalesSums)
      placeFactors();
    orderProducts();
    accumulators = zeroAccumulators();
    fetched.resize(operands.size());
    scales.resize(operands.size() + 1);
    for (const Operand &operand : operands)
      rings.try_emplace(operand.source.stages.stages, e, operand.source.stages.stages);
    perform(plan.schedule.prologue, 0);
    if (factors)
      startUnscaled();
    SmallVector<Value *> carried = carriedValues();
    SmallVector<Type> types = llvm::map_to_vector(carried, [](Value *v) { return v->getType(); });
    auto save = [&] {
      if (carriedValues() != carried)
        throw Error("", "the loop \"" + plan.schedule.loop.toString() +
                            "\" does not finish as much as it starts");
      return llvm::map_to_vector(carried, [&](Value *value) { return asWords(*value); });
    };
    auto restore = [&](ValueRange words) {
      for (auto [value, type, given] : llvm::zip_equal(carried, types, words))
        *value = b.createOrFold<LLVM::BitcastOp>(type, given);
    };
    restore(e.loop(gemm.k.extent.ceilDiv(plan.tileK), save(),
                   [&](const Index &step, ValueRange values) {
                     restore(values);
                     perform(plan.schedule.loop, step);
                     for (auto &[count, ring] : rings)
                       ring.rotate();
                     return save();
                   }));
    perform(plan.schedule.epilogue, gemm.k.extent.ceilDiv(plan.tileK));
    for (const Unscaled &block : unscaled)
      addScaled(block);
    for (Value &accumulator : accumulators)
      accumulator = scaleBy(e, accumulator, matmul.quantised ? matmul.quantised->exponent() : 0);
    writeResults(accumulators);
  }

private:
  /// One of a step's fragments.
  struct Held {
    size_t operand, slice;
    int64_t number;
    /// The first and the last of the step's products that use it.
    size_t firstUse = SIZE_MAX, lastUse = 0;
    /// Null while it is dead.
    Value value = {};
  };
  /// One `simt.mma`, by positions in `held` and `accumulators`.
  struct Product {
    size_t left, right, accumulator;
  };

  /// One fragment's sums over a block (BlockFactors.h), which are yet to reach their accumulator.
  struct Unscaled {
    size_t accumulator;
    Value sums, factor;
  };

  void placeFactors() {
    int64_t together = plan.pairsFragments ? 2 : 1, items = fragment.items();
    Layout layout = plan.pairsFragments ? pairedLayout(fragment) : fragment.accumulator;
    auto own = [&](int64_t number) {
      return layout.indexAt(
          {.item = Evaluator::lanes(items) + number % together * items, .lane = lane});
    };
    Shape ofRows, ofColumns;
    for (int64_t i = 0; i < rows.fragments; ++i)
      ofRows.push_back(tile.m * plan.tile.m + rows.startOf(i) + own(0).row);
    for (int64_t j = 0; j < columns.fragments; ++j)
      ofColumns.push_back(tile.n * matmul.columns + columns.startOf(j - j % together) +
                          own(j).column);
    factors.emplace(e, matmul, plan.tileK, tile.batch, ofRows, ofColumns);
  }

  /// The slices that are multiplied in a row for each accumulator.
  size_t depth() const { return factors ? factorBlock / fragment.k : 1; }

  void orderProducts() {
    for (size_t slice = 0; slice < slices(); ++slice)
      for (auto [which, operand] : llvm::enumerate(operands))
        for (int64_t number = 0; number < operand.part.fragments; ++number)
          held.push_back({which, slice, number});
    size_t height = rows.fragments, width = fragmentsInRow();
    auto addRows = [&](size_t firstSlice, size_t first, size_t end) {
      for (size_t column = 0; column < width; ++column)
        for (size_t row = first; row < end; ++row)
          for (size_t slice = firstSlice; slice < firstSlice + depth(); ++slice)
            products.push_back({slice * (height + width) + row,
                                slice * (height + width) + height + column, row * width + column});
    };
    // The fewer rows go together, the later the next ones are needed.
    size_t together = slices() == depth() ? (height + 1) / 2 : height > width ? width : height;
    for (size_t slice = 0; slice < slices(); slice += depth())
      for (size_t first = 0; first < height; first += together)
        addRows(slice, first, std::min(first + together, height));
    for (auto [position, product] : llvm::enumerate(products))
      for (size_t used : {product.left, product.right}) {
        held[used].firstUse = std::min(held[used].firstUse, position);
        held[used].lastUse = position;
      }
  }

  /// How many of a step's products that many sixteenths are.
  size_t productsIn(int64_t sixteenths) const {
    return llvm::divideCeil(products.size() * sixteenths, Schedule::wholeStep);
  }

  SmallVector<Value *> carriedValues() {
    SmallVector<Value *> all;
    auto add = [&](MutableArrayRef<Value> values) {
      for (Value &value : values)
        if (value)
          all.push_back(&value);
    };
    add(accumulators);
    for (Held &fragment : held)
      if (fragment.value)
        all.push_back(&fragment.value);
    llvm::for_each(fetched, add);
    llvm::for_each(scales, add);
    for (Unscaled &block : unscaled)
      llvm::append_values(all, &block.sums, &block.factor);
    for (auto &[count, ring] : rings)
      add(ring.carried());
    return all;
  }

  /// A backend would give each narrow element of a carried vector a register of its own.
  Value asWords(Value value) {
    int64_t bits = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
    if (bits >= wordBits || widthOf(value) == 1)
      return value;
    return LLVM::BitcastOp::create(b, vectorOf(b.getI32Type(), widthOf(value) * bits / wordBits),
                                   value);
  }

  void perform(const Actions &actions, const Index &current) {
    currentStep = current;
    multiplied = 0;
    std::vector<Values> nextScales;
    for (auto [position, action] : llvm::enumerate(actions.list)) {
      Index step = current + action.amount;
      switch (action.kind) {
      case FetchLhs:
      case FetchRhs:
        addFetches(action.kind == FetchLhs, step);
        break;
      case DepositLhs:
      case DepositRhs:
        addDeposits(action.kind == DepositLhs, step);
        break;
      case FetchScales:
        dealer.add(0, [this, step, &nextScales] { nextScales = fetchScales(step); });
        break;
      case ReadEarly:
      case ReadLate:
        addReads(action.kind == ReadEarly, step, nextProducts(actions, position));
        break;
      case Interleave: {
        size_t first = productsIn(multiplied);
        multiplied += action.amount;
        dealer.deal(productsIn(multiplied) - first, [&](size_t i) { multiply(first + i); });
        break;
      }
      case Barrier:
        dealer.flush();
        emission.barrier();
        break;
      default:
        dealer.flush();
        if (plan.copiesLhs || plan.copiesRhs)
          simt::WaitCopiesOp::create(b, action.kind == Await ? action.amount
                                                             : copiesAfter(actions, position));
      }
    }
    dealer.flush();
    for (auto [own, next] : llvm::zip(scales, nextScales)) {
      own.resize(next.size());
      llvm::copy(next, own.begin());
    }
  }

  /// How many products the first Interleave after `position` has.
  size_t nextProducts(const Actions &actions, size_t position) const {
    for (const Action &action : ArrayRef(actions.list).drop_front(position))
      if (action.kind == Interleave)
        return productsIn(multiplied + action.amount) - productsIn(multiplied);
    return 0;
  }

  auto sideOf(bool isLhs) const {
    return isLhs ? llvm::seq<size_t>(0, 1) : llvm::seq<size_t>(1, operands.size());
  }

  size_t blocksOf(bool isLhs) const {
    return sideOf(isLhs).size() * operands[isLhs ? 0 : 1].stager->blocks();
  }

  /// For an AwaitStep: the fewest copies that have been started since the last one that it needs,
  /// in any iteration.
  int64_t copiesAfter(const Actions &actions, size_t position) const {
    struct Started {
      int64_t step, copies;
    };
    std::vector<Started> started;
    int64_t fewest = INT32_MAX;
    auto follow = [&](const Actions &list, int64_t current) {
      for (auto [i, action] : llvm::enumerate(list.list)) {
        if ((action.kind == FetchLhs && plan.copiesLhs) ||
            (action.kind == FetchRhs && plan.copiesRhs))
          started.push_back({current + action.amount, int64_t(blocksOf(action.kind == FetchLhs))});
        if (&list != &actions || i != position)
          continue;
        int64_t later = 0;
        for (auto at = started.rbegin(); at != started.rend() && at->step > current + action.amount;
             ++at)
          later += at->copies;
        fewest = std::min(fewest, later);
      }
    };
    follow(plan.schedule.prologue, 0);
    // After a round of the stages, all iterations are alike.
    for (int64_t step = 0; step <= plan.stages + plan.extraLhsStages + plan.extraRhsStages; ++step)
      follow(plan.schedule.loop, step);
    return fewest == INT32_MAX ? 0 : fewest;
  }

  Index stageOf(const Operand &operand, const Index &step) {
    return rings.at(operand.source.stages.stages).at((step - currentStep).offset());
  }

  /// Calls `add` with each of a side's blocks, and the share of them that comes before it.
  void forEachBlock(bool isLhs, function_ref<void(size_t, size_t, double)> add) {
    size_t done = 0;
    for (size_t which : sideOf(isLhs)) {
      fetched[which].resize(operands[which].stager->blocks());
      for (size_t block = 0; block < fetched[which].size(); ++block)
        add(which, block, double(done++) / double(blocksOf(isLhs)));
    }
  }

  void addFetches(bool isLhs, const Index &step) {
    forEachBlock(isLhs, [&](size_t which, size_t block, double share) {
      dealer.add(share + 0.5 / double(blocksOf(isLhs)), [=, this] {
        Stager &stager = *operands[which].stager;
        Index stage = stager.copies() ? stageOf(operands[which], step) : 0;
        fetched[which][block] = stager.fetchBlock(block, step, stage);
      });
    });
  }

  void addDeposits(bool isLhs, const Index &step) {
    forEachBlock(isLhs, [&](size_t which, size_t block, double share) {
      dealer.add((share + 0.5 / double(blocksOf(isLhs))) * sharedShare, [=, this] {
        Operand &operand = operands[which];
        Value registers = std::exchange(fetched[which][block], {});
        if (!registers)
          throw Error("", "the schedule deposits what it has not fetched into registers");
        if (operand.source.isRecoded)
          registers = recodeAsFnuz(b, registers);
        operand.stager->depositBlock(block, registers, stageOf(operand, step));
      });
    });
  }

  /// `among` products are to hide the reads.
  void addReads(bool areEarly, const Index &step, size_t among) {
    SmallVector<Held *> wanted;
    for (Held &fragment : held)
      if ((fragment.firstUse < productsIn(Schedule::wholeStep / 2)) == areEarly)
        wanted.push_back(&fragment);
    auto first = double(productsIn(multiplied));
    auto isFreeAt = [&](const Held *fragment) {
      bool isInUse = areEarly && among != 0;
      return isInUse ? std::max((double(fragment->lastUse) + 1 - first) / double(among), 0.0) : 0;
    };
    llvm::sort(wanted, [&](const Held *x, const Held *y) {
      return std::tuple(isFreeAt(x), x->firstUse, x) < std::tuple(isFreeAt(y), y->firstUse, y);
    });
    for (auto [i, fragment] : llvm::enumerate(wanted)) {
      double due = sharedShare * double(i + 1) / double(wanted.size());
      // A late fragment is read before its first use, however few products come before the barrier.
      if (!areEarly && among != 0)
        due = std::min(due, (double(fragment->firstUse) - first) / double(among));
      dealer.add(std::max(due, isFreeAt(fragment)), [this, step, fragment] {
        Operand &operand = operands[fragment->operand];
        fragment->value = readFragment(operand, fragment->slice, fragment->number,
                                       stageOf(operand, step) * operand.stager->stageElements);
      });
    }
  }

  WaveScales scalesOf(size_t which) const { return {matmul, plan, /*isLhs=*/which == 0}; }

  std::vector<Values> fetchScales(const Index &step) {
    std::vector<Values> all(operands.size());
    for (auto [which, operand] : llvm::enumerate(operands))
      if (operand.source.scale)
        all[which] = scalesOf(which).fetch(
            e, tile.batch,
            (which == 0 ? tile.m : tile.n) * operand.source.stages.side + operand.part.first, step,
            lane);
    all.push_back(factors ? factors->fetch(step) : Values());
    return all;
  }

  Value factorOf(const Product &product) {
    if (scales.back().empty())
      throw Error("", "the schedule multiplies before it has fetched the scales");
    return factors->pick(scales.back(), int64_t(held[product.left].slice / depth()),
                         held[product.left].number, held[product.right].number);
  }

  /// The first step finds zeros where the others find the last blocks of the step before.
  void startUnscaled() {
    size_t blocks = products.size() / depth();
    for (size_t block = blocks - std::min(scalingLag, blocks); block < blocks; ++block) {
      const Product &product = products[block * depth()];
      unscaled.push_back({product.accumulator, zeroAccumulators()[0],
                          e.value(e.pool.zero(b.getF32Type()), widthOf(factorOf(product)))});
    }
  }

  void addScaled(const Unscaled &block) {
    Value &accumulator = accumulators[block.accumulator];
    accumulator = factors->addScaled(accumulator, block.sums, block.factor);
  }

  Value scaleOf(const Held &fragment) {
    if (!operands[fragment.operand].source.scale)
      return e.value(e.pool.integer(element, unitExponent));
    if (scales[fragment.operand].empty())
      throw Error("", "the schedule multiplies before it has fetched the scales");
    return scalesOf(fragment.operand)
        .pick(e, scales[fragment.operand], int64_t(fragment.slice), fragment.number, lane);
  }

  void multiply(size_t position) {
    auto [left, right, accumulator] = products[position];
    if (!held[left].value || !held[right].value)
      throw Error("", "the schedule multiplies fragments that it has not read");
    Values both = takesScales() ? Values{scaleOf(held[left]), scaleOf(held[right])} : Values();
    if (factors && position % depth() == 0)
      blockSums = zeroAccumulators()[0];
    Value &sums = factors ? blockSums : accumulators[accumulator];
    sums = multiplyFragments(held[left].value, held[right].value, sums, both);
    if (factors && (position + 1) % depth() == 0) {
      simt::KeepOrderOp::create(b);
      addScaled(unscaled.front());
      std::shift_left(unscaled.begin(), unscaled.end(), 1);
      unscaled.back() = {accumulator, blockSums, factorOf(products[position])};
      simt::KeepOrderOp::create(b);
    }
    for (size_t used : {left, right})
      if (held[used].lastUse == position)
        held[used].value = {};
  }

  Dealer dealer;
  std::optional<BlockFactors> factors;
  std::vector<Held> held;
  /// In the order of issue.
  std::vector<Product> products;
  Values accumulators;
  /// For each operand: its blocks that wait in registers, and the current step's scales. After
  /// those come the step's factors.
  std::vector<Values> fetched, scales;
  Value blockSums;
  /// Oldest first.
  std::vector<Unscaled> unscaled;
  /// For each number of stages, which the operands may share.
  std::map<int64_t, StageRing> rings;
  /// Of the list of actions that is being emitted.
  Index currentStep;
  int64_t multiplied = 0;
};

} // namespace

void emitInterleavedMatmul(const Kernel &kernel, const MatmulPlan &plan, Emission &emission) {
  InterleavedLoop(kernel, plan, emission).emit();
}

} // namespace tw::gpu
