// Each warpgroup takes 64 queries, and alternates between the tensor cores and the softmax. An SM
// holds several warpgroups, which fall out of step and so keep both busy.
//
// Keys and values each have a ring of stages. No warp is set aside to fill them, as its registers
// would cost the SM a warpgroup: the warps count themselves out of a stage, and the last one asks
// the copy engine for its next contents.
#include "compiler/gpu/nvidia/hopper/HopperAttention.h"

#include "compiler/gpu/Versions.h"
#include "compiler/gpu/nvidia/hopper/HopperMatmul.h"
#include "compiler/gpu/nvidia/hopper/HopperWriter.h"
#include "compiler/gpu/pipeline/LongSums.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu::nvidia {
namespace {

/// A tile lies in shared memory as boxes of this many columns, side by side.
constexpr int64_t boxColumns = stepBytes / 2;
/// The terms that one instruction takes, and the most columns that it gives.
constexpr int64_t instructionDepth = 16, widestResult = 256;
/// A stage's barrier, and the count of the warps that have left it.
constexpr int64_t controlBytes = 16, counterOffset = 8;

struct Boxes {
  std::optional<Box> q, k, v;
};

/// Whatever would add to a sum from past its end must be zeros.
Boxes boxesOf(Pool &pool, const Attention &a, int64_t queries, int64_t keys) {
  Side depth{a.depth, boxColumns, instructionDepth};
  return {boxOf(pool, a.operand(pool, a.q), {a.m, queries}, depth),
          boxOf(pool, a.operand(pool, a.k), {a.key, keys}, depth),
          boxOf(pool, a.operand(pool, a.v), {a.key, keys, keys}, {a.n, boxColumns})};
}

class WgmmaAttention : HopperWriter {
public:
  WgmmaAttention(const Kernel &kernel, Emission &emission, const Boxes &boxes)
      : HopperWriter(emission), plan(kernel.plan),
        tile(kernel, emission, warps * emission.chip.waveSize), a(tile.a) {
    int64_t depth = plan.number("tile_k"), stages = plan.number("stages");
    q = makeRing(*boxes.q, a.m, tile.queries, a.depth, depth, 1);
    k = makeRing(*boxes.k, a.key, tile.keys, a.depth, depth, stages);
    v = makeRing(*boxes.v, a.key, tile.keys, a.n, tile.columns, stages);
    // After the tiles, which must stay aligned to their swizzle.
    for (Ring *ring : {&q, &k, &v})
      ring->controls = reserve(ring->stages * controlBytes);
  }

  void emit() {
    Value leads = e.value(pool.within(emission.thread, 1));
    e.branch(leads, [&] { initialize(); });
    emission.barrier();
    awaitPreviousKernel(b);
    e.branch(leads, [&] {
      fill(q, tile.firstQuery, 0, 0);
      for (int64_t step = 0; step < k.stages; ++step)
        for (const Ring *ring : {&k, &v})
          fillIfNeeded(*ring, step);
    });

    OnlineSoftmax softmax(tile, tile.firstQuery + tile.wave * warpRows);
    awaitPhase(b, q.controls, word(0));
    softmax.finish(tile.forEachStep(softmax, tile.columns / matrixSide, {},
                                    [&](const Index &step, ValueRange carried) {
                                      Values state = carried;
                                      Values products = multiplyKeys(await(k, step));
                                      leave(k, step);
                                      Values weights = softmax.weigh(state, products, step);
                                      multiplyValues(await(v, step), weights, state);
                                      leave(v, step);
                                      return state;
                                    }));
  }

private:
  struct Ring {
    Box box;
    Loop rowLoop, columnLoop;
    int64_t rows, columns, stages;
    Value map, tiles, controls;

    int64_t boxBytes() const { return rows * stepBytes; }
    int64_t stageBytes() const { return columns / boxColumns * boxBytes(); }
  };

  Ring makeRing(const Box &box, const Loop &rowLoop, int64_t rows, const Loop &columnLoop,
                int64_t columns, int64_t stages) {
    Ring ring{box, rowLoop, columnLoop, rows, columns, stages, addTensorMap(emission, box)};
    ring.tiles = reserve(stages * ring.stageBytes());
    return ring;
  }

  void initialize() {
    for (const Ring *ring : {&q, &k, &v}) {
      run("prefetch.tensormap [$0];", ring->map);
      for (int64_t stage = 0; stage < ring->stages; ++stage)
        run("mbarrier.init.shared::cta.b64 [$0], 1; st.shared.u32 [$0+" + Twine(counterOffset) +
                "], 0;",
            plus(ring->controls, stage * controlBytes));
    }
    run("fence.mbarrier_init.release.cluster;");
    run("fence.proxy.async;");
  }

  void fill(const Ring &ring, const Index &firstRow, const Index &firstColumn, const Index &stage) {
    Value barrier = plus(ring.controls, stage * controlBytes);
    run("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " + Twine(ring.stageBytes()) + ";",
        barrier);
    size_t rank = ring.box.indices.size();
    for (int64_t i = 0; i < ring.columns / boxColumns; ++i) {
      Rewriter position(pool);
      position.set(a.batch, tile.batch).set(ring.rowLoop, firstRow);
      position.set(ring.columnLoop, firstColumn + i * boxColumns);
      Values operands{plus(ring.tiles, stage * ring.stageBytes() + i * ring.boxBytes()), ring.map,
                      barrier};
      for (const Index &index : ring.box.indices)
        operands.push_back(word(position(index)));
      run("cp.async.bulk.tensor." + Twine(rank) +
              "d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, {" +
              operandList(3, rank) + "}], [$2];",
          operands);
    }
  }

  Value isTaken(const Index &step) {
    return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, e.index(step), tile.steps);
  }

  void fillIfNeeded(const Ring &ring, const Index &step) {
    e.branch(isTaken(step), [&] {
      fill(ring, step * tile.keys, &ring == &v ? tile.firstColumn : 0, step.mod(ring.stages));
    });
  }

  /// Returns the address of the step's stage.
  Value await(const Ring &ring, const Index &step) {
    Index stage = step.mod(ring.stages);
    awaitPhase(b, plus(ring.controls, stage * controlBytes),
               word(step.floorDiv(ring.stages).mod(2)));
    return plus(ring.tiles, stage * ring.stageBytes());
  }

  void leave(const Ring &ring, const Index &step) {
    if (tile.allSteps.valueOr(ring.stages + 1) <= ring.stages)
      return;
    // The count wraps to zero with the last warp.
    Value isLast =
        ptx(b,
            llvm::formatv("{{ .reg .u32 count; mov.u32 count, 0; @$1 atom.shared.inc.u32 count, "
                          "[$2+{0}], {1}; setp.eq.u32 $0, count, {1}; }",
                          counterOffset, warps - 1),
            b.getI1Type(),
            {e.value(pool.within(tile.lane, 1)),
             plus(ring.controls, step.mod(ring.stages) * controlBytes)})[0];
    e.branch(isLast, [&] { fillIfNeeded(ring, step + ring.stages); });
  }

  /// Instructions for `ptx` that leave in `name` the matrix descriptor of a tile with a swizzle of
  /// 128 bytes, `offset` bytes after the one whose low word is operand `operand`.
  static std::string descriptor(StringRef name, size_t operand, int64_t offset) {
    constexpr uint32_t high = 8 * stepBytes >> 4 | 1 << 30;
    return llvm::formatv("add.u32 low, ${0}, {1}; mov.b64 {2}, {{low, {3}}; ", operand, offset >> 4,
                         name, high);
  }

  /// The low word has the address, and the bytes from one box to the next.
  Value lowWord(Value address, int64_t boxBytes) {
    Value field = arith::AndIOp::create(b, address, word(0x3ffff));
    return plus(arith::ShRUIOp::create(b, field, word(4)), boxBytes >> 4 << 16);
  }

  std::string instruction(int64_t columns) const {
    return llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}, ", columns,
                         a.element, operandList(0, columns / 2));
  }

  /// Runs a group of instructions to its end.
  Values runGroup(const Twine &group, size_t results, ValueRange operands, size_t tied) {
    return ptx(b,
               "{ .reg .b32 low; .reg .b64 a, b; wgmma.fence.sync.aligned; " + group +
                   "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }",
               SmallVector<Type>(results, b.getF32Type()), operands, Effects::Memory, tied);
  }

  Values multiplyKeys(Value stage) {
    size_t count = tile.keys / 2;
    std::string text;
    for (int64_t first = 0; first < a.depth.extent.offset(); first += instructionDepth) {
      auto offsetIn = [&](const Ring &ring) {
        return first / boxColumns * ring.boxBytes() + first % boxColumns * 2;
      };
      text += descriptor("a", count, offsetIn(q)) + descriptor("b", count + 1, offsetIn(k)) +
              instruction(tile.keys) + (first ? "a, b, 1" : "a, b, 0") + ", 1, 1, 0, 0;\n";
    }
    Value own = plus(q.tiles, tile.wave.floorDiv(4) * instructionRows * stepBytes);
    return runGroup(text, count, {lowWord(own, chunkBytes), lowWord(stage, chunkBytes)}, 0);
  }

  /// The scores' layout is that of a left operand in registers.
  void multiplyValues(Value stage, ValueRange weights, Values &state) {
    size_t count = tile.columns / 2;
    Values operands(ArrayRef(state).take_front(count));
    operands.push_back(lowWord(stage, v.boxBytes()));
    std::string text;
    for (int64_t first = 0; first < tile.keys; first += instructionDepth) {
      text += descriptor("b", 2 * count, first * stepBytes) + instruction(tile.columns) + "{" +
              operandList(count + operands.size(), 4) + "}, b, 1, 1, 1, 1;\n";
      Expr wide = e.placeholder(e.concatenate(weights.slice(first / 2, instructionDepth / 2)));
      llvm::append_range(operands, wordsOf(b, e.value(pool.resize(wide, a.element))));
    }
    llvm::copy(runGroup(text, count, operands, count), state.begin());
  }

  const Plan &plan;
  int64_t warps = plan.number("tile_m") / warpRows;
  AttentionTile tile;
  const Attention &a;
  Ring q, k, v;
};

struct Tiling {
  int64_t queries, keys, stages, resident;
  double cycles;
};

std::optional<Tiling> fit(const Attention &a, const GpuTarget &target, int64_t groups, int64_t keys,
                          int64_t stages, int64_t depth, int64_t columns, bool hasBlocks) {
  // Registers for addresses and the softmax's own values, and what a launch and the barriers take.
  constexpr int64_t spareRegisters = 32, reservedBytes = 1536;
  const Chip &chip = target.chip;
  int64_t queries = groups * instructionRows;
  int64_t registers = spareRegisters + (keys + columns * (hasBlocks ? 2 : 1)) / 2 +
                      (costOf(a.score) > costOf(a.qk) + 4 ? keys / 4 : 0);
  int64_t queryBytes = queries * depth * 2, stageBytes = keys * (depth + columns) * 2;
  double steps = std::ceil(estimate(a.key) / double(keys));
  int64_t resident =
      std::min(chip.unitRegisters / (registers * groups * warpgroupThreads),
               (chip.sharedBytes + 1024) / (queryBytes + stages * stageBytes + reservedBytes));
  if (resident == 0 || registers > chip.threadRegisters)
    return std::nullopt;

  double tiles = estimate(a.batch) * std::ceil(estimate(a.m) / double(queries)) *
                 std::ceil(estimate(a.n) / double(columns));
  double rounds = std::ceil(tiles / double(chip.computeUnits));
  // A warpgroup's cycles, fitted to an H200. The more an SM has, the less of the softmax shows.
  double workgroups = std::min(rounds, double(resident)), together = double(groups) * workgroups;
  double tensor = double(keys * (depth + columns)) / 32;
  double softmax = double(keys) * 4 + double(columns) / 2 + 200;
  double step = tensor + softmax * (0.6 + 1.6 / (together * together));
  step *= stages == 1 ? 1 + 0.05 / workgroups : 1;
  double cycles = rounds * (double(groups) * steps * step + 4000 / workgroups);
  cycles *= target.handicap({{"tile_m", queries}, {"tile_n", keys}, {"stages", stages}});
  return Tiling{queries, keys, stages, resident, cycles};
}

/// An empty plan if no tile fits.
Plan planTiles(const Attention &a, const GpuTarget &target, bool hasBlocks) {
  int64_t depth = llvm::alignTo(a.depth.extent.offset(), boxColumns), width = a.n.extent.offset();
  int64_t parts = llvm::divideCeil(width, widestResult / (hasBlocks ? 2 : 1));
  int64_t columns = llvm::alignTo(llvm::divideCeil(width, parts), boxColumns);
  std::optional<Tiling> best;
  for (int64_t groups : {2, 3, 1})
    for (int64_t keys : {128, 96, 64, 32})
      for (int64_t stages : {1, 2})
        if (auto tiling = fit(a, target, groups, keys, stages, depth, columns, hasBlocks);
            tiling && (!best || tiling->cycles < best->cycles))
          best = tiling;
  if (!best)
    return {};
  Plan plan(attentionPath, "it is a softmax between two products that the copy engine can feed");
  plan.set("instruction", llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1}",
                                        best->keys, a.element));
  plan.set("tile_m", best->queries).set("tile_n", best->keys);
  plan.set("tile_k", depth).set("tile_v", columns);
  plan.set("stages", best->stages).set("resident", best->resident);
  if (hasBlocks)
    SumLimit::ofAttention(a.element).cutIntoBlocks(plan);
  return plan;
}

} // namespace

std::vector<Kernel> planWgmmaAttention(const Kernel &source, Pool &pool, const GpuTarget &target) {
  std::vector<Kernel> kernels = planAttention(source, pool, target);
  if (kernels.empty())
    return {};
  Kernel kernel = kernels.back();
  Attention a = attentionOf(kernel);
  if (storageBits(a.element) != 16 || !a.depth.extent.isConstant() || !a.n.extent.isConstant() ||
      (estimate(a.m) <= 32 && target.forced("wgmma") != 1))
    return {};
  SumLimit limit = SumLimit::ofAttention(a.element);
  Plan own = planTiles(a, target, limit.isExceededBy(a.key.extent));
  if (own.empty())
    return {};

  auto boxes = [&] {
    return boxesOf(pool, attentionOf(usualVersion(kernel).apply(kernel, pool)),
                   own.number("tile_m"), own.number("tile_n"));
  };
  std::vector<Kernel> before;
  for (auto [which, box] : {std::pair(&Attention::q, &Boxes::q),
                            {&Attention::k, &Boxes::k},
                            {&Attention::v, &Boxes::v}}) {
    // A copy pays only if each of its rows meets many of the other side's.
    if (!(boxes().*box) && estimate(which == &Attention::q ? a.key : a.m) >= 256)
      before.push_back(storeOperand(kernel, pool, which));
    if (!(boxes().*box))
      return {};
  }

  if (Plan shared = planForLongSums(kernel.plan); !shared.empty()) {
    Plan withBlocks = planTiles(a, target, true);
    limit.provide(own, withBlocks.empty() ? shared : withBlocks.include(fallbackPrefix, shared));
  }
  kernel.plan = own.include(fallbackPrefix, kernel.plan);
  kernels.pop_back();
  for (const Kernel &first : before)
    llvm::append_range(kernels, target.plan(first, pool));
  kernels.push_back(kernel);
  return kernels;
}

bool emitWgmmaAttention(const Kernel &kernel, Emission &emission) {
  Attention a = attentionOf(kernel);
  Boxes boxes =
      boxesOf(emission.e.pool, a, kernel.plan.number("tile_m"), kernel.plan.number("tile_n"));
  // Coordinates have 32 bits, which only sizes known to be small are sure to fit.
  if (!boxes.q || !boxes.k || !boxes.v ||
      (emission.e.indexType.isInteger(64) &&
       !(tripCount(kernel.loops) + a.key.extent).isConstant()))
    return false;
  WgmmaAttention(kernel, emission, boxes).emit();
  return true;
}

} // namespace tw::gpu::nvidia
