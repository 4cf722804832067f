// The CPU target: what planners and emitters know of the processor, and their entry points.
#pragma once

#include "compiler/codegen/Evaluator.h"
#include "compiler/cpu/Plans.h"
#include "compiler/kernel/cores/Contraction.h"

namespace tw::cpu {

extern const kernel::TargetFamily family;

struct Cpu {
  int64_t vectorBytes = 16;
  int64_t vectorRegisters = 16;
  bool hasFma = false;
  /// The register file of its microkernels, or empty.
  std::string isa;
  std::set<std::string> features;
  bool useMicrokernels = true;
  /// The microkernels are built from plain C++, for a machine that lacks those features.
  bool isPortable = false;
  int optLevel = 3;
  Forced forced;
};

inline constexpr int64_t cacheLineBytes = 64;
/// Multiply-adds that are worth handing to another thread.
inline constexpr int64_t taskMultiplyAdds = 1 << 19;

/// What an emitter needs to write one kernel, and what it reports back.
struct Emission {
  codegen::Evaluator &e;
  const Cpu &cpu;
  /// The range of tasks to run, and the thread's scratch memory.
  mlir::Value begin, end, scratch;
  kernel::Index tasks;
  int64_t scratchBytes = 0;
  /// The extent of a variable of which nothing is known but that it is not negative.
  kernel::Index unknown = e.pool.symbol({});

  /// A part of the scratch memory.
  kernel::BufferId allocate(mlir::Type element, int64_t count);
  /// Groups `units`, which do `work` in all, into tasks of at least `taskWork`. Returns the range
  /// of units to run.
  std::pair<kernel::Index, kernel::Index> share(const kernel::Index &units,
                                                const kernel::Index &work, int64_t taskWork);
};

/// Starts a function whose first parameter, before `others`, points to a kernel's arguments.
/// Returns its block and those arguments.
std::pair<mlir::Block *, codegen::Values> beginFunction(mlir::ImplicitLocOpBuilder &b,
                                                        const llvm::Twine &name,
                                                        llvm::ArrayRef<mlir::Type> others,
                                                        kernel::Signature signature);
/// Writes `<name>.work`, which counts the least that a launch must do.
void emitWorkCounter(const kernel::Kernel &kernel, kernel::Pool &pool, kernel::Signature signature,
                     llvm::StringRef name, mlir::ImplicitLocOpBuilder &b);

/// The plain and vector paths, which take any kernel.
std::vector<kernel::Kernel> planLoops(kernel::Kernel kernel, kernel::Pool &pool, const Cpu &cpu);
void emitLoops(const kernel::Kernel &kernel, const LoopPlan &plan, Emission &emission);

/// The data-tiled path for matmuls. Returns nothing for one that is better off as loops.
std::vector<kernel::Kernel> planMmt4d(kernel::Kernel kernel, kernel::Pool &pool, const Cpu &cpu);
void emitMmt4d(const kernel::Kernel &kernel, const Mmt4dPlan &plan, Emission &emission);

/// The path for a few rows times a matrix that is contiguous along K. Returns nothing for others.
std::vector<kernel::Kernel> planDots(kernel::Kernel kernel, kernel::Pool &pool, const Cpu &cpu);
void emitDots(const kernel::Kernel &kernel, const DotsPlan &plan, Emission &emission);

} // namespace tw::cpu
