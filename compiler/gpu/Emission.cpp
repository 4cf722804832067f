#include "compiler/gpu/Emission.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

constexpr unsigned sharedSpace = 3;

} // namespace

void Emission::startWorkgroup(int64_t threads, Occupancy occupancy) {
  info.workgroupSize = threads;
  info.residentWorkgroups = occupancy.resident;
  info.clusterSize = occupancy.cluster;
  Value id = simt::ThreadIdOp::create(b, b.getI32Type());
  thread = e.variable(threads, e.resize(id, e.indexType), true);
}

Value Emission::workgroupId(bool y) {
  return e.resize(simt::WorkgroupIdOp::create(b, b.getI32Type(), y), e.indexType);
}

void Emission::launch(const Index &workgroups, int64_t threads, Occupancy occupancy) {
  startWorkgroup(threads, occupancy);
  int64_t widest = std::min(chip.gridWorkgroups, chip.gridThreads / threads);
  int64_t run = chip.largestCluster;
  if (gridWidth) {
    widest = std::clamp(*gridWidth / run * run, run, widest);
    info.gridWidth = widest;
  }
  bool fits = workgroups.isBelow(widest + 1);
  if (fits || (!takesAnyGrid && !gridWidth)) {
    grid = {workgroups};
    gridExcess = fits ? 0 : workgroups.floorDiv(widest + 1);
    workgroup = e.variable(workgroups, workgroupId(false));
    return;
  }

  // The grid gets rows. Workgroups are numbered down its columns, which takes no division and
  // leaves few to spare, in runs that keep a cluster's together. With 3 rows and runs of 2:
  //
  //   0 1  6  7
  //   2 3  8  9
  //   4 5 10 11
  Index rows =
      workgroups.floorDiv(gridWidth ? widest : int64_t(llvm::bit_floor(uint64_t(widest)))) + 1;
  grid = {workgroups.ceilDiv(rows * run) * run, rows};
  Index x = e.variable(widest, workgroupId(false)), y = e.variable(rows, workgroupId(true));
  Value number = e.index((x.floorDiv(run) * rows + y) * run + x.mod(run));
  workgroup = e.variable(workgroups, number);
  hasWork = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, number, e.index(workgroups));
}

void Emission::launchPersistent(const Index &clusters, int64_t threads, Occupancy occupancy) {
  startWorkgroup(threads, occupancy);
  grid = {clusters * occupancy.cluster};
  workgroup = e.variable(grid[0], workgroupId(false));
  info.isPersistent = true;
}

void Emission::finish() {
  if (!hasWork)
    return;
  auto &body = b.getBlock()->getOperations();
  auto branch = scf::IfOp::create(b, hasWork, /*withElseRegion=*/false);
  Block *taken = branch.thenBlock();
  taken->getOperations().splice(taken->begin(), body,
                                std::next(hasWork.getDefiningOp()->getIterator()),
                                branch->getIterator());
}

BufferId Emission::shared(int64_t bytes) {
  Value start = simt::SharedOp::create(b, LLVM::LLVMPointerType::get(b.getContext(), sharedSpace));
  start =
      LLVM::GEPOp::create(b, start.getType(), b.getI8Type(), start, e.constant(info.sharedBytes));
  info.sharedBytes += llvm::alignTo(bytes, 128);
  return e.scratch(start);
}

Index Emission::wave() {
  Value own = e.resize(e.index(thread.floorDiv(chip.waveSize)), b.getI32Type());
  return e.variable(info.workgroupSize / chip.waveSize,
                    e.resize(simt::UniformOp::create(b, own.getType(), own), e.indexType));
}

Value Emission::shuffle(Value value, int64_t mask) {
  Type type = value.getType(), word = b.getI32Type();
  unsigned bits = type.getIntOrFloatBitWidth();
  if (isa<FloatType>(type))
    return arith::BitcastOp::create(
        b, type, shuffle(arith::BitcastOp::create(b, b.getIntegerType(bits), value), mask));
  if (bits <= 32)
    return e.resize(simt::ShuffleXorOp::create(b, word, e.resize(value, word), mask), type);
  Value half = arith::ConstantIntOp::create(b, type, 32);
  auto moved = [&](Value part) {
    return arith::ExtUIOp::create(b, type, shuffle(e.resize(part, word), mask));
  };
  Value high = moved(arith::ShRUIOp::create(b, value, half));
  return arith::OrIOp::create(b, arith::ShLIOp::create(b, high, half), moved(value));
}

} // namespace tw::gpu
