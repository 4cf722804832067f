// The barriers of a ring of stages in shared memory.
//
// Each stage has a `full` mbarrier, which counts the bytes that TMA delivers. It finishes one phase
// for each trip round the ring, and a reader waits for the phase of its trip's parity. The two
// kinds of ring differ in how a stage gets filled again.
#pragma once

#include "compiler/gpu/nvidia/hopper/HopperWriter.h"

namespace tw::gpu::nvidia {

class Ring {
public:
  /// Makes the barriers that one thread has initialised visible to TMA and to the cluster.
  static void publish(HopperWriter &writer);

  mlir::Value full(const kernel::Index &stage) { return slot(stage); }
  /// Arrives at a `full` barrier, which then waits for that many bytes too.
  void expect(mlir::Value barrier, int64_t bytes);

  const int64_t stages;

protected:
  Ring(HopperWriter &writer, int64_t stages, int64_t slotBytes, int64_t bytes)
      : stages(stages), writer(writer), slotBytes(slotBytes), start(writer.reserve(bytes)) {}
  mlir::Value slot(const kernel::Index &number) { return writer.plus(start, number * slotBytes); }
  static std::string initialization(int64_t arrivals);
  void awaitPhase(mlir::Value barrier, mlir::Value parity);

  static constexpr int64_t barrierBytes = 8;
  HopperWriter &writer;

private:
  int64_t slotBytes;
  mlir::Value start;
};

/// Producer warps fill it. Each stage also has an `empty` mbarrier, which counts the consumer warps
/// that are done with it, in all the workgroups of a cluster.
///
/// Producers and consumers each carry a cursor through their loops: the stage, and the parity.
class ProducerRing : public Ring {
public:
  static constexpr size_t cursorSize = 2;
  static constexpr int64_t bytesFor(int64_t stages) { return 2 * stages * barrierBytes; }

  ProducerRing(HopperWriter &writer, int64_t stages, int64_t cluster)
      : Ring(writer, stages, barrierBytes, bytesFor(stages)), cluster(cluster) {}
  void initialize(int64_t producerArrivals, int64_t consumerWarps);

  /// A new barrier counts as having finished the phase before its first. So with the producers'
  /// cursor, all stages start empty.
  codegen::Values firstCursor(bool ofProducers);
  codegen::Values advance(mlir::ValueRange cursor);
  /// These return the cursor's stage.
  kernel::Index awaitEmpty(mlir::ValueRange cursor);
  kernel::Index awaitFull(mlir::ValueRange cursor);
  /// Arrives at the `full` barrier once this thread's `cp.async` copies have landed.
  void arriveAfterCopies(const kernel::Index &stage);
  /// If `hasPrevious`, tells the producers that this warp has left the stage before the cursor's.
  void releasePrevious(mlir::ValueRange cursor, mlir::Value hasPrevious, const kernel::Index &lane);

private:
  mlir::Value empty(const kernel::Index &stage) { return slot(stage + stages); }

  int64_t cluster;
};

/// No warp is set aside to fill it. The warps count themselves out of a stage, and the last one has
/// TMA fetch its next contents. Step s is in stage s mod `stages`.
class SelfServedRing : public Ring {
public:
  SelfServedRing(HopperWriter &writer, int64_t stages)
      : Ring(writer, stages, 2 * barrierBytes, 2 * stages * barrierBytes) {}
  void initialize();

  void awaitFull(const kernel::Index &step);
  /// Returns whether this lane is the one that must fill the stage again.
  mlir::Value leave(const kernel::Index &step, const kernel::Index &lane, int64_t warps);

private:
  /// A stage's count follows its barrier.
  static constexpr int64_t counterOffset = barrierBytes;
};

} // namespace tw::gpu::nvidia
