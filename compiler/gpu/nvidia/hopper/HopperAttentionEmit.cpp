// Each warpgroup takes 64 queries, and alternates between the tensor cores and the softmax. An SM
// holds several warpgroups, which fall out of step and so keep both busy.
//
// Keys and values each have a ring of stages (Ring.h). There are no producer warps, as their
// registers would cost the SM a warpgroup.
#include "compiler/gpu/attention/OnlineSoftmax.h"
#include "compiler/gpu/nvidia/hopper/HopperAttention.h"
#include "compiler/gpu/nvidia/hopper/Ring.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu::nvidia {
namespace {

class WgmmaAttentionEmitter : HopperWriter {
public:
  WgmmaAttentionEmitter(const Kernel &kernel, const WgmmaAttentionPlan &plan, Emission &emission)
      : HopperWriter(emission), wgmma(emission.chip, attentionOf(kernel).element),
        warps(plan.tiling.queries / wgmma.fragment.m),
        tile(kernel, plan.tiling, emission, warps * emission.chip.waveSize),
        attention(tile.attention), accesses(pool, attention, plan.tiling, wgmma),
        q(makeOperand(*accesses.q, {attention.m, tile.queries}, {attention.depth, tile.depth}, 1)),
        k(makeOperand(*accesses.k, {attention.key, tile.keys}, {attention.depth, tile.depth},
                      plan.stages)),
        v(makeOperand(*accesses.v, {attention.key, tile.keys}, {attention.n, tile.columns},
                      plan.stages)) {
    // After the tiles, which must stay aligned to their swizzle.
    for (Operand *operand : {&q, &k, &v})
      operand->ring.emplace(static_cast<HopperWriter &>(*this), operand->stages);
  }

  void emit() {
    Value leads = isBelow(emission.thread, 1);
    e.branch(leads, [&] { initialize(); });
    emission.barrier();
    awaitPreviousKernel(b);
    e.branch(leads, [&] {
      fill(q, tile.firstQuery, 0, 0);
      for (int64_t step = 0; step < k.stages; ++step)
        for (Operand *operand : {&k, &v})
          fillIfNeeded(*operand, step);
    });

    const Fragment &fragment = wgmma.fragment;
    OnlineSoftmax softmax(tile, fragment, tile.firstQuery + tile.wave * fragment.m);
    q.ring->awaitFull(0);
    auto takeStep = [&](const Index &step, ValueRange carried) {
      Values state = carried;
      Values products = multiplyKeys(await(k, step));
      leave(k, step);
      Values weights = softmax.weigh(state, products, step);
      multiplyValues(await(v, step), weights, state);
      leave(v, step);
      return state;
    };
    softmax.finish(tile.forEachStep(softmax, tile.columns / fragment.n, {}, takeStep),
                   fragment.accumulator);
  }

private:
  struct Operand {
    const TmaAccess &access;
    TileSide rows, columns;
    int64_t stages, panels;
    Value map, tiles;
    std::optional<SelfServedRing> ring;

    int64_t panelBytes() const { return rows.size * lineBytes; }
    int64_t stageBytes() const { return panels * panelBytes(); }
  };

  Operand makeOperand(const TmaAccess &access, const TileSide &rows, const TileSide &columns,
                      int64_t stages) {
    Operand operand{access, rows, columns, stages, columns.size / wgmma.lineElements};
    operand.map = addTensorMap(emission, access);
    operand.tiles = reserve(stages * operand.stageBytes());
    return operand;
  }

  void initialize() {
    for (Operand *operand : {&q, &k, &v}) {
      prefetch(operand->map);
      operand->ring->initialize();
    }
    Ring::publish(*this);
  }

  void fill(Operand &operand, const Index &firstRow, const Index &firstColumn, const Index &stage) {
    Value barrier = operand.ring->full(stage);
    operand.ring->expect(barrier, operand.stageBytes());
    for (int64_t panel = 0; panel < operand.panels; ++panel) {
      Rewriter position(pool);
      position.set(attention.batch, tile.batch).set(operand.rows.loop, firstRow);
      position.set(operand.columns.loop, firstColumn + panel * wgmma.lineElements);
      Value destination =
          plus(operand.tiles, stage * operand.stageBytes() + panel * operand.panelBytes());
      loadTile(operand.access, operand.map, position, destination, barrier);
    }
  }

  void fillIfNeeded(Operand &operand, const Index &step) {
    Value isTaken =
        b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, e.index(step), tile.steps);
    Index firstColumn = &operand == &v ? tile.firstColumn : 0;
    e.branch(isTaken,
             [&] { fill(operand, step * tile.keys, firstColumn, step.mod(operand.stages)); });
  }

  /// Returns the address of the step's stage.
  Value await(Operand &operand, const Index &step) {
    operand.ring->awaitFull(step);
    return plus(operand.tiles, step.mod(operand.stages) * operand.stageBytes());
  }

  void leave(Operand &operand, const Index &step) {
    bool isFilledOnce = tile.allSteps.isConstant() && tile.allSteps.offset() <= operand.stages;
    if (!isFilledOnce)
      e.branch(operand.ring->leave(step, tile.lane, warps),
               [&] { fillIfNeeded(operand, step + operand.stages); });
  }

  /// An instruction up to its accumulators, which are the first operands.
  std::string instruction(int64_t columns) const {
    return wgmma.mnemonic(columns) + " {" + operandList(0, wgmma.items(columns)) + "}, ";
  }

  /// Runs a group of instructions to its end.
  Values runGroup(const Twine &group, size_t results, ValueRange operands, size_t tied) {
    return ptx(b,
               "{ .reg .b32 low; .reg .b64 a, b; wgmma.fence.sync.aligned; " + group +
                   "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }",
               SmallVector<Type>(results, b.getF32Type()), operands, Effects::Memory, tied);
  }

  Values multiplyKeys(Value stage) {
    size_t results = wgmma.items(tile.keys);
    MatrixDescriptor descriptor;
    std::string text;
    for (int64_t first = 0; first < attention.depth.extent.offset(); first += wgmma.atom.k) {
      auto offsetIn = [&](const Operand &operand) {
        return first / wgmma.lineElements * operand.panelBytes() +
               first % wgmma.lineElements * wgmma.elementBytes;
      };
      // After the operands: whether to add to the accumulators, both signs, and both transposes.
      text += descriptor.inPtx("a", results, offsetIn(q)) +
              descriptor.inPtx("b", results + 1, offsetIn(k)) + instruction(tile.keys) +
              (first ? "a, b, 1" : "a, b, 0") + ", 1, 1, 0, 0;\n";
    }
    Value ownQueries = plus(q.tiles, tile.wave.floorDiv(wgmma.warps) * wgmma.atom.m * lineBytes);
    return runGroup(text, results,
                    {descriptor.lowWord(*this, ownQueries), descriptor.lowWord(*this, stage)}, 0);
  }

  /// The scores' layout is that of a left operand in registers.
  void multiplyValues(Value stage, ValueRange weights, Values &state) {
    size_t results = wgmma.items(tile.columns), items = wgmma.fragment.items();
    MatrixDescriptor descriptor{.panelBytes = v.panelBytes()};
    Values operands(ArrayRef(state).take_front(results));
    operands.push_back(descriptor.lowWord(*this, stage));
    std::string text;
    for (int64_t slice = 0; slice < tile.keys / wgmma.atom.k; ++slice) {
      Expr wide = e.placeholder(e.concatenate(weights.slice(slice * items, items)));
      Values words = wordsOf(b, e.value(pool.resize(wide, attention.element)));
      text += descriptor.inPtx("b", 2 * results, slice * wgmma.atom.k * lineBytes) +
              instruction(tile.columns) + "{" +
              operandList(results + operands.size(), words.size()) + "}, b, 1, 1, 1, 1;\n";
      llvm::append_range(operands, words);
    }
    llvm::copy(runGroup(text, results, operands, results), state.begin());
  }

  const Wgmma wgmma;
  const int64_t warps;
  AttentionTile tile;
  const Attention &attention;
  const AttentionAccesses accesses;
  Operand q, k, v;
};

} // namespace

void emitWgmmaAttention(const Kernel &kernel, const WgmmaAttentionPlan &plan, Emission &emission) {
  WgmmaAttentionEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu::nvidia
