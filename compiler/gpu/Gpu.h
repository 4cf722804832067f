// The GPU path that both vendors share: planners, emitters and the target that joins them.
#pragma once

#include "compiler/codegen/Backend.h"
#include "compiler/codegen/Evaluator.h"
#include "compiler/gpu/Chip.h"
#include "compiler/gpu/simt/Simt.h"
#include "compiler/kernel/cores/Contraction.h"

namespace tw::gpu {

class Emission;
struct Version;

/// Another plan for a kernel, which is better for the run-time sizes that make `mismatch` zero.
struct Alternative {
  std::string suffix;
  kernel::Plan plan;
  kernel::Index mismatch;
};

/// The plan that `plan` holds under `prefix`, which is for the same key and split; or an empty one.
kernel::Plan innerPlan(const kernel::Plan &plan, llvm::StringRef prefix);

/// In the plan of a persistent kernel's code: the workgroups in each of its clusters.
inline constexpr llvm::StringLiteral persistentEntry = "launch.persistent_cluster";

/// What an emitted kernel's plan has made of one of GpuTarget::choices, be it only by leaving it
/// out. Nothing if the choice does not concern that kernel.
std::optional<int64_t> valueTaken(const kernel::Plan &plan, llvm::StringRef choice);

class GpuTarget : public codegen::Backend {
public:
  GpuTarget(llvm::ArrayRef<Chip> chips, const kernel::Settings &settings,
            const kernel::Fields &forced);

  std::vector<kernel::Kernel> plan(kernel::Kernel kernel, kernel::Pool &pool) const override;
  std::vector<kernel::Code> emit(const kernel::Kernel &kernel, kernel::Pool &pool,
                                 kernel::Signature signature, llvm::StringRef name,
                                 mlir::OpBuilder &builder) const override;
  std::vector<kernel::Choice> choices() const override;
  void lowerOps(mlir::Operation *container) const override;
  std::vector<std::string> link(llvm::ArrayRef<codegen::Object> objects) const override;
  codegen::Requirements requirements() const override { return {chip.name.str()}; }

  std::vector<kernel::Kernel> planEach(llvm::ArrayRef<kernel::Kernel> kernels,
                                       kernel::Pool &pool) const;
  /// The user's value for one of the planners' choices.
  std::optional<int64_t> forced(llvm::StringRef choice) const;
  /// What to multiply the cost of a plan with these choices by, so that a forced choice wins
  /// wherever it fits.
  double handicap(llvm::ArrayRef<std::pair<llvm::StringRef, int64_t>> made) const;

  const Chip &chip;
  const int optLevel;

protected:
  /// Kernels for a matrix product, or none for any other kernel.
  virtual std::vector<kernel::Kernel> planTiled(const kernel::Kernel &kernel,
                                                kernel::Pool &pool) const;
  virtual std::vector<Alternative> alternatives(const kernel::Kernel &kernel) const { return {}; }
  virtual void emitBody(const kernel::Kernel &kernel, Emission &emission) const;
  /// Marks the function as a kernel, and returns the global that is its shared memory, if any.
  virtual mlir::LLVM::GlobalOp prepare(mlir::LLVM::LLVMFuncOp function, codegen::KernelInfo &info,
                                       mlir::ImplicitLocOpBuilder &b) const = 0;
  /// Emits the chip's form of a `simt` op, and returns its result, if it has one.
  virtual mlir::Value lower(mlir::Operation *op, mlir::ImplicitLocOpBuilder &b) const = 0;
  [[noreturn]] void refuse(mlir::Operation *op) const;

private:
  /// `isLast`: whether it must take the sizes that no other version does.
  kernel::Code emitVersion(const kernel::Kernel &kernel, kernel::Pool &pool,
                           kernel::Signature signature, llvm::StringRef name,
                           const Version &version, bool isLast, mlir::OpBuilder &builder) const;

  kernel::Fields forcedChoices;
};

/// Whether a matrix op's operand is one chunk long.
bool isChunk(mlir::Value vector);

/// The dialects that the shared path uses.
void registerGpuDialects(mlir::DialectRegistry &registry);

/// What an emitter needs to write one kernel, and what it reports back.
class Emission {
public:
  /// Unless it `takesAnyGrid`, the code is only for sizes whose grid fits the chip's x axis.
  /// `gridWidth` makes that axis shorter than it is.
  Emission(codegen::Evaluator &e, const Chip &chip, bool takesAnyGrid,
           std::optional<int64_t> gridWidth)
      : e(e), b(e.b), chip(chip), takesAnyGrid(takesAnyGrid), gridWidth(gridWidth) {}

  /// Sets the launch's size, and makes `thread` and `workgroup`.
  void launch(const kernel::Index &workgroups, int64_t threads);
  /// The same for a kernel that does the work of all these clusters with however few it is given.
  void launchPersistent(const kernel::Index &clusters, int64_t clusterSize, int64_t threads);
  /// Ends the kernel's body.
  void finish();
  /// Reserves shared memory.
  kernel::BufferId shared(int64_t bytes);
  void barrier() { simt::BarrierOp::create(b); }
  /// The thread's wave, in a scalar register where there are any.
  kernel::Index wave();
  /// The scalar of the lane whose number differs in the bits of `mask`.
  mlir::Value shuffle(mlir::Value value, int64_t mask);

  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  const Chip &chip;
  kernel::Index thread, workgroup;
  kernel::Shape grid{0}, extraArguments;
  /// Zero for the sizes whose grid can be launched.
  kernel::Index gridExcess;
  codegen::KernelInfo info{.workgroupSize = 64};

private:
  void makeThread(int64_t threads);
  mlir::Value workgroupId(bool y);

  bool takesAnyGrid;
  std::optional<int64_t> gridWidth;
  /// In a grid with workgroups to spare: whether this one has work. All ops after it depend on it.
  mlir::Value hasWork;
};

/// Each thread computes some points on its own: the plain and vector paths, which take any kernel.
void planElementwise(kernel::Kernel &kernel, const GpuTarget &target);
void emitElementwise(const kernel::Kernel &kernel, Emission &emission);
/// Elements in a thread's widest access along `loop`.
int64_t threadWidth(llvm::ArrayRef<kernel::Expr> roots, const kernel::Loop &loop);

/// Threads share each row's reductions.
void planRows(kernel::Kernel &kernel, kernel::Pool &pool, const GpuTarget &target);
/// The workgroups that would share a row, and keep it in their registers.
int64_t rowCluster(const kernel::Kernel &kernel, const GpuTarget &target);
void emitRows(const kernel::Kernel &kernel, Emission &emission);

/// Matrix products through shared memory. Returns nothing for any other kernel, and just one kernel
/// unless it `mayAddKernels`.
std::vector<kernel::Kernel> planMatmul(kernel::Kernel kernel, kernel::Pool &pool,
                                       const GpuTarget &target, bool mayAddKernels);
void emitMatmul(const kernel::Kernel &kernel, Emission &emission);

} // namespace tw::gpu
