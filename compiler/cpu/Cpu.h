// The CPU target: what planners and emitters know of the processor, and their entry points.
#pragma once

#include "compiler/codegen/Evaluator.h"
#include "compiler/kernel/Analysis.h"

namespace tw::cpu {

/// Its settings are `cpu`, `features`, `triple`, `O` and `ukernels`.
extern const kernel::TargetFamily family;

struct Cpu {
  int64_t vectorBytes = 16;
  int64_t vectorRegisters = 16;
  bool hasFma = false;
  /// The instruction set of its microkernels, or empty.
  std::string isa;
  bool useMicrokernels = true;
  int optLevel = 3;
};

/// What an emitter needs to write one kernel, and what it reports back.
struct Emission {
  codegen::Evaluator &e;
  const Cpu &cpu;
  /// The range of tasks to run, and the thread's scratch memory.
  mlir::Value begin, end, scratch;
  kernel::Index tasks;
  int64_t scratchBytes = 0;
};

/// The plain and vector paths, which take any kernel.
std::vector<kernel::Kernel> planLoops(kernel::Kernel kernel, kernel::Pool &pool, const Cpu &cpu);
void emitLoops(const kernel::Kernel &kernel, Emission &emission);

/// The data-tiled path for matrix products. Returns nothing for a product that is better off as
/// loops.
std::vector<kernel::Kernel> planMmt4d(kernel::Kernel kernel, kernel::Pool &pool, const Cpu &cpu);
void emitMmt4d(const kernel::Kernel &kernel, Emission &emission);

} // namespace tw::cpu
