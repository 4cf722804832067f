// Matmuls of a few rows with a matrix that lies along K, as weights do when a model decodes.
// The matrix is read once, where it lies, and lanes go along K. Whatever it is computed from
// is decoded in registers, and a scale that a chunk of terms shares is applied once, to their sum.
//
// Weights narrower than a byte are loaded as 32-bit words. Shifting a vector of those gives terms
// p, p + 8, p + 16... for 4 bits, so the few rows are stored in that order first.
#include "compiler/codegen/Summation.h"
#include "compiler/cpu/loops/ChooseLanes.h"
#include "compiler/cpu/matmul/DeferredScale.h"
#include "compiler/cpu/matmul/Operands.h"
#include "compiler/cpu/matmul/Orientation.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

/// More rows than this are better off packing. Decoding makes that dearer, and so do wide vectors,
/// which multiply faster than they transpose.
constexpr double fewRows = 4, fewRowsIfDear = 8, fewRowsIfLarge = 12;
constexpr int64_t tileRows = 4, stripColumns = 48, longestChunk = 128;
/// The chunks that are added in a row. A tile has no registers to spare for a total of its own.
constexpr int64_t blockChunks = 64;

Expr matrixOf(const Gemm &gemm) {
  Exprs loads = loadsOf(gemm.rhs);
  return loads.empty() ? nullptr : largestLoad(loads, {gemm.n, gemm.k});
}

/// The elements in a word, if the matrix can be read by words, or else 1.
int64_t perWordOf(const Gemm &gemm) {
  Expr matrix = matrixOf(gemm);
  int64_t bits = storageBits(matrix->type), count = 32 / bits;
  bool fits = bits < 8 && storageBits(gemm.accumulator->type) == 32 && matrix->guard()->isTrue() &&
              (matrix->offset() - gemm.k.index()).exactDiv(count) && gemm.k.extent.exactDiv(count);
  return fits ? count : 1;
}

/// Terms for each pass of the loop: whole blocks, and a whole group of scales if that is short.
int64_t chunkOf(const Gemm &gemm, int64_t block) {
  if (!isDequantised(gemm.rhs))
    return 2 * block;
  int64_t chunk = longestChunk;
  for (Expr load : loadsOf(gemm.rhs))
    load->offset().walk([&](const Atom &atom) {
      if (atom.kind == Atom::Quotient && atom.numerator == gemm.k.index())
        chunk = std::gcd(chunk, atom.bound.valueOr(1));
    });
  return std::max(chunk, block);
}

double mostRows(const Contraction &matmul, int64_t lanes, Pool &pool, const Cpu &cpu) {
  if (isDequantised(matmul.rhs))
    return fewRowsIfDear;
  // Such a matrix is not packed for more rows either: they go in the lanes, and should fill them.
  if (isa<FloatType>(matmul.rhs->type) &&
      estimate(matmul.n) * estimate(matmul.k) >= largeMatrixElements)
    return std::clamp(double(lanes), fewRows, fewRowsIfLarge);
  return cpu.vectorBytes > 32 && !isWeights(matmul.rhs, pool) ? fewRowsIfDear : fewRows;
}

/// Stores the few rows in the order in which words give their terms.
Kernel storeRows(Expr &rows, const Gemm &gemm, int64_t perWord, int64_t lanes, Pool &pool) {
  Loops loops{{0, rows->varies[gemm.batch.id] ? gemm.batch.extent : 1},
              {1, gemm.m.extent},
              {2, gemm.k.extent.ceilDiv(perWord * lanes)},
              {3, perWord},
              {4, lanes}};
  Shape at = indicesOf(loops);
  Rewriter rewriter(pool);
  rewriter.set(gemm.batch, at[0]).set(gemm.m, at[1]);
  rewriter.setGuarded(gemm.k, (at[2] * lanes + at[4]) * perWord + at[3]);
  BufferId buffer = pool.buffer();
  Kernel kernel = Kernel::filling(pool, buffer, loops, rewriter(rows));
  Index k = gemm.k.index();
  rows = pool.load(buffer, rows->type, extentsOf(loops),
                   {at[0] == 0 ? 0 : gemm.batch.index(), gemm.m.index(),
                    k.floorDiv(perWord * lanes), k.mod(perWord), k.floorDiv(perWord).mod(lanes)});
  return kernel;
}

class DotsEmitter {
public:
  DotsEmitter(const Kernel &kernel, const DotsPlan &plan, Emission &emission)
      : kernel(kernel), plan(plan), emission(emission), e(emission.e), pool(e.pool),
        gemm(gemmOf(kernel)),
        lanes(emission.cpu.vectorBytes * 8 / storageBits(gemm.accumulator->type)) {
    for (int64_t position = 0; position < perWord; ++position)
      weights.push_back(perWord == 1 ? gemm.rhs : fromWord(position));
  }

  void emit() {
    int64_t rows = gemm.m.extent.offset();
    results = emission.allocate(gemm.accumulator->type, llvm::alignTo(rows, m0) * nc);
    Shape grid{gemm.batch.extent, gemm.n.extent.ceilDiv(nc)};
    Index work = gemm.batch.extent * (gemm.m.extent + 3) * gemm.n.extent * gemm.k.extent;
    auto [begin, end] = emission.share(product(grid), work, taskMultiplyAdds);
    e.loop(product(grid), e.index(begin), e.index(end), {}, [&](const Index &unit, ValueRange) {
      Shape position = delinearize(unit, grid);
      batch = e.variable(grid[0], position[0]);
      first = e.variable(grid[1], position[1]) * nc;
      Index columns = below(nc + 1, gemm.n.extent - first);
      e.loop(columns.ceilDiv(n0), [&](const Index &column) {
        e.loop(passes(), [&](const Index &pass) { emitTile(pass, column * n0); });
      });
      finish(columns);
      return Values();
    });
  }

private:
  /// How often a tile's columns are gone through, each time for other rows.
  int64_t passes() const { return llvm::divideCeil(gemm.m.extent.offset(), m0); }

  /// The weights where they are element `position` of a word.
  Expr fromWord(int64_t position) const {
    Expr matrix = matrixOf(gemm);
    Type word = pool.intType(32);
    int64_t bits = 32 / perWord, first = position * bits, inHalf = first % 16;
    Expr words = pool.load(matrix->id, word, {product(matrix->shape).ceilDiv(perWord)},
                           {matrix->offset().floorDiv(perWord)});
    auto shifted = [&](int64_t by) {
      return pool.op<arith::ShRUIOp>(word, {words, pool.integer(word, by)});
    };
    Rewriter rewriter(pool);
    rewriter.replace(matrix, pool.resize(shifted(first), matrix->type));
    // Half a word's elements share one shift: the subtraction of a zero point scales them, exactly.
    for (Expr less : postOrder(gemm.rhs)) {
      Expr real = less->is<arith::SubFOp>() && less->type.isF32() ? less->operands[0] : nullptr;
      if (!real || inHalf == 0 || first + bits == 32 || !emission.cpu.hasFma ||
          !real->is<arith::UIToFPOp>())
        continue;
      if (Expr whole = real->operands[0];
          (whole->is<arith::ExtUIOp>() ? whole->operands[0] : whole) != matrix)
        continue;
      Expr high = pool.combine(Combiner::And, shifted(first - inHalf),
                               pool.integer(word, ((1 << bits) - 1) << inHalf));
      Expr unit = pool.constant(FloatAttr::get(less->type, 1.0 / (1 << inHalf)));
      rewriter.replace(
          less, pool.op<math::FmaOp>(less->type,
                                     {pool.op<arith::SIToFPOp>(less->type, high), unit,
                                      pool.op<arith::NegFOp>(less->type, less->operands[1])}));
    }
    return rewriter(gemm.rhs);
  }

  /// `value`, or else the largest number below `extent`.
  Index below(const Index &extent, const Index &value) {
    if (value.isBelow(extent))
      return value;
    return e.variable(extent,
                      e.b.createOrFold<arith::MinSIOp>(e.index(value), e.index(extent - 1)));
  }

  /// A factor's vector number `u` of a chunk.
  Expr vectorOf(Expr factor, const Loop &side, const Index &position, const Index &start, int64_t u,
                bool mayEnd) {
    Index k = start + (u / perWord * lanes + Evaluator::lanes(lanes)) * perWord + u % perWord;
    Rewriter at(pool);
    at.set(gemm.batch, batch).set(side, position);
    if (mayEnd)
      at.setGuarded(gemm.k, k);
    else
      at.set(gemm.k, k);
    return pool.select(at.valid(), at(factor), pool.zero(factor->type));
  }

  /// If the weights are a matmul with a scale that all vectors of a chunk share: which operand.
  std::optional<int> scaleOperand(const Index &column, const Index &start) {
    // The chunk's own accumulators need registers too.
    if (m0 * n0 > emission.cpu.vectorRegisters / 4 || combinerOf(gemm.rhs) != Combiner::Mul)
      return std::nullopt;
    for (int side : {0, 1}) {
      auto at = [&](int64_t u) {
        return vectorOf(weights[u % perWord]->operands[side], gemm.n, column, start, u, false);
      };
      if (llvm::all_of(llvm::seq(chunk / lanes), [&](int64_t u) { return at(u) == at(0); }))
        return side;
    }
    return std::nullopt;
  }

  Values addChunk(ValueRange before, const Shape &rows, const Shape &columns, const Index &start,
                  bool mayEnd, std::optional<int> scale = std::nullopt) {
    // An accumulator waits four cycles for its last term, so a small tile keeps several of each.
    int64_t count = m0 * n0, chains = llvm::divideCeil(4, count);
    bool continues = !scale && chains == 1;
    Values accumulators = continues ? Values(before) : Values(count * chains, zeros()[0]);
    for (int64_t u = 0; u < chunk / lanes; ++u)
      for (int64_t i = 0; i < count; ++i) {
        Expr x = vectorOf(gemm.lhs, gemm.m, rows[i % m0], start, u, mayEnd);
        Expr rest = scale ? weights[u % perWord]->operands[1 - *scale] : weights[u % perWord];
        Expr w = vectorOf(rest, gemm.n, columns[i / m0], start, u, mayEnd);
        Value &accumulator = accumulators[u % chains * count + i];
        accumulator = e.accumulate(Combiner::Add, accumulator, pool.combine(Combiner::Mul, x, w));
      }
    for (int64_t i = accumulators.size(); i-- > count;)
      accumulators[i % count] =
          e.combine(Combiner::Add, accumulators[i % count], accumulators.pop_back_val());
    for (int64_t i = 0; !continues && i < count; ++i) {
      Expr term = e.placeholder(accumulators[i]);
      if (scale)
        term = pool.combine(
            Combiner::Mul, term,
            vectorOf(weights[0]->operands[*scale], gemm.n, columns[i / m0], start, 0, false));
      accumulators[i] = e.accumulate(Combiner::Add, before[i], term);
    }
    return accumulators;
  }

  /// The next columns are too short for the processor to learn to fetch them. Each `pass` over the
  /// present ones fetches its share, so that memory is never idle.
  void prefetch(const Index &next, const Index &pass, const Index &start) {
    Expr matrix = matrixOf(gemm);
    int64_t bits = storageBits(matrix->type), share = llvm::divideCeil(n0, passes());
    Index column = next + pass * share;
    for (int64_t j = 0; j < share; ++j)
      for (int64_t k = 0; k < chunk; k += cacheLineBytes * 8 / bits) {
        Rewriter at(pool);
        at.set(gemm.batch, batch).set(gemm.n, column + j).set(gemm.k, start + k);
        Index byte = (at(matrix->offset()) * bits).floorDiv(8);
        LLVM::Prefetch::create(e.b, e.address(matrix->id, pool.intType(8), byte), 0, 3, 1);
      }
  }

  Values zeros() { return Values(m0 * n0, e.value(pool.zero(gemm.accumulator->type), lanes)); }

  /// Rows and columns past the end repeat the last one.
  void emitTile(const Index &pass, const Index &column) {
    Index row = pass * m0;
    Shape rows, columns;
    for (int64_t i = 0; i < m0; ++i)
      rows.push_back(below(gemm.m.extent, row + i));
    bool isEven = gemm.n.extent.exactDiv(n0).has_value();
    for (int64_t j = 0; j < n0; ++j)
      columns.push_back(isEven ? first + column + j : below(gemm.n.extent, first + column + j));
    Index whole = gemm.k.extent.floorDiv(chunk);
    Summation summation(e, Combiner::Add, blockChunks);
    std::optional<int> scale;
    Values accumulators = summation.loop(whole, zeros(), [&](const Index &i, ValueRange before) {
      prefetch(first + column + std::max<int64_t>(n0, 2), pass, i * chunk);
      scale = scaleOperand(columns[0], i * chunk);
      return addChunk(before, rows, columns, i * chunk, false, scale);
    });
    if (scale && isa<FloatType>(gemm.accumulator->type))
      accumulators = unlessOverflowed(e, accumulators, [&] {
        return summation.loop(whole, zeros(), [&](const Index &i, ValueRange before) {
          return addChunk(before, rows, columns, i * chunk, false);
        });
      });
    accumulators = e.branch(
        e.value(pool.within(whole * chunk, gemm.k.extent)), ValueRange(accumulators).getTypes(),
        [&] { return addChunk(accumulators, rows, columns, whole * chunk, true); },
        [&] { return accumulators; });
    for (auto [i, accumulator] : llvm::enumerate(accumulators)) {
      Index offset = (row + int64_t(i) % m0) * nc + column + int64_t(i) / m0;
      LLVM::StoreOp::create(e.b, e.combineLanes(Combiner::Add, accumulator),
                            e.address(results, gemm.accumulator->type, offset));
    }
  }

  void finish(const Index &columns) {
    Loop m{0, gemm.m.extent}, n{1, columns};
    Rewriter at(pool);
    at.set(gemm.batch, batch).set(gemm.m, m.index()).set(gemm.n, first + n.index());
    at.replace(gemm.accumulator,
               pool.load(results, gemm.accumulator->type, {m.extent, nc}, {m.index(), n.index()}));
    Exprs stores = at(kernel.stores);
    emitNest(e, {m, n}, stores, Lanes{{{n, lanes}}});
  }

  const Kernel &kernel;
  const DotsPlan &plan;
  Emission &emission;
  Evaluator &e;
  Pool &pool;
  Gemm gemm;
  int64_t m0 = plan.m0, n0 = plan.columns, nc = plan.strip;
  int64_t chunk = plan.chunk, perWord = plan.perWord, lanes;
  /// The right factor for each position in a word.
  Exprs weights;
  BufferId results = 0;
  /// The current batch, and the strip's first column.
  Index batch, first;
};

} // namespace

std::vector<Kernel> planDots(Kernel kernel, Pool &pool, const Cpu &cpu) {
  std::optional<Contraction> matmul = matchContraction(kernel);
  if (!matmul || tripCount(kernel.loops) == 0 ||
      !llvm::is_contained({32U, 64U}, storageBits(matmul->accumulator->type)))
    return {};
  if (estimate(matmul->n) < estimate(matmul->m)) {
    std::swap(matmul->lhs, matmul->rhs);
    std::swap(matmul->m, matmul->n);
  }
  int64_t lanes = cpu.vectorBytes * 8 / storageBits(matmul->accumulator->type);
  bool isDecoded = isDequantised(matmul->rhs);
  if (estimate(matmul->m) > mostRows(*matmul, lanes, pool, cpu) ||
      estimate(matmul->k) < double(4 * lanes) || estimate(matmul->n) < 8)
    return {};
  Gemm gemm = toGemm(kernel, pool, *matmul);
  Expr matrix = matrixOf(gemm);
  if (!matrix || !matrix->data().empty() || !isContiguous(matrix, gemm.k) ||
      (matmul->k.size() > 1 && !matrix->guard()->isTrue()))
    return {};

  std::vector<Kernel> kernels;
  int64_t perWord = perWordOf(gemm), rows = gemm.m.extent.offset();
  Expr lhs = gemm.lhs,
       rhs = isDecoded ? dequantisedIn(pool, gemm.rhs, gemm.accumulator->type) : gemm.rhs;
  if (perWord > 1 || lhs->kind != Node::Load || !isContiguous(lhs, gemm.k))
    addHelper(kernels, storeRows(lhs, gemm, perWord, lanes, pool), kernel, "pack_lhs", pool, cpu);
  int64_t m0 = llvm::divideCeil(rows, llvm::divideCeil(rows, tileRows));
  int64_t n0 = m0 == 1 || (m0 == 2 && !isDecoded) || cpu.vectorRegisters > 16 ? 4 : 2;
  // Decoding words takes the registers that further columns would.
  n0 = m0 == 1 && perWord > 1 && cpu.vectorRegisters <= 16 ? 1 : n0;
  DotsPlan plan{.m0 = m0,
                .columns = n0,
                .strip = stripColumns,
                .perWord = perWord,
                .chunk = chunkOf(gemm, perWord * lanes)};
  kernel.plan = Plan(plan, "a few rows multiply a matrix that is contiguous along K");
  replaceFactors(kernel, pool, gemm, lhs, rhs);
  kernels.push_back(std::move(kernel));
  return kernels;
}

void emitDots(const Kernel &kernel, const DotsPlan &plan, Emission &emission) {
  DotsEmitter(kernel, plan, emission).emit();
}

} // namespace tw::cpu
