// What an emitter needs to write one GPU kernel, and what it reports back.
#pragma once

#include "compiler/codegen/Backend.h"
#include "compiler/codegen/Evaluator.h"
#include "compiler/gpu/Chip.h"
#include "compiler/gpu/simt/Simt.h"
#include "compiler/kernel/cores/Contraction.h"

namespace tw::gpu {

/// No planner makes a workgroup smaller just to have more of them.
inline constexpr int64_t smallWorkgroup = 64;

/// How a kernel's workgroups share the chip.
struct Occupancy {
  /// How many must fit a compute unit at once, or 0 to leave that to the register allocator.
  int64_t resident = 0;
  int64_t cluster = 1;
};

class Emission {
public:
  /// Unless it `takesAnyGrid`, the code is only for sizes whose grid fits the chip's x axis.
  /// `gridWidth` makes that axis shorter than it is.
  Emission(codegen::Evaluator &e, const Chip &chip, bool takesAnyGrid,
           std::optional<int64_t> gridWidth)
      : e(e), b(e.b), chip(chip), takesAnyGrid(takesAnyGrid), gridWidth(gridWidth) {}

  /// Sets the launch's size, and makes `thread` and `workgroup`.
  void launch(const kernel::Index &workgroups, int64_t threads, Occupancy occupancy = {});
  /// The same for a kernel that does the work of all these clusters with however few it is given.
  void launchPersistent(const kernel::Index &clusters, int64_t threads, Occupancy occupancy);
  /// Ends the kernel's body.
  void finish();
  /// Reserves shared memory.
  kernel::BufferId shared(int64_t bytes);
  void barrier() { simt::BarrierOp::create(b); }
  /// The thread's wave, in a scalar register where there are any.
  kernel::Index wave();
  /// A new variable for the thread's place in its wave.
  kernel::Index lane() { return e.variable(chip.waveSize, thread.mod(chip.waveSize)); }
  /// The scalar of the lane whose number differs in the bits of `mask`.
  mlir::Value shuffle(mlir::Value value, int64_t mask);
  bool hasNarrowIndices() const { return e.indexType.isInteger(32); }

  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  const Chip &chip;
  kernel::Index thread, workgroup;
  kernel::Shape grid{0}, extraArguments;
  /// Zero for the sizes whose grid can be launched.
  kernel::Index gridExcess;
  codegen::KernelInfo info{.workgroupSize = smallWorkgroup};

private:
  void startWorkgroup(int64_t threads, Occupancy occupancy);
  mlir::Value workgroupId(bool y);

  bool takesAnyGrid;
  std::optional<int64_t> gridWidth;
  /// In a grid with workgroups to spare: whether this one has work. All ops after it depend on it.
  mlir::Value hasWork;
};

} // namespace tw::gpu
