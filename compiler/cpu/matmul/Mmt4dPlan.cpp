// Plans a matmul as packing and mmt4d.
//
// A tile of m0 x n0 results lives in registers while k0 terms of K go by at each step. A
// block of kc x nc elements of the right operand stays in the second cache, as panels of
// [step][n0][k0], while up to mc rows pass it. Those are read through a pointer each, so they are
// packed only to change their type or to make them contiguous.
#include "compiler/cpu/matmul/Operands.h"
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
/// Terms that are worth the fetching of their row pointers.
constexpr int64_t longRun = 16;
/// A tile's epilogue is written out for each register, up to this cost.
constexpr int64_t cheapEpilogue = 10;

double blocks(const Loop &loop, int64_t size) { return std::ceil(estimate(loop) / double(size)); }

/// The multiple of `unit`, at most `limit`, that cuts `extent` into equal blocks.
int64_t evenBlock(const Index &extent, int64_t limit, int64_t unit) {
  int64_t most = std::max<int64_t>(limit / unit, 1);
  if (!extent.isConstant())
    return most * unit;
  int64_t units = llvm::divideCeil(extent.offset(), unit);
  return llvm::divideCeil(units, llvm::divideCeil(units, most)) * unit;
}

/// A microkernel's tile, and how the edges of the result use it.
struct Tiling {
  Tile tile;
  int64_t m0;
  /// The last panels may have a row less, and the last column of tiles fewer vectors.
  int64_t shortPanels = 0, lastVectors = 0;
  double cycles = 0;
};

Tiling tilingOf(Tile tile, int64_t m0, const Gemm &gemm, int64_t vectorBytes) {
  int64_t lanes = vectorBytes * 8 / storageBits(gemm.accumulator->type);
  // Two multiply-adds and two loads issue in a cycle, and an accumulator waits at least four for
  // its last term, and a vector of the right operand takes two to come from the second cache.
  auto step = [](int64_t rows, int64_t vectors) {
    auto loads = double(rows + vectors);
    return std::max({double(rows * vectors) / 2, loads / 2, 4.5, double(2 * vectors)}) + loads / 16;
  };
  // An unknown size is as likely to end early in a tile as late.
  auto count = [](const Loop &loop, int64_t size) {
    return loop.extent.isConstant() ? blocks(loop, size) : estimate(loop) / double(size) + 0.5;
  };
  // A second shape of tile is more code, so it must save more than this share.
  constexpr double worthwhile = 0.01;
  Tiling tiling{tile, m0};
  double panels = count(gemm.m, m0), columns = count(gemm.n, tile.vectors * lanes);
  if (std::optional<int64_t> m = gemm.m.extent.constant()) {
    int64_t even = llvm::divideCeil(*m, int64_t(panels)), spare = int64_t(panels) * even - *m;
    tiling.m0 = even;
    tiling.shortPanels = double(spare) > worthwhile * double(*m) ? spare : 0;
  }
  if (std::optional<int64_t> n = gemm.n.extent.constant()) {
    int64_t vectors = llvm::divideCeil(*n, lanes), last = vectors % tile.vectors;
    tiling.lastVectors = double(tile.vectors - last) > worthwhile * double(vectors) ? last : 0;
  }
  auto row = [&](int64_t rows) {
    return (columns - 1) * step(rows, tile.vectors) +
           step(rows, tiling.lastVectors ? tiling.lastVectors : tile.vectors);
  };
  auto shorter = double(tiling.shortPanels);
  tiling.cycles = (panels - shorter) * row(tiling.m0) + shorter * row(tiling.m0 - 1);
  // Sizes that are not known are most often multiples of a power of two.
  tiling.cycles *=
      gemm.n.extent.isConstant() || llvm::has_single_bit(uint64_t(tile.vectors)) ? 1 : 1.05;
  // Fewer shapes make less code. An odd number of vectors splits cache lines.
  tiling.cycles *= 1 + worthwhile * (bool(shorter) + bool(tiling.lastVectors));
  int64_t rowBytes = tile.vectors * vectorBytes;
  tiling.cycles *= rowBytes > cacheLineBytes && rowBytes % cacheLineBytes != 0 ? 1.1 : 1;
  return tiling;
}

class Planner {
public:
  Planner(Kernel &kernel, Pool &pool, const Cpu &cpu, Contraction found)
      : kernel(kernel), pool(pool), cpu(cpu), matmul(std::move(found)) {}

  std::vector<Kernel> run() {
    orient();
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

  /// A convolution's input that slides along the result's rows could only be gathered. It becomes
  /// the left factor, unless packing the other one costs more still, and the result is written
  /// transposed.
  void orient() {
    Expr store = kernel.stores[0];
    if (matmul.m.empty() || !isConvolutionInput(matmul.rhs) || isConvolutionInput(matmul.lhs))
      return;
    bool slidesAlongRows = llvm::any_of(loadsOf(matmul.rhs), [&](Expr load) {
      return llvm::any_of(load->indices, [&](const Index &index) {
        return index.uses(matmul.n.back().id) && (index.loops() & setOf(matmul.k)).any();
      });
    });
    if (!slidesAlongRows ||
        (!isWeights(matmul.lhs, pool) && 2 * estimate(matmul.n) < estimate(matmul.m)))
      return;
    std::swap(matmul.lhs, matmul.rhs);
    std::swap(matmul.m, matmul.n);
    // Rows that are not next to each other in the result, as those of two images, are batches.
    Index covered = 1;
    size_t outer = matmul.m.size();
    for (; outer > 0 && store->offset().stride(matmul.m[outer - 1].id) == covered; --outer)
      covered = covered * matmul.m[outer - 1].extent;
    if (covered.valueOr(assumedExtent) >= longRun) {
      matmul.batch.append(matmul.m.begin(), matmul.m.begin() + outer);
      matmul.m.erase(matmul.m.begin(), matmul.m.begin() + outer);
    }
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

  Tile chooseTile() {
    SmallVector<Tile> tiles = tilesOf(cpu);
    if (decodesInRegisters)
      tiles = {{1, 4}, {2, 4}, {4, 2}, {8, 1}};
    else if (!operands.kind)
      tiles = {{1, 4}, {2, 4}, {4, 1}, {cpu.vectorRegisters / 4, 2}};
    keepIfAny(tiles, [&](Tile tile) { return tile.vectors * lanes() == forced.n0; });
    keepIfAny(tiles, [&](Tile tile) { return tile.rows >= forced.m0; });
    // The short sums of a streamed operand overlap, so one row needs no more than this.
    if (!isWeights(rhs, pool) && bytesOf(rhs, gemm.n) > 2 * smallOperandBytes) {
      keepIfAny(tiles, [&](Tile tile) { return tile.vectors <= 4; });
      // Memory would stand idle while a second panel went over the same block.
      if (isWide() && hasFewRows())
        keepIfAny(tiles, [&](Tile tile) { return double(tile.rows) >= estimate(gemm.m); });
    }
    auto tilings = llvm::map_to_vector(tiles, [&](Tile tile) {
      return tilingOf(tile, forced.m0 ? std::min(forced.m0, tile.rows) : tile.rows, gemm,
                      cpu.vectorBytes);
    });
    Tiling best = *llvm::min_element(tilings, [](auto &a, auto &b) { return a.cycles < b.cycles; });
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
    if (isWeights(rhs, pool))
      return Packing::Kernel;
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
    if (run == 0 || run > most + most / 4)
      kc = evenBlock(run ? run : gemm.k.extent,
                     gemm.k.extent.valueOr(2 * most) <= most + most / 4 ? 2 * most : most, unit);
    else
      kc = run * evenBlock(gemm.k.extent.floorDiv(run), (most + most / 4) / run, 1);
    int64_t columns = forced.nc ? forced.nc : blockBytes / (kc * rhsBytes);
    nc = evenBlock(gemm.n.extent, std::min(columns, widest), n0);
    int64_t rows = forced.mc ? forced.mc : resultBytes / (nc * sumBytes());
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
  bool streamsRows = rows <= 8 && columns <= 8 * mostColumns && !isWeights(matmul.rhs, pool);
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
