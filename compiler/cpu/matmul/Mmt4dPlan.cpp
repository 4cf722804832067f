// Plans a matmul as packing and mmt4d.
//
// A tile of m0 x n0 results lives in registers while k0 terms of K go by at each step. A
// block of kc x nc elements of the right operand stays in the second cache, as panels of
// [step][n0][k0], while up to mc rows pass it. Those are read through a pointer each, so they are
// packed only to change their type or to make them contiguous.
#include "compiler/cpu/matmul/Operands.h"
#include "compiler/cpu/matmul/Orientation.h"
#include "compiler/cpu/matmul/Tiling.h"
#include "compiler/kernel/plan/Forcing.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

using Packing = Mmt4dPlan::Packing;
using Epilogue = Mmt4dPlan::Epilogue;

/// An operand this small stays in the first cache however it lies.
constexpr double smallOperandBytes = 16 << 10;
constexpr int64_t rightBlockBytes = 256 << 10, resultBytes = 1100 << 10;
constexpr int64_t mostSteps = 512, mostColumns = 1024;
/// Rows of a right operand that are read side by side where it lies: what prefetchers can follow.
constexpr int64_t streams = 8;
/// Rows that are worth fetching or packing a block for, and the tasks wanted of a large matmul.
constexpr int64_t taskRows = 96, enoughTasks = 8;
/// Rows of a streamed matrix that are taken through all of K together.
constexpr int64_t streamedRows = 192;
/// Fewer panels do, if the whole right operand stays in the cache.
constexpr int64_t streamedPanels = 4;
/// A tile's epilogue is written out for each register, up to this cost.
constexpr int64_t cheapEpilogue = 10;

/// The multiple of `unit`, at most `limit`, that cuts `extent` into equal blocks.
int64_t evenBlock(const Index &extent, int64_t limit, int64_t unit) {
  int64_t most = std::max<int64_t>(limit / unit, 1);
  if (!extent.isConstant())
    return most * unit;
  int64_t units = llvm::divideCeil(extent.offset(), unit);
  return llvm::divideCeil(units, llvm::divideCeil(units, most)) * unit;
}

class Planner {
public:
  Planner(Kernel &kernel, Pool &pool, const Cpu &cpu, Contraction found)
      : kernel(kernel), pool(pool), cpu(cpu), matmul(std::move(found)) {}

  std::vector<Kernel> run() {
    putImageLeft(matmul, kernel.stores[0], pool);
    streamsMatrix = putMatrixLeft(matmul, pool, cpu);
    bool slides = isConvolutionInput(matmul.lhs);
    decodesInRegisters = runsAlongColumns(matmul.rhs) && isBestDecoded();
    operands = decodesInRegisters ? Operands{nullptr, matmul.lhs, matmul.rhs}
                                  : chooseOperands(matmul, pool, cpu, !slides && !matmul.m.empty());
    k0 = operands.kind ? operands.kind->depth : 1;
    if (matmul.m.empty() && ((isConvolutionInput(matmul.rhs) && !decodesInRegisters) ||
                             !runsAlongColumns(matmul.rhs) || estimate(matmul.n) < double(lanes())))
      return {};
    if (slides)
      prepareImage();
    rowRun = runOf(operands.lhs, matmul.k);
    if (slides)
      prepareFilter();

    matmul.lhs = widened(operands.lhs, true);
    matmul.rhs = widened(operands.rhs, false);
    gemm = toGemm(kernel, pool, matmul);
    lhs = narrowedTo(pool, gemm.lhs, storageBits(operands.lhs->type));
    rhs = narrowedTo(pool, gemm.rhs, storageBits(operands.rhs->type));
    if (operands.isBiased)
      removeBias();

    Tile tile = chooseTile();
    plan.packRhs = placeRight();
    chooseBlocks();
    plan.packLhs = placeLeft();
    plan.run = readsRowsInPlace() ? segment() : 0;
    if (plan.packLhs == Packing::Kernel)
      addHelper(kernels, packFirst(lhs, pool, gemm, gemm.m, isAlongK(lhs) ? 1 : m0, k0), kernel,
                "pack_lhs", pool, cpu);
    if (plan.packRhs == Packing::Kernel)
      addHelper(kernels, packFirst(rhs, pool, gemm, gemm.n, n0, k0), kernel, "pack_rhs", pool, cpu);
    plan.epilogue = chooseEpilogue();
    plan.prefetches = bytesOf(lhs, gemm.m) + bytesOf(rhs, gemm.n) > rightBlockBytes;
    plan.lhsBits = storageBits(lhs->type);
    plan.rhsBits = storageBits(rhs->type);
    kernel.plan = Plan(plan, reason(), operands.kind ? microkernelName(*operands.kind, tile) : "");
    replaceFactors(kernel, pool, gemm, widened(lhs, true), widened(rhs, false));
    kernels.push_back(std::move(kernel));
    return std::move(kernels);
  }

private:
  int64_t sumBytes() const { return storageBits(matmul.accumulator->type) / 8; }
  int64_t lanes() const { return cpu.vectorBytes / sumBytes(); }
  /// CPUs with AVX-512 also have larger caches, and prefetchers that follow more streams.
  bool isWide() const { return cpu.vectorBytes == cacheLineBytes; }
  bool hasFewRows() const { return estimate(matmul.m) <= 8; }

  /// A load of whole bytes with no guard; with `realOnly`, of floats.
  static bool isPlain(Expr factor, bool realOnly = false) {
    return factor->kind == Node::Load && factor->guard()->isTrue() && factor->data().empty() &&
           (!realOnly || isa<FloatType>(factor->type));
  }

  /// Whether too few rows use the right operand to pay for storing it in another form.
  bool isBestDecoded() const {
    if (isDequantised(matmul.rhs))
      return hasFewRows();
    return estimate(matmul.m) <= 4 && estimate(matmul.n) * estimate(matmul.k) > 4096 &&
           !isPlain(narrowed(matmul.rhs).value, true) && !isConvolutionInput(matmul.rhs) &&
           !isWeights(matmul.rhs, pool);
  }

  bool runsAlongColumns(Expr factor) const {
    Loops loops = matmul.n;
    llvm::append_range(loops, matmul.k);
    Exprs loads = loadsOf(factor);
    return !loads.empty() && isContiguous(largestLoad(loads, loops), matmul.n.back());
  }

  bool isAlongK(Expr factor) const {
    Exprs loads = loadsOf(factor);
    return loads.empty() || !isContiguous(largestLoad(loads, {gemm.m, gemm.k}), gemm.m);
  }

  Expr widened(Expr factor, bool isLeft) const {
    bool isUnsigned = isLeft && operands.kind && operands.kind->lhs == Stored::U8;
    return pool.resize(factor, matmul.accumulator->type, !isUnsigned);
  }

  std::string reason() const {
    if (operands.kind)
      return "a microkernel fits its types";
    if (decodesInRegisters)
      return "generated vector code, which computes the right operand in registers";
    return !cpu.useMicrokernels
               ? "generated vector code, as --ukernels=none asks"
               : "generated vector code: no microkernel fits these types on this CPU";
  }

  void prepareImage() {
    if (Expr load = operands.lhs; load->kind == Node::Load) {
      auto strideOf = [&](const Loop &loop) {
        return std::abs(load->offset().stride(loop.id).value_or(0).valueOr(Interval::unbounded));
      };
      Loops k = matmul.k;
      llvm::sort(k, [&](const Loop &a, const Loop &b) { return strideOf(a) > strideOf(b); });
      if (runOf(load, k).valueOr(0) >= longRun) {
        matmul.k = k;
        return;
      }
    }
    if (std::optional<Kernel> image = storeImage(operands.lhs, matmul, pool)) {
      addHelper(kernels, *image, kernel, "pack_image", pool, cpu);
      hasImage = true;
    }
  }

  /// Lets the tasks pack a filter straight from where it lies, or else copies it in K's order.
  void prepareFilter() {
    Expr filter = narrowed(operands.rhs).value;
    bool isReadInOrder = runOf(filter, matmul.k) != 1 || runsAlongColumns(filter);
    if (!isPlain(filter) || isReadInOrder || isWeights(filter, pool) || matmul.m.empty() ||
        isConvolutionInput(filter))
      return;
    Index taps = tripCount(llvm::ArrayRef(matmul.k).drop_back());
    if (k0 == 1 && rowRun.valueOr(0) >= longRun)
      if (std::optional<int64_t> channels = blockChannels(matmul.k, operands.lhs, operands.rhs,
                                                          mostSteps + mostSteps / 4, pool)) {
        plan.taps = taps.offset();
        rowRun = *channels;
        return;
      }
    if (hasImage)
      return;
    Loops loops = kernel::filter(kernel.loops, filter->varies);
    llvm::append_range(loops, kernel::filter(matmul.k, filter->varies));
    Kernel reader = kernel;
    reader.stores = {operands.rhs};
    addHelper(kernels, storeFirst(reader, pool, filter, loops), kernel, "pack_filter", pool, cpu);
    operands.rhs = reader.stores[0];
  }

  /// The sum of (a + 128) * b is too large by 128 times the sum of b.
  void removeBias() {
    Type type = gemm.accumulator->type;
    Expr excess = pool.combine(Combiner::Mul, pool.reduce(Combiner::Add, {gemm.k}, gemm.rhs),
                               pool.integer(type, 128));
    kernel.stores = Rewriter(pool).replace(
        gemm.accumulator, pool.op<arith::SubIOp>(type, {gemm.accumulator, excess}))(kernel.stores);
    addHelper(kernels, storeFirst(kernel, pool, excess, filter(kernel.loops, excess->varies)),
              kernel, "sum_rhs", pool, cpu);
  }

  Tiling fastest(ArrayRef<Tile> tiles, const Gemm &shape) const {
    auto tilings = llvm::map_to_vector(tiles, [&](Tile tile) {
      return tilingOf(tile, forced.m0 ? std::min(forced.m0, tile.rows) : tile.rows, shape,
                      cpu.vectorBytes);
    });
    return *llvm::min_element(tilings, [](auto &a, auto &b) { return a.cycles < b.cycles; });
  }

  Tile chooseTile() {
    SmallVector<Tile> tiles = tilesOf(cpu);
    if (decodesInRegisters)
      tiles = {{1, 4}, {2, 4}, {4, 2}, {8, 1}};
    else if (!operands.kind)
      tiles = {{1, 4}, {2, 4}, {4, 1}, {cpu.vectorRegisters / 4, 2}};
    keepIfAny(tiles, [&](Tile tile) { return tile.vectors * lanes() == forced.n0; });
    keepIfAny(tiles, [&](Tile tile) { return tile.rows >= forced.m0; });
    if (isLargeWeight(rhs, estimate({gemm.n, gemm.k}), pool) && !isDequantised(rhs)) {
      Gemm anyRows = gemm;
      anyRows.m.extent = pool.symbol({});
      int64_t vectors = fastest(tiles, anyRows).tile.vectors;
      llvm::erase_if(tiles, [&](Tile tile) { return tile.vectors != vectors; });
    }
    // A tile prefetches a line for each of its vectors, and one would not keep up with its rows.
    if (streamsMatrix && isWide())
      keepIfAny(tiles, [](Tile tile) { return tile.vectors >= 2; });
    // The short sums of a streamed operand overlap, so one row needs no more than this.
    if (!isWeights(rhs, pool) && bytesOf(rhs, gemm.n) > 2 * smallOperandBytes) {
      keepIfAny(tiles, [&](Tile tile) { return tile.vectors <= 4; });
      // Memory would stand idle while a second panel went over the same block.
      if (isWide() && hasFewRows())
        keepIfAny(tiles, [&](Tile tile) { return double(tile.rows) >= estimate(gemm.m); });
    }
    Tiling best = fastest(tiles, gemm);
    m0 = best.m0;
    n0 = best.tile.vectors * lanes();
    plan.shortPanels = best.shortPanels;
    plan.lastVectors = best.lastVectors;
    return best.tile;
  }

  double bytesOf(Expr factor, const Loop &side) const {
    return estimate({side, gemm.k}) * storageBits(factor->type) / 8;
  }

  Packing placeRight() const {
    if (decodesInRegisters)
      return Packing::Registers;
    if (isDequantised(rhs) || isConvolutionInput(matmul.rhs))
      return Packing::Task;
    if (isWeights(rhs, pool) || streamsMatrix)
      return Packing::Kernel;
    if (plan.taps)
      return Packing::Task;
    if (k0 == 1 && isPlain(rhs) && isContiguous(rhs, gemm.n) && rhs->offset().stride(gemm.k.id) &&
        (blocks(gemm.m, m0) <= 2 ||
         bytesOf(rhs, gemm.n) <= (isWide() ? rightBlockBytes : smallOperandBytes)))
      return Packing::None;
    // A task packs straight into the cache, which pays unless few rows then use its work.
    bool isShared = !rhs->varies[gemm.batch.id] && gemm.batch.extent != 1;
    bool isCostly = costOf(rhs) > 4 && estimate(gemm.m) > 4 * taskRows;
    return (isShared && estimate(gemm.m) < 4 * taskRows) || isCostly ? Packing::Kernel
                                                                     : Packing::Task;
  }

  /// The terms in a run of the left operand if that is read in several, or else 0.
  int64_t segment() const { return rowRun == gemm.k.extent ? 0 : rowRun.valueOr(0); }

  bool readsRowsInPlace() const {
    if (operands.kind && operands.kind->lhs == Stored::BF16)
      return false; // the emitter looks through the packed values
    return rowRun.exactDiv(k0) && rowRun != 0 &&
           (rowRun == gemm.k.extent || segment() >= (hasImage ? 1 : longRun));
  }

  Packing placeLeft() const {
    if (readsRowsInPlace())
      return Packing::None;
    if (k0 == 1 && isPlain(lhs) && lhs->offset().stride(gemm.k.id) &&
        bytesOf(lhs, gemm.m) <= smallOperandBytes)
      return Packing::None;
    if (isConvolutionInput(matmul.lhs) || (operands.kind && operands.kind->lhs == Stored::BF16))
      return Packing::Task;
    double users = blocks(gemm.n, nc) * (lhs->varies[gemm.batch.id] ? 1 : estimate(gemm.batch));
    bool isCheap = costOf(lhs) <= 4 && isAlongK(lhs);
    return isCheap || isDequantised(lhs) || users <= 1 ? Packing::Task : Packing::Kernel;
  }

  void chooseBlocks() {
    Packing right = plan.packRhs;
    int64_t rhsBytes = storageBits(rhs->type) / 8, unit = 8 * k0;
    int64_t most = mostSteps * k0, blockBytes = rightBlockBytes, widest = mostColumns;
    bool isLarge = bytesOf(rhs, gemm.n) > rightBlockBytes && estimate(gemm.n) > 4.0 * double(n0);
    if (isLarge && (right == Packing::None || right == Packing::Registers)) {
      most = isWide() && estimate(gemm.m) > 1 ? 2 * streams : streams;
      widest = 4 * mostColumns;
    } else if (isLarge && right == Packing::Task && estimate(gemm.m) <= 256) {
      // With few rows the next block's source is on its way into the same cache, and long pieces
      // of it come fastest.
      blockBytes /= estimate(gemm.m) <= 16 && isWide() ? 8 : estimate(gemm.m) <= 32 ? 4 : 2;
      if (runsAlongColumns(matmul.rhs))
        most = std::clamp<int64_t>(int64_t(estimate(gemm.m)) * 4, 64, mostSteps) * k0;
    } else if (isWide() && !readsRowsInPlace()) {
      // Each strip packs the rows again.
      blockBytes *= 2;
    }
    most = forced.kc ? forced.kc : most;
    most = std::clamp<int64_t>(most, unit, 4096);
    int64_t run = readsRowsInPlace() ? segment() : 0, kc = 0;
    if (plan.taps)
      kc = run * plan.taps;
    else if (run == 0 || run > most + most / 4)
      kc = evenBlock(run ? run : gemm.k.extent,
                     gemm.k.extent.valueOr(2 * most) <= most + most / 4 ? 2 * most : most, unit);
    else
      kc = run * evenBlock(gemm.k.extent.floorDiv(run), (most + most / 4) / run, 1);
    int64_t columns = forced.nc ? forced.nc : blockBytes / (kc * rhsBytes);
    nc = evenBlock(gemm.n.extent, std::min(columns, widest), n0);
    plan.streamsRows = streamsMatrix && !forced.mc && bytesOf(rhs, gemm.n) <= rightBlockBytes;
    int64_t rows = streamsMatrix ? streamedRows : resultBytes / (nc * sumBytes());
    rows = plan.streamsRows ? streamedPanels * m0 : rows;
    rows = forced.mc ? forced.mc : rows;
    int64_t mc = evenBlock(gemm.m.extent, std::min<int64_t>(rows, 4096), m0);

    int64_t panels =
        evenBlock(gemm.m.extent, right == Packing::Task ? taskRows : taskRows / 2, m0) / m0;
    double wanted = std::min<double>(enoughTasks, matmul.multiplyAdds() * (hasFewRows() ? 8 : 1) /
                                                      double(taskMultiplyAdds));
    while (!forced.nc && nc > 2 * n0 &&
           estimate(gemm.batch) * blocks(gemm.m, panels * m0) * blocks(gemm.n, nc) < wanted)
      nc = evenBlock(gemm.n.extent, nc / 2 + n0 - 1, n0);
    plan.kc = kc;
    plan.mc = mc;
    plan.taskPanels = panels;
  }

  Epilogue chooseEpilogue() const {
    Exprs stores =
        Rewriter(pool).replace(gemm.accumulator, pool.zero(gemm.accumulator->type))(kernel.stores);
    if (!isContiguous(stores[0], gemm.n) && isContiguous(stores[0], gemm.m))
      return Epilogue::Block;
    bool isDense = llvm::all_of(postOrder(stores), [&](Expr expr) {
      return !expr->isAccess() || !expr->varies[gemm.n.id] ||
             (isContiguous(expr, gemm.n) && !expr->guard()->varies[gemm.n.id]);
    });
    return isDense && costOf(stores) <= cheapEpilogue ? Epilogue::Tile : Epilogue::Row;
  }

  Kernel &kernel;
  Pool &pool;
  const Cpu &cpu;
  Contraction matmul;
  Operands operands{};
  Gemm gemm{};
  /// The factors in their packed types, in terms of `gemm`.
  Expr lhs = nullptr, rhs = nullptr;
  Index rowRun;
  bool decodesInRegisters = false, hasImage = false;
  /// The left operand is a large matrix that is read once, and the right one has few columns.
  bool streamsMatrix = false;
  Mmt4dPlan plan;
  int64_t &m0 = plan.m0, &n0 = plan.n0, &k0 = plan.k0, &nc = plan.nc;
  const Forced &forced = cpu.forced;
  std::vector<Kernel> kernels;
};

/// The parts to cut K into, where the result has too few blocks to share out: a small one,
/// or a few rows whose right operand is best read in whole rows.
int64_t partsOfK(const Contraction &matmul, Pool &pool) {
  constexpr double smallResult = 96 * 96;
  constexpr int64_t mostParts = 16, shortestPart = 256;
  double rows = estimate(matmul.m), columns = estimate(matmul.n);
  bool streamsRows = rows <= 8 && columns <= 8 * mostColumns && !isWeights(matmul.rhs, pool) &&
                     runOf(narrowed(matmul.rhs).value, matmul.k) != tripCount(matmul.k);
  if (matmul.k.size() != 1 || !matmul.batch.empty() || isConvolutionInput(matmul.rhs) ||
      !(streamsRows || rows * columns <= smallResult))
    return 1;
  int64_t terms = matmul.k[0].extent.valueOr(1);
  double tasks = matmul.multiplyAdds() * (streamsRows ? 8 : 1) / (4 * taskMultiplyAdds);
  int64_t parts = std::min({mostParts, terms / shortestPart, int64_t(std::min(tasks, 1e3))});
  while (parts > 1 && terms % parts != 0)
    --parts;
  return parts;
}

} // namespace

std::vector<Kernel> planMmt4d(Kernel kernel, Pool &pool, const Cpu &cpu) {
  std::optional<Contraction> found = matchContraction(kernel);
  if (!found || tripCount(kernel.loops) == 0 ||
      !llvm::is_contained({32U, 64U}, storageBits(found->accumulator->type)))
    return {};
  int64_t parts = cpu.optLevel >= 3 ? partsOfK(*found, pool) : 1;
  if (parts <= 1)
    return Planner(kernel, pool, cpu, *found).run();
  Kernel partial = splitReduction(kernel, pool, found->accumulator, parts, 1, false);
  std::vector<Kernel> kernels = planMmt4d(partial, pool, cpu);
  if (!kernels.empty())
    llvm::append_range(kernels, planLoops(kernel, pool, cpu));
  return kernels;
}

} // namespace tw::cpu
