// A weight is `scale * rest(decoded(nibble))`, where any of the three may be missing:
//
//   decoded   what is the same function in every lane. It is computed for all 16 nibbles, and one
//             permutation then looks up a vector of them, without even a mask.
//   rest      what differs between lanes, such as the zero points of neighbouring columns.
//             A nibble less an integer needs no table and no conversion: see `lessInteger`.
//   scale     what is the same for a whole run along K. It is applied once, to the run's sums.
#include "compiler/codegen/Summation.h"
#include "compiler/cpu/matmul/DeferredScale.h"
#include "compiler/cpu/matmul/NibbleDots.h"
#include "support/Error.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

constexpr int64_t nibbleBits = 4, tableSize = 1 << nibbleBits;
/// Two registers hold AVX2's table, so a look-up there costs as much as this many operations.
constexpr int64_t splitLookupCost = 5;
/// The runs that are added in a row.
constexpr int64_t longestSum = 64;
/// How far ahead a single stream of weights is fetched.
constexpr int64_t streamBytes = 2048;

NibbleMatmul matchPlanned(const Kernel &kernel, const NibbleDotsPlan &plan, int64_t lanes) {
  std::optional<NibbleMatmul> matmul = NibbleMatmul::match(kernel, plan.perUnit, lanes);
  if (!matmul)
    throw InternalError("the kernel's plan is for weights of four bits, and it holds none");
  return *matmul;
}

/// Whether it is an integer that is far smaller than 2^22, of either kind of type.
bool isSmallInteger(Expr value, int depth = 0) {
  constexpr int smallBits = 16, deepest = 4;
  if (auto constant = dyn_cast_if_present<IntegerAttr>(value->attribute);
      constant && value->kind == Node::Constant)
    return constant.getValue().isSignedIntN(smallBits);
  if (value->type.isInteger() && storageBits(value->type) <= smallBits)
    return true;
  return depth < deepest &&
         value->is<arith::SIToFPOp, arith::ExtSIOp, arith::ExtUIOp, arith::AddIOp,
                   arith::AddFOp>() &&
         llvm::all_of(value->operands, [&](Expr x) { return isSmallInteger(x, depth + 1); });
}

/// Loads a scale of 16 bits that alternates with another value as half of a word, which is much
/// faster than picking every other element.
Expr withPairLoads(Pool &pool, Expr weight, Expr nibbles) {
  Type word = pool.intType(32), half = pool.intType(16);
  Rewriter rewriter(pool);
  for (Expr load : loadsOf(weight)) {
    int64_t odd = load->offset().offset() & 1;
    std::optional<Index> pair = (load->offset() - odd).exactDiv(2);
    if (load == nibbles || !isa<FloatType>(load->type) || storageBits(load->type) != 16 || !pair ||
        !product(load->shape).exactDiv(2))
      continue;
    Expr both = pool.load(load->id, word, {product(load->shape).floorDiv(2)}, {*pair},
                          load->guard(), load->data());
    Expr own = pool.op<arith::ShRUIOp>(word, {both, pool.integer(word, 16 * odd)});
    rewriter.replace(load, pool.op<arith::BitcastOp>(load->type, pool.resize(own, half)));
  }
  return rewriter(weight);
}

class NibbleEmitter {
public:
  NibbleEmitter(const Kernel &kernel, const NibbleDotsPlan &plan, Emission &emission)
      : kernel(kernel), plan(plan), emission(emission), e(emission.e), pool(e.pool),
        lanes(emission.cpu.vectorBytes / 4), matmul(matchPlanned(kernel, plan, lanes)),
        weight(withPairLoads(pool, dequantisedIn(pool, matmul.rhs, f32), matmul.nibbles)) {
    takeOutScale();
    zeroPoint = findZeroPoint();
    decoded = zeroPoint ? nullptr : findDecoded();
  }

  void emit() {
    Index tiles = tripCount(matmul.n).floorDiv(plan.vectors);
    Index blocks = tripCount(matmul.k).floorDiv(plan.run * plan.block);
    totals = emission.allocate(f32, product(totalsShape).offset());
    Shape grid{tripCount(matmul.batch), tiles.ceilDiv(plan.strip)};
    Index work = product(grid) * (rows + 3) * plan.strip * plan.vectors * tripCount(matmul.k) *
                 plan.perUnit * lanes;
    auto [begin, end] = emission.share(product(grid), work, taskMultiplyAdds);
    e.loop(product(grid), e.index(begin), e.index(end), {}, [&](const Index &unit, ValueRange) {
      Shape position = delinearize(unit, grid);
      batch = e.variable(grid[0], position[0]);
      Index first = e.variable(grid[1], position[1]) * plan.strip;
      Index count = below(plan.strip + 1, tiles - first);
      if (blocks != 1)
        clearTotals();
      e.loop(blocks, [&](const Index &block) {
        e.loop(count, [&](const Index &tile) {
          Index column = e.variable(tiles, first + tile) * plan.vectors;
          e.loop(plan.rowTiles, [&](const Index &rowTile) {
            addBlock(rowTile * plan.m0, tile * plan.vectors, column, block, blocks == 1);
          });
        });
      });
      finish(first * plan.vectors, count * plan.vectors);
      return Values();
    });
  }

private:
  /// One of a tile's accumulators.
  struct Sum {
    int64_t row, vector, position;
  };

  bool readsNibbles(Expr part) const { return llvm::is_contained(loadsOf(part), matmul.nibbles); }

  void takeOutScale() {
    LoopSet inRun = matmul.unitIsAlongK ? setOf(matmul.inUnit) : LoopSet();
    auto isScale = [&](Expr factor) {
      return !readsNibbles(factor) && (factor->varies & inRun).none();
    };
    while (weight->is<arith::MulFOp>() && llvm::any_of(weight->operands, isScale)) {
      bool isFirst = isScale(weight->operands[0]);
      Expr factor = weight->operands[isFirst ? 0 : 1];
      scale = scale ? pool.combine(Combiner::Mul, scale, factor) : factor;
      weight = weight->operands[isFirst ? 1 : 0];
    }
  }

  /// As an f32, if the weight is an unsigned nibble less a small integer.
  Expr findZeroPoint() const {
    auto isNibble = [&](Expr x) {
      return x->is<arith::ExtUIOp>() && x->operands[0] == matmul.nibbles;
    };
    auto converts = [](Expr x) { return x->is<arith::SIToFPOp, arith::UIToFPOp>(); };
    Expr difference = weight->is<arith::SIToFPOp>() ? weight->operands[0] : weight;
    if (!difference->is<arith::SubFOp, arith::SubIOp>() || storageBits(difference->type) < 32)
      return nullptr;
    Expr value = difference->operands[0], zero = difference->operands[1];
    if (!isNibble(converts(value) ? value->operands[0] : value) || !isSmallInteger(zero) ||
        readsNibbles(zero))
      return nullptr;
    return zero->type == f32 ? zero : pool.op<arith::SIToFPOp>(f32, zero);
  }

  /// A nibble that is masked where it lies, under the right exponent, reads as a power of two plus
  /// its value. That power is subtracted with the zero point, exactly.
  Expr lessInteger(const Index &column, const Index &step, int64_t position) {
    constexpr int64_t inHalf = 4, fractionBits = 23, bias = 127;
    int64_t place = position % inHalf * nibbleBits, exponent = fractionBits - place;
    Expr field = pool.combine(Combiner::And, shiftedUnits(column, step, position / inHalf * inHalf),
                              pool.integer(word, (tableSize - 1) << place));
    Expr bits =
        pool.combine(Combiner::Or, field, pool.integer(word, (bias + exponent) << fractionBits));
    Expr offset = pool.combine(Combiner::Add, at(column, step, position, allLanes)(zeroPoint),
                               pool.real(f32, std::ldexp(1.0, int(exponent))));
    return pool.op<arith::SubFOp>(f32, {pool.op<arith::BitcastOp>(f32, bits), offset});
  }

  /// Null where the processor has no such permutation, or computing is as fast.
  Expr findDecoded() const {
    const Cpu &cpu = emission.cpu;
    if (cpu.isPortable || (cpu.isa != "avx512" && cpu.isa != "avx2"))
      return nullptr;
    LoopSet inVector = setOf(matmul.inUnit) | setOf(matmul.inLanes);
    Expr largest = nullptr;
    for (Expr part : postOrder(weight))
      if (part->type == f32 && readsNibbles(part) && (matmul.otherLoops(part) & inVector).none())
        largest = part;
    if (!largest || lanes == tableSize)
      return largest;
    // A conversion from a small float is one node, and so is a gather.
    bool isDear = llvm::any_of(postOrder(largest), [&](Expr part) {
      return readsNibbles(part) &&
             (part->is<arith::BitcastOp>() || (part->kind == Node::Load && part != matmul.nibbles));
    });
    auto cost = llvm::count_if(postOrder(largest), [&](Expr part) { return readsNibbles(part); });
    return isDear || cost > splitLookupCost + 1 ? largest : nullptr;
  }

  /// `value`, or else the largest number below `extent`.
  Index below(const Index &extent, const Index &value) {
    if (value.isBelow(extent))
      return value;
    return e.variable(extent,
                      e.b.createOrFold<arith::MinSIOp>(e.index(value), e.index(extent - 1)));
  }

  Rewriter at(const Index &column, const Index &step, const Index &position,
              const Index &lane) const {
    Rewriter rewriter(pool);
    rewriter.set(matmul.batch, batch).set(matmul.n, column).set(matmul.k, step);
    return rewriter.set(matmul.inUnit, position).set(matmul.inLanes, lane);
  }

  /// Words whose low four bits are the nibbles at `position`.
  Expr shiftedUnits(const Index &column, const Index &step, int64_t position) {
    Expr first = at(column, step, 0, 0)(matmul.nibbles);
    Expr units =
        pool.load(first->id, pool.intType(plan.perUnit * nibbleBits),
                  {product(first->shape).ceilDiv(plan.perUnit)},
                  {first->offset().floorDiv(plan.perUnit) + allLanes}, nullptr, first->data());
    return pool.op<arith::ShRUIOp>(
        word, {pool.resize(units, word, false), pool.integer(word, position * nibbleBits)});
  }

  Value lookUp(Rewriter place, Expr words) {
    auto entries = [&](int64_t first) {
      Expr nibble = pool.resize(pool.indexOf(allLanes + first), matmul.nibbles->type);
      Value table = e.value(Rewriter(place).replace(matmul.nibbles, nibble)(decoded), lanes);
      auto name = e.b.getStringAttr(lanes == tableSize ? "llvm.x86.avx512.permvar.sf.512"
                                                       : "llvm.x86.avx2.permps");
      return LLVM::CallIntrinsicOp::create(e.b, table.getType(), name,
                                           ValueRange{table, e.value(words)})
          .getResult(0);
    };
    if (lanes == tableSize)
      return entries(0);
    Value isUpper = arith::CmpIOp::create(
        e.b, arith::CmpIPredicate::slt,
        e.value(pool.op<arith::ShLIOp>(word, {words, pool.integer(word, 32 - nibbleBits)})),
        e.value(pool.zero(word), lanes));
    Value upper = entries(lanes);
    return arith::SelectOp::create(e.b, isUpper, upper, entries(0));
  }

  /// A scale and an offset take one instruction.
  Expr fused(Expr value) const {
    if (!emission.cpu.hasFma || !value->is<arith::AddFOp, arith::SubFOp>() ||
        !value->operands[0]->is<arith::MulFOp>())
      return value;
    Exprs operands = value->operands[0]->operands;
    Expr offset = value->operands[1];
    operands.push_back(value->is<arith::SubFOp>() ? pool.op<arith::NegFOp>(f32, offset) : offset);
    return pool.op<math::FmaOp>(f32, operands);
  }

  Expr weightsAt(const Index &column, const Index &step, int64_t position) {
    if (zeroPoint)
      return lessInteger(column, step, position);
    Rewriter place = at(column, step, position, allLanes);
    Expr words = shiftedUnits(column, step, position);
    if (decoded)
      place.replace(decoded, e.placeholder(lookUp(place, words)));
    return fused(place.replace(matmul.nibbles, pool.resize(words, matmul.nibbles->type))(weight));
  }

  /// Fetches what the next block needs if memory runs along N, and otherwise what the next tile
  /// does, whose rows are too short for the processor to learn.
  void prefetch(const Index &column, const Index &step) {
    if (!matmul.nibbles->data().empty() || matmul.n.empty() || matmul.k.empty())
      return;
    int64_t alongN = matmul.strideOf(matmul.n.back()), alongK = matmul.strideOf(matmul.k.back());
    int64_t distance = matmul.liesAlongN(plan.vectors) ? alongK * plan.run * plan.block
                       : alongN < alongK               ? 2 * streamBytes
                                                       : alongN * plan.vectors;
    for (int64_t j = 0; j < plan.vectors; j += llvm::divideCeil(2 * cacheLineBytes, alongN)) {
      Index offset = at(column + j, step, 0, 0)(matmul.nibbles->offset()) + distance;
      fetch(matmul.nibbles->id, offset.floorDiv(2));
    }
  }

  /// The same for the scales and zero points, once in a run.
  void prefetchScales(const Index &column, const Index &step) {
    bool isAcross = matmul.liesAlongN(plan.vectors);
    for (Expr load : loadsOf(matmul.rhs)) {
      if (load == matmul.nibbles || !load->data().empty() || !inReduction(load->varies))
        continue;
      auto byteAt = [&](const Index &n, const Index &k) {
        return (at(n, k, 0, 0)(load->offset()) * storageBits(load->type)).floorDiv(8);
      };
      Index distance = isAcross ? byteAt(0, plan.run * plan.block) : byteAt(plan.vectors, 0);
      distance = distance - byteAt(0, 0);
      for (int64_t j = 0; j < (matmul.lanesAreAlongK ? plan.vectors : 1); ++j)
        fetch(load->id, byteAt(column + j, step) + distance);
    }
  }

  void fetch(BufferId buffer, const Index &byte) {
    LLVM::Prefetch::create(e.b, e.address(buffer, pool.intType(8), byte), 0, 2, 1);
  }

  Values addStep(ValueRange before, const Shape &ownRows, const Index &column, const Index &step) {
    prefetch(column, step);
    Values after = before;
    for (int64_t position = 0; position < plan.perUnit; ++position)
      for (int64_t j = 0; j < plan.vectors; ++j) {
        Expr weights = weightsAt(column + j, step, position);
        if (scalesEachTerm)
          weights =
              pool.combine(Combiner::Mul, weights, at(column + j, step, position, allLanes)(scale));
        MutableArrayRef<Value> chain =
            MutableArrayRef(after).slice(position % chains * sums.size(), sums.size());
        for (auto [sum, value] : llvm::zip_equal(sums, chain)) {
          if (sum.vector != j || sum.position != position % positions)
            continue;
          Expr x = at(0, step, position, allLanes).set(matmul.m, ownRows[sum.row])(matmul.lhs);
          value = e.accumulate(Combiner::Add, value, pool.combine(Combiner::Mul, x, weights));
        }
      }
    return after;
  }

  Values zeros(int64_t copies = 1) {
    return Values(copies * sums.size(), e.value(pool.zero(f32), lanes));
  }

  Values addRun(ValueRange before, const Shape &ownRows, const Index &column, const Index &run) {
    prefetchScales(column, run * plan.run);
    Values values = e.loop(plan.run, zeros(chains), [&](const Index &step, ValueRange partial) {
      return addStep(partial, ownRows, column, run * plan.run + step);
    });
    for (size_t i = values.size(); i-- > sums.size();)
      values[i % sums.size()] =
          e.combine(Combiner::Add, values[i % sums.size()], values.pop_back_val());
    for (auto [sum, value, total] : llvm::zip_equal(sums, values, before)) {
      Expr term = e.placeholder(value);
      if (scale && !scalesEachTerm)
        term = pool.combine(Combiner::Mul, term,
                            at(column + sum.vector, run * plan.run, sum.position, allLanes)(scale));
      value = e.accumulate(Combiner::Add, total, term);
    }
    return values;
  }

  /// `place` counts vectors within the strip, and `column` within the matrix. Rows past the end
  /// repeat the last one.
  void addBlock(const Index &row, const Index &place, const Index &column, const Index &block,
                bool isOnly) {
    Shape ownRows;
    for (int64_t i = 0; i < plan.m0; ++i)
      ownRows.push_back(below(rows, row + i));
    auto addRuns = [&] {
      return Summation(e, Combiner::Add, longestSum)
          .loop(plan.block, zeros(), [&](const Index &run, ValueRange before) {
            return addRun(before, ownRows, column, block * plan.block + run);
          });
    };
    Values values = addRuns();
    if (scale)
      values = unlessOverflowed(e, values, [&] {
        llvm::SaveAndRestore redoing(scalesEachTerm, true);
        return addRuns();
      });
    for (auto [sum, value] : llvm::zip_equal(sums, values)) {
      Shape indices{row + sum.row, place + sum.vector, sum.position, allLanes};
      Expr total = e.placeholder(value);
      if (!isOnly)
        total = pool.combine(Combiner::Add, pool.load(totals, f32, totalsShape, indices), total);
      e.store(pool.store(totals, total, totalsShape, indices));
    }
  }

  void clearTotals() {
    Index vectors = product(totalsShape).floorDiv(lanes);
    e.loop(vectors, [&](const Index &i) {
      e.store(pool.store(totals, pool.zero(f32), {vectors, lanes}, {i, allLanes}));
    });
  }

  void finish(const Index &first, const Index &count) {
    e.loop(rows, [&](const Index &row) {
      e.loop(count, [&](const Index &place) {
        Index column = e.variable(tripCount(matmul.n), first + place);
        e.loop(positions, [&](const Index &position) {
          Expr total = pool.load(totals, f32, totalsShape, {row, place, position, allLanes});
          if (matmul.lanesAreAlongK)
            total = e.placeholder(e.combineLanes(Combiner::Add, e.value(total)));
          Rewriter result = at(column, 0, position, allLanes);
          e.store(result.set(matmul.m, row).replace(matmul.accumulator, total)(kernel.stores));
        });
      });
    });
  }

  SmallVector<Sum> sumsOfTile() const {
    SmallVector<Sum> all;
    for (int64_t i = 0; i < plan.m0 * plan.vectors * positions; ++i)
      all.push_back({i % plan.m0, i / plan.m0 / positions, i / plan.m0 % positions});
    return all;
  }

  const Kernel &kernel;
  const NibbleDotsPlan &plan;
  Emission &emission;
  Evaluator &e;
  Pool &pool;
  const Type f32 = e.b.getF32Type(), word = e.b.getI32Type();
  const int64_t lanes;
  const Index allLanes = Evaluator::lanes(lanes);
  const NibbleMatmul matmul;
  const Index rows = tripCount(matmul.m);
  /// The columns in a unit.
  const int64_t positions = matmul.unitIsAlongK ? 1 : plan.perUnit;
  const SmallVector<Sum> sums = sumsOfTile();
  /// Within a long run, too few sums would each wait for their last term. So there are two of each.
  const int64_t chains = plan.run > 1 && positions == 1 && sums.size() < 8 ? 2 : 1;
  const Shape totalsShape{plan.rowTiles * plan.m0, plan.strip * plan.vectors, positions, lanes};
  /// `weight` is without the scale, and the last two are parts of it.
  Expr weight, scale = nullptr, decoded = nullptr, zeroPoint = nullptr;
  bool scalesEachTerm = false;
  BufferId totals = 0;
  Index batch;
};

} // namespace

void emitNibbleDots(const Kernel &kernel, const NibbleDotsPlan &plan, Emission &emission) {
  NibbleEmitter(kernel, plan, emission).emit();
}

} // namespace tw::cpu
