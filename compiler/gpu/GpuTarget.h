// The GPU target that both vendors share. A kernel goes through it in three steps:
//
//   plan        picks a path, and fills in that path's plan; it may add kernels
//   emit        lists the versions that run-time sizes call for, settles the plan of each, and has
//               the path's emitter write it in `simt` ops
//   lowerOps    replaces those by the vendor's instructions
#pragma once

#include "compiler/gpu/Choices.h"
#include "compiler/gpu/Emission.h"

namespace tw::gpu {

struct Version;

/// Another plan for a kernel, which is better for the run-time sizes that make `mismatch` zero.
struct Alternative {
  std::string suffix;
  kernel::Plan plan;
  kernel::Index mismatch;
};

/// The plans that the host may pick in place of a kernel's own.
struct Alternatives {
  /// The first that suits the sizes is taken.
  std::vector<Alternative> tiles;
  /// For a sum that may turn out long (pipeline/LongSums.h), and an index that is zero unless it
  /// does.
  std::optional<kernel::Plan> forLongSums;
  kernel::Index sumExcess;
};

/// The f32 contractions whose operands a matrix instruction may round to tf32.
enum class Tf32 : uint8_t { Never, Convolutions, Always };

class GpuTarget : public codegen::Backend {
public:
  GpuTarget(llvm::ArrayRef<Chip> chips, const kernel::Settings &settings,
            const kernel::Fields &forced);

  std::vector<kernel::Kernel> plan(kernel::Kernel kernel, kernel::Pool &pool) const override;
  std::optional<kernel::Detour> planDetour(const kernel::Kernel &kernel,
                                           kernel::Pool &pool) const override;
  std::vector<kernel::Code> emit(const kernel::Kernel &kernel, kernel::Pool &pool,
                                 kernel::Signature signature, llvm::StringRef name,
                                 mlir::OpBuilder &builder) const override;
  std::vector<kernel::Choice> choices() const override;
  std::optional<int64_t> impliedValue(const kernel::Plan &plan,
                                      llvm::StringRef choice) const override;
  void lowerOps(mlir::Operation *container) const override;
  std::vector<std::string> link(llvm::ArrayRef<codegen::Object> objects) const override;
  codegen::Requirements requirements() const override { return {chip.name.str()}; }

  std::vector<kernel::Kernel> planEach(llvm::ArrayRef<kernel::Kernel> kernels,
                                       kernel::Pool &pool) const;
  /// The instructions that a planner may take for such operands: the chip's first, which may be
  /// null, and the one that is forced.
  llvm::SmallVector<const MmaAtom *, 2> mmaCandidates(mlir::Type element) const;

  const Chip &chip;
  const int optLevel;
  const Forced forced;
  const Tf32 tf32 = Tf32::Never;

protected:
  /// Kernels for a matmul or for attention, or none for any other kernel.
  virtual std::vector<kernel::Kernel> planTiled(const kernel::Kernel &kernel,
                                                kernel::Pool &pool) const;
  virtual Alternatives alternativesOf(const kernel::Kernel &kernel) const;
  /// The plan for one version (Versions.h) of a kernel, which `kernel` is. Its emitter follows it.
  virtual kernel::Plan planVersion(const kernel::Kernel &kernel, kernel::Pool &pool,
                                   bool narrowIndices) const;
  virtual void emitBody(const kernel::Kernel &kernel, Emission &emission) const;
  /// Marks the function as a kernel, and returns the global that is its shared memory, if any.
  virtual mlir::LLVM::GlobalOp prepare(mlir::LLVM::LLVMFuncOp function, codegen::KernelInfo &info,
                                       mlir::ImplicitLocOpBuilder &b) const = 0;
  /// Emits the chip's form of a `simt` op, and returns its result, if it has one.
  virtual mlir::Value lower(mlir::Operation *op, mlir::ImplicitLocOpBuilder &b) const = 0;
  [[noreturn]] void refuse(mlir::Operation *op) const;
  /// impliedValue for the plan of a matmul or of attention.
  static std::optional<int64_t> impliedByTiles(llvm::StringRef choice, bool usesWgmma);

private:
  /// `isLast`: whether it must take the sizes that no other version does.
  kernel::Code emitVersion(const kernel::Kernel &kernel, kernel::Pool &pool,
                           kernel::Signature signature, llvm::StringRef name,
                           const Version &version, bool isLast, mlir::OpBuilder &builder) const;
};

/// The dialects that the shared path uses.
void registerGpuDialects(mlir::DialectRegistry &registry);

} // namespace tw::gpu
