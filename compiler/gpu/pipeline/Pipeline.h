// Emits the loop that a Schedule describes.
#pragma once

#include "compiler/gpu/Emission.h"
#include "compiler/gpu/pipeline/Schedule.h"

namespace tw::gpu {

/// What the actions of a schedule mean for one kernel.
class PipelineBody {
public:
  virtual ~PipelineBody() = default;

  /// Whether `fetch` starts any copies to shared memory.
  virtual bool startsCopies() const = 0;
  /// Returns the registers that `deposit` must write.
  virtual codegen::Values fetch(const kernel::Index &step, const kernel::Index &stage) = 0;
  virtual void deposit(mlir::ValueRange fetched, const kernel::Index &stage) = 0;
  virtual codegen::Values read(const kernel::Index &stage) = 0;
  /// `fragments` are what `read` gave, or empty.
  virtual codegen::Values multiply(const kernel::Index &stage, mlir::ValueRange fragments,
                                   mlir::ValueRange accumulators) = 0;
  /// The body may append values of its own to those that the loop carries, and takes them off
  /// again.
  virtual codegen::Values pack(mlir::ValueRange values) = 0;
  virtual codegen::Values unpack(mlir::ValueRange carried) = 0;
};

/// Takes `accumulators` through all the steps. `blockSteps` is as in BlockedLoop (LongSums.h).
codegen::Values runPipeline(Emission &emission, const Schedule &schedule, PipelineBody &body,
                            const kernel::Index &steps, int64_t blockSteps,
                            mlir::ValueRange accumulators);

} // namespace tw::gpu
