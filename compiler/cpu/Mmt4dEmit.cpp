// The loops around a microkernel; Mmt4dPlan.cpp describes the blocking.
#include "compiler/cpu/ChooseLanes.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

class Mmt4dEmitter {
public:
  Mmt4dEmitter(const Kernel &kernel, Emission &emission)
      : kernel(kernel), plan(kernel.plan), emission(emission), e(emission.e), b(e.b), pool(e.pool),
        gemm(gemmOf(kernel)), lhs(narrowedTo(pool, gemm.lhs, plan.number("lhs_bits"))),
        rhs(narrowedTo(pool, gemm.rhs, plan.number("rhs_bits"))) {}

  void emit() {
    // With one block of the sum, a row of tiles is finished as soon as it is computed.
    bool oneBlock = gemm.k.extent.valueOr(kc + 1) <= kc;
    results = allocate(gemm.sum->type, (oneBlock ? m0 : mc) * nc);
    if (plan.word("pack_lhs") == "task")
      lhsScratch = allocate(lhs->type, m0 * kc);
    if (plan.word("pack_rhs") != "kernel")
      rhsScratch = allocate(rhs->type, (plan.word("pack_rhs") == "task" ? nc : n0) * kc);

    Shape grid{gemm.batch.extent, gemm.n.extent.ceilDiv(nc), gemm.m.extent.ceilDiv(mc)};
    emission.tasks = product(grid);
    e.loop(emission.tasks, emission.begin, emission.end, {}, [&](const Index &task, ValueRange) {
      Shape block = delinearize(task, grid);
      batch = e.variable(grid[0], block[0]);
      nBlock = e.variable(grid[1], block[1]);
      mBlock = e.variable(grid[2], block[2]);
      // An empty sum still has its one block, which writes the zeros.
      Index kBlocks = gemm.k.extent.ceilDiv(kc);
      if (!kBlocks.isConstant())
        kBlocks =
            e.variable(kBlocks + 2, arith::MaxSIOp::create(b, e.index(kBlocks), e.constant(1)));
      e.loop(kBlocks, [&](const Index &kBlock) { emitBlock(kBlock, kBlocks, oneBlock); });
      return Values();
    });
  }

private:
  BufferId allocate(Type element, int64_t count) {
    Value start = LLVM::GEPOp::create(b, emission.scratch.getType(), b.getI8Type(),
                                      emission.scratch, e.constant(emission.scratchBytes));
    emission.scratchBytes += llvm::alignTo(count * storageBits(element) / 8, 64);
    return e.scratch(start);
  }

  Value smaller(const Index &x, const Index &y) {
    return b.createOrFold<arith::MinSIOp>(e.index(x), e.index(y));
  }

  /// Runs `body` for each position of block `block`, of `size` positions, below `extent`.
  void forBlock(const Index &extent, const Index &block, int64_t size,
                function_ref<void(const Index &)> body) {
    if (extent == 1)
      return body(0);
    e.loop(extent, e.index(block * size), smaller((block + 1) * size, extent), {},
           [&](const Index &position, ValueRange) {
             body(position);
             return Values();
           });
  }

  /// Packs panel `panel` of a factor, for the current block of the sum, at `offset` of `buffer`.
  void pack(Expr factor, const Loop &side, int64_t tile, const Index &panel, BufferId buffer,
            const Index &offset) {
    Loops loops{{0, steps}, {1, tile}, {2, k0}};
    Shape at = indicesOf(loops);
    Rewriter rewriter(pool);
    rewriter.set(gemm.batch, batch).setGuarded(side, panel * tile + at[1]);
    Index k = (firstStep + at[0]) * k0 + at[2];
    gemm.k.extent.exactDiv(k0) ? rewriter.set(gemm.k, k) : rewriter.setGuarded(gemm.k, k);
    Expr value = pool.select(rewriter.valid(), rewriter(factor), pool.zero(factor->type));
    Expr store = pool.store(buffer, value, {nc * kc}, {offset + linearize(at, extentsOf(loops))});
    llvm::erase_if(loops, [](const Loop &loop) { return loop.extent == 1; });
    emitNest(e, loops, store, chooseLanes(loops, store, emission.cpu));
  }

  /// Where a factor that lies in memory has the first element of a panel.
  Value addressOf(Expr factor, const Loop &side, const Index &first) {
    Rewriter at(pool);
    at.set(gemm.batch, batch).set(side, first).set(gemm.k, firstStep * k0);
    return e.address(factor->id, factor->type, at(factor->offset()));
  }

  /// A right panel's address, and the elements between its steps.
  Values rightPanel(const Index &panel) {
    Value dense = e.constant(n0 * k0);
    const std::string &packing = plan.word("pack_rhs");
    if (packing == "kernel")
      return {addressOf(rhs, gemm.n, panel * n0), dense};
    if (packing == "task")
      return {e.address(rhsScratch, rhs->type, (panel * n0 - nBlock * nc) * kc), dense};
    Value packed = e.address(rhsScratch, rhs->type, 0);
    return e.branch(
        e.value(pool.within(panel * n0 + n0 - 1, gemm.n.extent)), {packed.getType(), e.indexType},
        [&] {
          return Values{addressOf(rhs, gemm.n, panel * n0),
                        e.index(*rhs->offset().stride(gemm.k.id))};
        },
        [&] {
          pack(rhs, gemm.n, n0, panel, rhsScratch, 0);
          return Values{packed, dense};
        });
  }

  void emitBlock(const Index &kBlock, const Index &kBlocks, bool oneBlock) {
    Index allSteps = gemm.k.extent.ceilDiv(k0), nPanels = gemm.n.extent.ceilDiv(n0);
    firstStep = kBlock * (kc / k0);
    if (oneBlock)
      steps = allSteps;
    else if (allSteps.valueOr(1) % (kc / k0) == 0)
      steps = kc / k0;
    else
      steps = e.variable(kc / k0 + 1, smaller(allSteps - firstStep, kc / k0));
    if (plan.word("pack_rhs") == "task")
      forBlock(nPanels, nBlock, nc / n0, [&](const Index &panel) {
        pack(rhs, gemm.n, n0, panel, rhsScratch, (panel * n0 - nBlock * nc) * kc);
      });

    forBlock(gemm.m.extent.ceilDiv(m0), mBlock, mc / m0, [&](const Index &row) {
      bool packsLeft = plan.word("pack_lhs") == "task";
      if (packsLeft)
        pack(lhs, gemm.m, m0, row, lhsScratch, 0);
      Value left =
          packsLeft ? e.address(lhsScratch, lhs->type, 0) : addressOf(lhs, gemm.m, row * m0);
      Index firstRow = oneBlock ? row * m0 : mBlock * mc;
      forBlock(nPanels, nBlock, nc / n0, [&](const Index &panel) {
        Index offset = (row * m0 - firstRow) * nc + panel * n0 - nBlock * nc;
        Values right = rightPanel(panel);
        multiply({e.address(results, gemm.sum->type, offset), e.constant(nc), left, right[0],
                  right[1], e.index(steps), e.index(kBlock)});
      });
      e.branch(e.value(pool.within(kBlocks - kBlock - 1, 1)), [&] { finish(row, firstRow); });
    });
  }

  /// The arguments are a microkernel's.
  void multiply(ArrayRef<Value> arguments) {
    if (!plan.has("instruction"))
      return multiplyInline(arguments);
    auto container = b.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
    auto outer = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), container.getBody());
    auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                            llvm::to_vector(ValueRange(arguments).getTypes()));
    LLVM::CallOp::create(b, LLVM::LLVMFuncOp::create(outer, plan.word("instruction"), type),
                         arguments);
  }

  void multiplyInline(ArrayRef<Value> arguments) {
    Type type = gemm.sum->type;
    BufferId out = e.scratch(arguments[0]), left = e.scratch(arguments[2]),
             right = e.scratch(arguments[3]);
    Index stride = e.variable(Interval::unbounded, arguments[4]), lane = Evaluator::lanes(n0);
    Expr continues =
        pool.within(e.variable(Interval::unbounded, arguments[6]) - 1, Interval::unbounded - 2);
    Values sums;
    for (int64_t i = 0; i < m0; ++i)
      sums.push_back(e.value(pool.load(out, type, {m0 * nc}, {lane + i * nc}, continues)));
    sums = e.loop(steps, sums, [&](const Index &step, ValueRange carried) {
      Expr row = pool.load(right, type, {n0 * kc}, {step * stride + lane});
      Values next;
      for (auto [i, sum] : llvm::enumerate(carried)) {
        Expr element = pool.load(left, type, {m0 * kc}, {step * m0 + int64_t(i)});
        next.push_back(e.accumulate(Combiner::Add, sum, pool.combine(Combiner::Mul, element, row)));
      }
      return next;
    });
    for (int64_t i = 0; i < m0; ++i)
      e.store(pool.store(out, e.placeholder(sums[i]), {m0 * nc}, {lane + i * nc}));
  }

  /// Unpacks one row of tiles through the kernel's own stores.
  void finish(const Index &row, const Index &firstRow) {
    Index offset = (gemm.m.index() - firstRow) * nc + gemm.n.index() - nBlock * nc;
    Expr sum = pool.load(results, gemm.sum->type, {mc * nc}, {offset});
    Exprs stores = Rewriter(pool).replace(gemm.sum, sum)(kernel.stores);
    int64_t width = std::gcd(nc, naturalWidth(stores, emission.cpu));
    Lanes lanes{{{gemm.n, width}}};
    forBlock(gemm.m.extent, row, m0, [&](const Index &m) {
      forBlock(gemm.n.extent.ceilDiv(width), nBlock, nc / width, [&](const Index &step) {
        emitStep(e, stores, lanes,
                 Rewriter(pool).set(gemm.batch, batch).set(gemm.m, m).set(gemm.n, step));
      });
    });
  }

  const Kernel &kernel;
  const Plan &plan;
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  Gemm gemm;
  Expr lhs, rhs;
  int64_t m0 = plan.number("m0"), n0 = plan.number("n0"), k0 = plan.number("k0");
  int64_t mc = plan.number("mc"), nc = plan.number("nc"), kc = plan.number("kc");
  BufferId results = 0, lhsScratch = 0, rhsScratch = 0;
  /// The current task, and the current block of the sum in steps of k0.
  Index batch, mBlock, nBlock, firstStep, steps;
};

} // namespace

void emitMmt4d(const Kernel &kernel, Emission &emission) { Mmt4dEmitter(kernel, emission).emit(); }

} // namespace tw::cpu
