// A persistent, warp-specialised matmul. One thread of the first warpgroup keeps TMA filling a ring
// of stages (Ring.h); two consumer warpgroups multiply them, each half of a tile's rows. The ring
// runs on from one tile into the next, so copies overlap the epilogue. The runtime launches as many
// workgroups as the device holds, and they take the tiles in turn. No two share a tile's K, so
// their number does not change the results.
//
// An operand that TMA cannot move is copied by all the producer warps, a chunk for each thread.
//
// In a cluster, two workgroups take tiles that share their right operand. Each fetches half of it
// into both, so a stage is empty only once the consumers of both have left it.
//
// The right operands of siblings follow each other in a stage, and one instruction reads them all.
#include "compiler/gpu/nvidia/hopper/HopperEpilogue.h"
#include "compiler/gpu/nvidia/hopper/Ring.h"
#include "compiler/gpu/pipeline/Stager.h"

#include <list>

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu::nvidia {
namespace {

/// The registers of a thread. All three warpgroups have 3 * 168.
struct RegisterShares {
  int producer, consumer;
};
constexpr RegisterShares sharesWithTma{40, 232}, sharesWithThreadCopies{104, 200};

class WgmmaEmitter : HopperWriter {
public:
  WgmmaEmitter(const Kernel &kernel, const WgmmaPlan &plan, Emission &emission)
      : HopperWriter(emission), kernel(kernel), plan(plan), gemm(gemmOf(kernel)),
        wgmma(emission.chip, narrowedTo(pool, gemm.lhs, plan.operandBits)->type),
        tileK(wgmma.lineElements), steps(gemm.k.extent.ceilDiv(tileK)),
        columns(plan.tileN / gemm.productCount()),
        tiles{gemm.batch.extent, gemm.m.extent.ceilDiv(plan.tileM * plan.cluster),
              gemm.n.extent.ceilDiv(columns)} {}

  void emit() {
    HopperWriter &writer = *this;
    emission.launchPersistent(product(tiles), (1 + consumerGroups) * wgmma.threads,
                              {plan.resident, plan.cluster});
    lhs = makeOperand({gemm.lhs}, gemm.m, plan.tileM, 1);
    Exprs rights =
        llvm::map_to_vector<4>(gemm.products(), [](auto product) { return product.rhs; });
    rhs = makeOperand(rights, gemm.n, plan.tileN, plan.cluster);
    epilogue.emplace(writer, kernel, plan, wgmma, ProducerRing::bytesFor(plan.stages));
    ring.emplace(writer, plan.stages, plan.cluster);

    Index warp = emission.wave();
    e.branch(isBelow(emission.thread, 1), [&] { initialize(); });
    if (plan.cluster > 1)
      simt::ClusterBarrierOp::create(b);
    else
      emission.barrier();
    awaitPreviousKernel(b);
    RegisterShares shares = threadsCopy() ? sharesWithThreadCopies : sharesWithTma;
    auto asProducer = [&] {
      run("setmaxnreg.dec.sync.aligned.u32 " + Twine(shares.producer) + ";");
      e.branch(isBelow(emission.thread, threadsCopy() ? wgmma.threads : 1), [&] { produce(); });
    };
    auto asConsumer = [&] {
      run("setmaxnreg.inc.sync.aligned.u32 " + Twine(shares.consumer) + ";");
      consumer.warp = e.variable(consumerWarps(), warp - wgmma.warps);
      consumer.lane = emission.lane();
      consume();
    };
    e.branch(isBelow(warp, wgmma.warps), asProducer, asConsumer);
    // A workgroup's barriers must outlive its partner's last arrival.
    if (plan.cluster > 1)
      simt::ClusterBarrierOp::create(b, /*relaxed=*/true);
  }

private:
  /// An operand's only part, or that of one of the siblings.
  struct Part {
    Expr value;
    Feed feed;
    /// Null without TMA.
    Value map;
  };
  struct Operand {
    SmallVector<Part, 1> parts;
    Loop side;
    int64_t size, sharers;
    BufferId stages;

    /// All parts lie in a stage in the same way.
    const Feed &feed() const { return parts[0].feed; }
    bool usesTma() const { return feed().tma.has_value(); }
  };

  Operand makeOperand(ArrayRef<Expr> factors, const Loop &side, int64_t size, int64_t sharers) {
    SmallVector<Part, 1> parts;
    for (Expr wide : factors) {
      Expr value = narrowedTo(pool, wide, plan.operandBits);
      Feed feed = *feedOf(pool, value, gemm, side, size / std::ssize(factors), sharers);
      parts.push_back({value, feed, feed.tma ? addTensorMap(emission, *feed.tma) : Value()});
    }
    return {parts, side, size, sharers, emission.shared(plan.stages * size * lineBytes)};
  }

  Value inStages(const Operand &operand, const Index &bytes) {
    return plus(addressOf(operand.stages), bytes);
  }
  bool threadsCopy() const { return !lhs.usesTma() || !rhs.usesTma(); }
  int64_t consumerWarps() const { return consumerGroups * wgmma.warps; }
  Index rankInCluster() const { return emission.workgroup.mod(plan.cluster); }

  void initialize() {
    for (const Part &part : llvm::concat<Part>(lhs.parts, rhs.parts))
      if (part.map)
        prefetch(part.map);
    if (Value map = epilogue->tensorMap())
      prefetch(map);
    int64_t forTma = lhs.usesTma() || rhs.usesTma() ? 1 : 0,
            forThreads = threadsCopy() ? wgmma.threads : 0;
    ring->initialize(forTma + forThreads, consumerWarps());
    Ring::publish(*this);
  }

  /// Runs `body` on each of this workgroup's tiles, given as its first row and column. It takes the
  /// ring's cursor, and returns it moved on.
  void forEachTile(bool asProducer, function_ref<Values(const TilePosition &, ValueRange)> body) {
    Index count = product(tiles);
    Value launched = ptx(b, "mov.u32 $0, %nctaid.x;", b.getI32Type(), {}, Effects::None)[0];
    Value clusters =
        arith::DivUIOp::create(b, e.resize(launched, e.indexType), e.constant(plan.cluster));
    Value first = e.index(emission.workgroup.floorDiv(plan.cluster)), end = e.index(count);
    e.loop(count, first, end, ring->firstCursor(asProducer),
           [&](const Index &number, ValueRange cursor) {
             // The evaluator takes only constant steps.
             cast<scf::ForOp>(b.getBlock()->getParentOp()).setStep(clusters);
             TilePosition tile = placeTile(emission, number, tiles);
             Index row = (tile.m * plan.cluster + rankInCluster()) * plan.tileM;
             return body({tile.batch, row, tile.n * columns}, cursor);
           });
  }

  void fetchByTma(const Operand &operand, const Index &batch, const Index &first, const Index &step,
                  const Index &stage) {
    if (!operand.usesTma())
      return;
    bool isKMajor = operand.feed().isKMajor;
    int64_t partSize = operand.size / std::ssize(operand.parts), partBytes = partSize * lineBytes;
    int64_t rows = isKMajor ? partSize : tileK, rowBytes = operand.feed().rowBytes();
    int64_t panelColumns = rowBytes / wgmma.elementBytes;
    Index ownRow = operand.sharers > 1 ? rankInCluster() * (rows / operand.sharers) : 0;
    Index start = stage * operand.size * lineBytes;
    for (const Part &part : operand.parts) {
      for (int64_t panel = 0; panel < partBytes / (rows * rowBytes); ++panel) {
        Rewriter position(pool);
        position.set(gemm.batch, batch).set(gemm.k, step * tileK + (isKMajor ? 0 : ownRow));
        position.set(operand.side, first + (isKMajor ? ownRow : panel * panelColumns));
        Value destination = inStages(operand, start + (ownRow + panel * rows) * rowBytes);
        loadTile(*part.feed.tma, part.map, position, destination, ring->full(stage),
                 operand.sharers);
      }
      start = start + partBytes;
    }
  }

  void produce() {
    Index thread = e.variable(wgmma.threads, e.index(emission.thread), /*perThread=*/true);
    int64_t tmaBytes =
        ((lhs.usesTma() ? lhs.size : 0) + (rhs.usesTma() ? rhs.size : 0)) * lineBytes;
    forEachTile(/*asProducer=*/true, [&](const TilePosition &tile, ValueRange start) {
      std::list<Stager> stagers;
      for (const auto &[operand, first] : {std::pair(&lhs, tile.m), std::pair(&rhs, tile.n)})
        if (!operand->usesTma())
          stagers.emplace_back(
              emission,
              OperandTile{gemm, operand->parts[0].value, operand->side, tile.batch, first},
              StageShape{.side = operand->size,
                         .k = tileK,
                         .stages = plan.stages,
                         .isKMajor = operand->feed().isKMajor,
                         .inPanels = true},
              &*emission.chip.copies.async,
              Stager::Producers{thread, wgmma.threads, operand->stages});
      return e.loop(steps, start, [&](const Index &step, ValueRange cursor) {
        Index stage = ring->awaitEmpty(cursor);
        if (tmaBytes != 0)
          e.branch(isBelow(threadsCopy() ? thread : 0, 1), [&] {
            ring->expect(ring->full(stage), tmaBytes);
            fetchByTma(lhs, tile.batch, tile.m, step, stage);
            fetchByTma(rhs, tile.batch, tile.n, step, stage);
          });
        for (Stager &stager : stagers)
          stager.fetch(step, stage);
        if (threadsCopy())
          ring->arriveAfterCopies(stage);
        return ring->advance(cursor);
      });
    });
    if (threadsCopy())
      run("cp.async.wait_all;");
  }

  /// For one instruction's slice of a stage's K, from `first` along the operand's side.
  Value descriptor(const Operand &operand, const Index &stage, const Index &first, int64_t slice) {
    MatrixDescriptor descriptor{.rowBytes = operand.feed().rowBytes()};
    int64_t bytesAlongK = wgmma.elementBytes;
    if (!operand.feed().isKMajor) {
      descriptor.panelBytes = tileK * descriptor.rowBytes;
      bytesAlongK = descriptor.rowBytes;
    }
    return descriptor.at(*this, inStages(operand, (stage * operand.size + first) * lineBytes),
                         slice * wgmma.atom.k * bytesAlongK);
  }

  Values multiplyStage(const Index &stage, Values accumulators) {
    size_t count = wgmma.items(plan.tileN);
    // After the operands: whether to add to the accumulators, and for floats both signs and both
    // transposes.
    std::string options = ", 1";
    if (isa<FloatType>(gemm.accumulator->type))
      options +=
          llvm::formatv(", 1, 1, {0}, {1}", int(!lhs.feed().isKMajor), int(!rhs.feed().isKMajor));
    std::string text = wgmma.mnemonic(plan.tileN) + " {" + operandList(0, count) + "}, " +
                       operandList(2 * count, 2) + options + ";";
    SmallVector<Type> types(count, gemm.accumulator->type);
    run("wgmma.fence.sync.aligned;");
    for (int64_t slice = 0; slice < tileK / wgmma.atom.k; ++slice)
      for (size_t block = 0; block < accumulators.size() / count; ++block) {
        MutableArrayRef<Value> own = MutableArrayRef(accumulators).slice(block * count, count);
        Index row = firstRowOfGroup(consumer.warp, plan, wgmma) + int64_t(block) * wgmma.atom.m;
        Values operands(own.begin(), own.end());
        operands.push_back(descriptor(lhs, stage, row, slice));
        operands.push_back(descriptor(rhs, stage, 0, slice));
        llvm::copy(ptx(b, text, types, operands, Effects::Memory, count), own.begin());
      }
    run("wgmma.commit_group.sync.aligned;");
    return accumulators;
  }

  /// Runs steps [first, last) to their end. `start` is the accumulators, and then the cursor.
  Values multiplySteps(Value first, Value last, ValueRange start) {
    size_t count = start.size() - ProducerRing::cursorSize;
    auto isAfterFirst = [&](Value step) {
      return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sgt, step, first);
    };
    Values state = e.loop(steps, first, last, start, [&](const Index &step, ValueRange carried) {
      ValueRange cursor = carried.drop_front(count);
      Index stage = ring->awaitFull(cursor);
      // The instructions read through another proxy than the one that threads write through.
      if (threadsCopy())
        run("fence.proxy.async.shared::cta;");
      Values next = multiplyStage(stage, carried.take_front(count));
      // This step's instructions stay in flight, and only the one before has to be over.
      run("wgmma.wait_group.sync.aligned 1;");
      ring->releasePrevious(cursor, isAfterFirst(e.index(step)), consumer.lane);
      llvm::append_range(next, ring->advance(cursor));
      return next;
    });
    llvm::copy(ptx(b, "wgmma.wait_group.sync.aligned 0;",
                   SmallVector<Type>(count, gemm.accumulator->type),
                   ArrayRef(state).take_front(count), Effects::Memory, count),
               state.begin());
    ring->releasePrevious(ArrayRef(state).drop_front(count), isAfterFirst(last), consumer.lane);
    return state;
  }

  void consume() {
    size_t count = plan.tileM * plan.tileN / (consumerGroups * wgmma.threads);
    forEachTile(/*asProducer=*/false, [&](const TilePosition &tile, ValueRange cursor) {
      Values state(count, e.value(pool.zero(gemm.accumulator->type)));
      llvm::append_range(state, cursor);
      BlockedLoop loop{steps, e.index(steps), plan.longSum.stepsInBlock(tileK), count};
      state = loop.runBlocks(e, state, [&](Value first, Value last, ValueRange carried) {
        return multiplySteps(first, last, carried);
      });
      epilogue->write(tile, consumer, ArrayRef(state).take_front(count));
      return Values(ArrayRef(state).drop_front(count));
    });
    epilogue->finish();
  }

  const Kernel &kernel;
  const WgmmaPlan &plan;
  const Gemm gemm;
  const Wgmma wgmma;
  const int64_t tileK;
  const Index steps;
  /// The result's columns in a tile.
  const int64_t columns;
  /// The batch, and the tiles of a cluster along M and N.
  const Shape tiles;
  Operand lhs, rhs;
  std::optional<HopperEpilogue> epilogue;
  std::optional<ProducerRing> ring;
  Consumer consumer;
};

} // namespace

void emitWgmma(const Kernel &kernel, const WgmmaPlan &plan, Emission &emission) {
  WgmmaEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu::nvidia
