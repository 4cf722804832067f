// A persistent, warp-specialised product. One thread of the first warpgroup keeps the copy engine
// filling a ring of stages; two consumer warpgroups multiply them, each half of a tile's rows. A
// stage's `full` barrier counts arriving bytes, and its `empty` barrier the warps that are done
// with it. The ring runs on from one tile into the next, so copies overlap the writing of results.
// The runtime launches as many workgroups as the device holds, and they take the tiles in turn. No
// two share a tile's sum, so their number does not change the results.
//
// An operand that is no box is copied by the whole first warpgroup, a chunk for each thread.
//
// In a cluster, two workgroups take tiles that share their right operand. Each fetches half of it
// into both, so a stage is empty only once the consumers of both have left it.
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/gpu/nvidia/hopper/HopperMatmul.h"
#include "compiler/gpu/nvidia/hopper/HopperWriter.h"
#include "compiler/gpu/pipeline/LongSums.h"
#include "support/Error.h"

#include <list>

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu::nvidia {
namespace {

/// The registers of a producer's thread and a consumer's. All three warpgroups have 3 * 168.
constexpr std::pair<int, int> registersWithBoxes{40, 232}, registersWithCopies{104, 200};
/// The bytes of the sum that one instruction takes of each row.
constexpr int64_t instructionBytes = 32;
constexpr int64_t barrierBytes = 8;

class WgmmaEmitter : HopperWriter {
public:
  WgmmaEmitter(const Kernel &kernel, Emission &emission)
      : HopperWriter(emission), kernel(kernel), plan(kernel.plan), gemm(gemmOf(kernel)) {}

  bool emit() {
    Expr lhs = narrowedTo(pool, gemm.lhs, bits), rhs = narrowedTo(pool, gemm.rhs, bits);
    auto leftFeed = feedOf(pool, lhs, gemm, gemm.m, tileM, 1);
    auto rightFeed = feedOf(pool, rhs, gemm, gemm.n, tileN, cluster);
    // Coordinates have 32 bits, which only sizes known to be small are sure to fit.
    if (!leftFeed || !rightFeed ||
        (e.indexType.isInteger(64) && !(tripCount(kernel.loops) + gemm.k.extent).isConstant()))
      return false;
    tiles = {gemm.batch.extent, gemm.m.extent.ceilDiv(tileM * cluster),
             gemm.n.extent.ceilDiv(tileN)};
    emission.launchPersistent(product(tiles), cluster, (1 + consumerGroups) * warpgroupThreads);
    left = {lhs,   *leftFeed, mapOf(*leftFeed), emission.shared(stages * tileM * stepBytes), gemm.m,
            tileM, 1};
    right = {
        rhs,   *rightFeed, mapOf(*rightFeed), emission.shared(stages * tileN * stepBytes), gemm.n,
        tileN, cluster};
    planResults();
    barriers = reserve(2 * stages * barrierBytes);

    Index warp = emission.wave();
    e.branch(isBelow(emission.thread, 1), [&] { initialize(); });
    if (cluster > 1)
      simt::ClusterBarrierOp::create(b);
    else
      emission.barrier();
    awaitPreviousKernel(b);
    auto [producerRegisters, consumerRegisters] =
        threadsCopy() ? registersWithCopies : registersWithBoxes;
    e.branch(
        isBelow(warp, 4),
        [&] {
          run("setmaxnreg.dec.sync.aligned.u32 " + Twine(producerRegisters) + ";");
          e.branch(isBelow(emission.thread, threadsCopy() ? warpgroupThreads : 1),
                   [&] { produce(); });
        },
        [&] {
          run("setmaxnreg.inc.sync.aligned.u32 " + Twine(consumerRegisters) + ";");
          consumer = e.variable(consumerWarps, warp - 4);
          consume();
        });
    // A workgroup's barriers must outlive its partner's last arrival.
    if (cluster > 1)
      simt::ClusterBarrierOp::create(b, /*relaxed=*/true);
    return true;
  }

private:
  struct Operand {
    Expr value;
    Feed feed;
    Value map;
    BufferId stages;
    Loop side;
    int64_t size, sharers;
  };

  Value isBelow(const Index &index, int64_t bound) { return e.value(pool.within(index, bound)); }
  Value mapOf(const Feed &feed) { return feed.box ? addTensorMap(emission, *feed.box) : Value(); }
  Value inStages(const Operand &operand, const Index &bytes) {
    return plus(sharedAddress(b, e.address(operand.stages, b.getI8Type(), 0)), bytes);
  }
  bool threadsCopy() const { return !left.map || !right.map; }
  Value full(const Index &stage) { return plus(barriers, stage * barrierBytes); }
  Value empty(const Index &stage) { return plus(barriers, (stage + stages) * barrierBytes); }
  Index rank() const { return emission.workgroup.mod(cluster); }

  /// Results leave through shared memory and the copy engine, if it can place them.
  void planResults() {
    Expr store = kernel.stores[0];
    int64_t bytes = storageBits(store->type) / 8;
    boxColumns = std::gcd(tileN, stepBytes / bytes);
    if (kernel.stores.size() > 1 || boxColumns < matrixSide)
      return;
    resultBox =
        boxOf(pool, store, {gemm.m, warpRows, tileM * cluster}, {gemm.n, boxColumns, tileN});
    if (!resultBox)
      return;
    resultMap = addTensorMap(emission, *resultBox);
    int64_t boxBytes = warpRows * boxColumns * bytes, boxes = tileM / 128 * tileN / boxColumns;
    int64_t room =
        emission.chip.sharedBytes - emission.info.sharedBytes - 2 * stages * barrierBytes;
    for (resultSlots = boxes;
         boxes % resultSlots != 0 || resultSlots * boxBytes * consumerWarps > room;)
      --resultSlots;
    results = emission.shared(resultSlots * boxBytes * consumerWarps);
  }

  void initialize() {
    for (Value map : {left.map, right.map, resultMap})
      if (map)
        run("prefetch.tensormap [$0];", map);
    int64_t fillers = (left.map || right.map) + threadsCopy() * warpgroupThreads;
    for (int64_t stage = 0; stage < stages; ++stage) {
      run("mbarrier.init.shared::cta.b64 [$0], " + Twine(fillers) + ";", full(stage));
      run("mbarrier.init.shared::cta.b64 [$0], " + Twine(consumerWarps * cluster) + ";",
          empty(stage));
    }
    run("fence.mbarrier_init.release.cluster;");
    run("fence.proxy.async;");
  }

  /// The ring's position is a stage and the parity of its barriers' phase.
  Values advance(ValueRange ring) {
    Value next = arith::AddIOp::create(b, ring[0], e.constant(1));
    Value wraps = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, next, e.constant(stages));
    return {arith::SelectOp::create(b, wraps, e.constant(0), next),
            arith::XOrIOp::create(b, ring[1], arith::ExtUIOp::create(b, b.getI32Type(), wraps))};
  }

  /// Runs `body` on each of this workgroup's tiles, given as its first row and column.
  void forEachTile(int64_t phase, function_ref<Values(const TilePosition &, ValueRange)> body) {
    Index count = product(tiles);
    Value launched = ptx(b, "mov.u32 $0, %nctaid.x;", b.getI32Type(), {}, Effects::None)[0];
    Value clusters =
        arith::DivUIOp::create(b, e.resize(launched, e.indexType), e.constant(cluster));
    e.loop(count, e.index(emission.workgroup.floorDiv(cluster)), e.index(count),
           {e.constant(0), word(phase)}, [&](const Index &number, ValueRange ring) {
             // The evaluator takes only constant steps.
             cast<scf::ForOp>(b.getBlock()->getParentOp()).setStep(clusters);
             TilePosition tile = placeTile(emission, number, tiles);
             return body({tile.batch, (tile.m * cluster + rank()) * tileM, tile.n * tileN}, ring);
           });
  }

  Values coordinatesOf(const Box &box, const Rewriter &position) {
    return llvm::map_to_vector(box.indices,
                               [&](const Index &index) { return word(position(index)); });
  }

  void fetch(const Operand &operand, const Index &batch, const Index &first, const Index &step,
             const Index &stage) {
    if (!operand.map)
      return;
    const Box &box = *operand.feed.box;
    bool alongSum = operand.feed.rowsAlongSum, multicast = operand.sharers > 1;
    int64_t rows = alongSum ? operand.size : depth, rowBytes = box.map.swizzleBytes;
    int64_t columns = rowBytes / box.map.elementBytes;
    Index row = multicast ? rank() * (rows / operand.sharers) : 0;
    for (int64_t i = 0; i < operand.size * stepBytes / (rows * rowBytes); ++i) {
      Rewriter position(pool);
      position.set(gemm.batch, batch).set(gemm.k, step * depth + (alongSum ? 0 : row));
      position.set(operand.side, first + (alongSum ? row : i * columns));
      Values operands{
          inStages(operand, stage * operand.size * stepBytes + (row + i * rows) * rowBytes),
          operand.map, full(stage),
          arith::ConstantIntOp::create(b, (1 << operand.sharers) - 1, 16)};
      llvm::append_range(operands, coordinatesOf(box, position));
      run("cp.async.bulk.tensor." + Twine(box.indices.size()) +
              "d.shared::cluster.global.mbarrier::complete_tx::bytes" +
              (multicast ? ".multicast::cluster" : "") + " [$0], [$1, {" +
              operandList(4, box.indices.size()) + "}], [$2]" + (multicast ? ", $3;" : ";"),
          operands);
    }
  }

  void produce() {
    // A new barrier counts as having finished the phase before its first, so all stages start
    // empty.
    Index thread = e.variable(warpgroupThreads, e.index(emission.thread), true);
    int64_t boxBytes = ((left.map ? tileM : 0) + (right.map ? tileN : 0)) * stepBytes;
    forEachTile(1, [&](const TilePosition &tile, ValueRange start) {
      std::list<Stager> stagers;
      for (const auto &[operand, first] : {std::pair(&left, tile.m), std::pair(&right, tile.n)})
        if (!operand->map)
          stagers.emplace_back(
              emission, gemm, operand->value, operand->side, tile.batch, first,
              Stager::Layout{operand->size, depth, stages, operand->feed.rowsAlongSum, true}, true,
              Stager::Crew{thread, warpgroupThreads, operand->stages});
      if (!llvm::all_of(stagers, std::mem_fn(&Stager::copies)))
        throw InternalError("an operand of whole chunks cannot be copied");
      return e.loop(steps, start, [&](const Index &step, ValueRange ring) {
        Index stage = e.variable(stages, ring[0]);
        awaitPhase(b, empty(stage), ring[1]);
        e.branch(isBelow(threadsCopy() ? thread : 0, boxBytes != 0), [&] {
          run("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " + Twine(boxBytes) + ";",
              full(stage));
          fetch(left, tile.batch, tile.m, step, stage);
          fetch(right, tile.batch, tile.n, step, stage);
        });
        for (Stager &stager : stagers)
          stager.fetch(step, stage);
        if (threadsCopy())
          run("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", full(stage));
        return advance(ring);
      });
    });
    if (threadsCopy())
      run("cp.async.wait_all;");
  }

  /// The PTX ISA's matrix descriptor for part `part` of a stage, from `first` along the side.
  Value descriptor(const Operand &operand, const Index &stage, const Index &first, int64_t part) {
    int64_t rowBytes = operand.feed.rowBytes();
    bool alongSum = operand.feed.rowsAlongSum;
    // Between groups of eight rows, and between the boxes of a tile that has several.
    uint64_t groupBytes = 8 * rowBytes, boxBytes = alongSum ? chunkBytes : depth * rowBytes;
    uint64_t swizzle = rowBytes == 128 ? 1 : rowBytes == 64 ? 2 : 3;
    int64_t partBytes = alongSum ? instructionBytes : instructionBytes * 8 / bits * rowBytes;
    Value address = inStages(operand, (stage * operand.size + first) * stepBytes);
    Value field =
        arith::ShRUIOp::create(b, arith::AndIOp::create(b, address, word(0x3ffff)), word(4));
    field = plus(field, int64_t(part * partBytes >> 4 | boxBytes >> 4 << 16));
    return arith::OrIOp::create(
        b, arith::ExtUIOp::create(b, b.getI64Type(), field),
        arith::ConstantIntOp::create(b, int64_t(groupBytes >> 4 << 32 | swizzle << 62), 64));
  }

  Values multiplyStage(const Index &stage, Values sums) {
    size_t count = tileN / 2;
    std::string options = bits == 8
                              ? ""
                              : llvm::formatv(", 1, 1, {0}, {1}", int(!left.feed.rowsAlongSum),
                                              int(!right.feed.rowsAlongSum))
                                    .str();
    std::string text = plan.word("instruction") + " {" + operandList(0, count) + "}, " +
                       operandList(2 * count, 2) + ", 1" + options + ";";
    run("wgmma.fence.sync.aligned;");
    for (int64_t part = 0; part < stepBytes / instructionBytes; ++part)
      for (size_t block = 0; block < sums.size() / count; ++block) {
        Values operands(ArrayRef(sums).slice(block * count, count));
        operands.push_back(
            descriptor(left, stage, firstRowOfGroup() + int64_t(block) * instructionRows, part));
        operands.push_back(descriptor(right, stage, 0, part));
        llvm::copy(ptx(b, text, SmallVector<Type>(count, gemm.accumulator->type), operands,
                       Effects::Memory, count),
                   sums.begin() + block * count);
      }
    run("wgmma.commit_group.sync.aligned;");
    return sums;
  }

  Index firstRowOfGroup() const { return consumer.floorDiv(4) * (tileM / consumerGroups); }

  /// Tells the producers that this warp has left the stage before `stage`.
  void releasePrevious(Value stage, Value hasPrevious) {
    Value first = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, stage, e.constant(0));
    Value previous = arith::SubIOp::create(
        b, arith::SelectOp::create(b, first, e.constant(stages), stage), e.constant(1));
    Values operands{arith::AndIOp::create(b, hasPrevious, isBelow(lane, cluster)),
                    empty(e.variable(stages, previous)), word(lane)};
    run(cluster == 1 ? "@$0 mbarrier.arrive.shared::cta.b64 _, [$1];"
                     : "{ .reg .b32 there; @$0 mapa.shared::cluster.u32 there, $1, $2; "
                       "@$0 mbarrier.arrive.shared::cluster.b64 _, [there]; }",
        operands);
  }

  /// Runs steps [first, last) to their end. `start` is the sums, and then the ring's position.
  Values multiplySteps(Value first, Value last, ValueRange start) {
    size_t count = start.size() - 2;
    auto isAfterFirst = [&](Value step) {
      return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sgt, step, first);
    };
    Values state = e.loop(steps, first, last, start, [&](const Index &step, ValueRange carried) {
      ValueRange ring = carried.drop_front(count);
      Index stage = e.variable(stages, ring[0]);
      awaitPhase(b, full(stage), ring[1]);
      // The instructions read through another proxy than the one that threads write through.
      if (threadsCopy())
        run("fence.proxy.async.shared::cta;");
      Values next = multiplyStage(stage, carried.take_front(count));
      // This step's instructions stay in flight, and only the one before has to be over.
      run("wgmma.wait_group.sync.aligned 1;");
      releasePrevious(ring[0], isAfterFirst(e.index(step)));
      llvm::append_range(next, advance(ring));
      return next;
    });
    llvm::copy(ptx(b, "wgmma.wait_group.sync.aligned 0;",
                   SmallVector<Type>(count, gemm.accumulator->type),
                   ArrayRef(state).take_front(count), Effects::Memory, count),
               state.begin());
    releasePrevious(state[count], isAfterFirst(last));
    return state;
  }

  void consume() {
    lane = e.variable(emission.chip.waveSize, emission.thread.mod(emission.chip.waveSize));
    size_t count = tileM * tileN / (consumerGroups * warpgroupThreads);
    forEachTile(0, [&](const TilePosition &tile, ValueRange start) {
      Values state(count, e.value(pool.zero(gemm.accumulator->type)));
      llvm::append_range(state, start);
      BlockedLoop loop{steps, e.index(steps), stepsInBlock(plan, depth), count};
      state = loop.runBlocks(e, state, [&](Value first, Value last, ValueRange carried) {
        return multiplySteps(first, last, carried);
      });
      writeResults(tile, ArrayRef(state).take_front(count));
      return Values(ArrayRef(state).drop_front(count));
    });
    if (resultBox)
      run("cp.async.bulk.wait_group 0;");
  }

  void writeResults(const TilePosition &tile, ArrayRef<Value> sums) {
    constexpr int64_t items = 8;
    const MatrixInstruction &layout = emission.chip.instructions[0];
    auto [row, column] = layout.result(lane, Evaluator::lanes(items));
    int64_t fragments = tileN / matrixSide;
    auto firstRow = [&](int64_t i) {
      return tile.m + firstRowOfGroup() + i / fragments * instructionRows +
             consumer.mod(4) * warpRows;
    };
    Values values;
    for (int64_t i = 0; i < sums.size() / items; ++i) {
      Rewriter at(pool);
      at.set(gemm.batch, tile.batch).setGuarded(gemm.m, firstRow(i) + row);
      at.setGuarded(gemm.n, tile.n + i % fragments * matrixSide + column);
      Exprs stores =
          at.replace(gemm.accumulator,
                     e.placeholder(e.concatenate(sums.slice(i * items, items))))(kernel.stores);
      resultBox ? values.push_back(e.value(stores[0]->stored(), items)) : e.store(stores);
    }
    for (int64_t first = 0, box = 0; first < values.size();
         first += boxColumns / matrixSide, ++box) {
      Rewriter position(pool);
      position.set(gemm.batch, tile.batch).set(gemm.m, firstRow(first));
      position.set(gemm.n, tile.n + first % fragments * matrixSide);
      sendBox(ArrayRef(values).slice(first, boxColumns / matrixSide), box % resultSlots, position);
    }
  }

  /// Each warp has slots of its own, so it needs no barrier with the others.
  void sendBox(ArrayRef<Value> fragments, int64_t slot, const Rewriter &position) {
    Type byte = b.getI8Type();
    int64_t rowBytes = resultBox->map.swizzleBytes, bytes = resultBox->map.elementBytes;
    Index start = (consumer * resultSlots + slot) * warpRows * rowBytes;
    run("cp.async.bulk.wait_group.read " + Twine(resultSlots - 1) + "; bar.warp.sync -1;");
    const MatrixInstruction &layout = emission.chip.instructions[0];
    for (auto [i, fragment] : llvm::enumerate(fragments))
      for (int64_t item = 0; item < widthOf(fragment); item += 2) {
        auto [row, column] = layout.result(lane, item);
        Index offset = (column + int64_t(i) * matrixSide) * bytes;
        Index key = row.floorDiv(stepBytes / rowBytes).mod(rowBytes / chunkBytes) * chunkBytes;
        Value swizzled =
            e.value(pool.combine(Combiner::Xor, pool.resize(pool.indexOf(offset), b.getI32Type()),
                                 pool.resize(pool.indexOf(key), b.getI32Type())));
        Value rowStart = e.address(results, byte, start + row * rowBytes);
        LLVM::StoreOp::create(b, e.slice(fragment, item, 2),
                              LLVM::GEPOp::create(b, rowStart.getType(), byte, rowStart, swizzled),
                              2 * bytes);
      }
    run("fence.proxy.async.shared::cta; bar.warp.sync -1;");
    Values operands{isBelow(lane, 1), resultMap, sharedAddress(b, e.address(results, byte, start))};
    llvm::append_range(operands, coordinatesOf(*resultBox, position));
    size_t rank = resultBox->indices.size();
    run("@$0 cp.async.bulk.tensor." + Twine(rank) + "d.global.shared::cta.bulk_group [$1, {" +
            operandList(3, rank) + "}], [$2]; cp.async.bulk.commit_group;",
        operands);
  }

  const Kernel &kernel;
  const Plan &plan;
  Gemm gemm;
  int64_t tileM = plan.number("tile_m"), tileN = plan.number("tile_n");
  int64_t cluster = plan.number("cluster"), stages = plan.number("stages");
  int64_t bits = plan.number("operand_bits"), depth = stepBytes * 8 / bits;
  Index steps = gemm.k.extent.ceilDiv(depth);
  /// The batch, and the tiles of a cluster along m and n.
  Shape tiles;
  Operand left, right;
  Value barriers, resultMap;
  std::optional<Box> resultBox;
  BufferId results = 0;
  int64_t boxColumns = 0, resultSlots = 0;
  /// This warp among the consumers, and this lane in it.
  Index consumer, lane;
};

} // namespace

bool emitWgmma(const Kernel &kernel, Emission &emission) {
  return WgmmaEmitter(kernel, emission).emit();
}

} // namespace tw::gpu::nvidia
