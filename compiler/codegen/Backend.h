// The half of a target that turns emitted kernels into machine code, and the passes that lead
// there.
#pragma once

#include "compiler/codegen/math/Math.h"
#include "compiler/ir/Pass.h"
#include "compiler/kernel/plan/Target.h"

namespace tw::codegen {

using Resources = std::vector<std::pair<std::string, int64_t>>;

/// One kernel, compiled.
struct Object {
  std::string bytes;
  /// The code as text, if asked for.
  std::string assembly;
  Resources resources;
};

struct CompileOptions {
  int optLevel = 3;
  bool keepAssembly = false;
};

/// What a module needs of the machine that runs it.
struct Requirements {
  std::string name, triple, cpu;
  std::vector<std::string> features;
};

class Backend : public kernel::Target {
public:
  virtual MathSupport mathSupport() const = 0;
  /// Replaces the target-neutral GPU ops by the chip's own.
  virtual void lowerOps(mlir::Operation *container) const {}
  /// `container` holds only the LLVM dialect and the chip's. May run on several threads at once.
  virtual Object compile(mlir::Operation *container, const CompileOptions &options) const = 0;
  /// One binary for all the objects, or one for each.
  virtual std::vector<std::string> link(llvm::ArrayRef<Object> objects) const = 0;
  virtual Requirements requirements() const = 0;
  /// The file name endings of assembly and of binaries.
  virtual std::pair<llvm::StringRef, llvm::StringRef> suffixes() const = 0;
};

std::unique_ptr<Backend> backendOf(mlir::ModuleOp module);

/// As format/Module.fbs describes it.
struct TensorMap {
  uint32_t argument, elementBytes, swizzleBytes;
  std::vector<uint32_t> box, steps;

  static void fields(auto &self, auto &&field) {
    field("argument", self.argument);
    field("element_bytes", self.elementBytes);
    field("swizzle_bytes", self.swizzleBytes);
    field("box", self.box);
    field("steps", self.steps);
  }
};

/// How a kernel is launched and why it is as it is. It travels on the kernel's container.
struct KernelInfo {
  kernel::Plan plan;
  int64_t workgroupSize = 0, sharedBytes = 0, scratchBytes = 0;
  /// The workgroups that must fit a compute unit at once, if the plan counts on any number.
  int64_t residentWorkgroups = 0;
  int64_t clusterSize = 1;
  /// Whether it does all its work with however few clusters it is given.
  bool isPersistent = false;
  /// Whether it is the version for aligned rows and tensors below 2 GiB.
  bool needsUsualSizes = false;
  /// The workgroups along the grid's x axis, if the user has limited them.
  std::optional<int64_t> gridWidth;
  std::vector<TensorMap> tensorMaps;

  /// The plan's choices, and what else users see beside them.
  kernel::Fields choices() const;

  /// All but the plan, which is an attribute of its own.
  static void fields(auto &self, auto &&field) {
    field("workgroup_size", self.workgroupSize);
    field("shared_bytes", self.sharedBytes);
    field("scratch_bytes", self.scratchBytes);
    field("resident", self.residentWorkgroups, 0);
    field("cluster", self.clusterSize, 1);
    field("persistent", self.isPersistent, false);
    field("usual_sizes", self.needsUsualSizes, false);
    field("grid_x", self.gridWidth);
    field("tensor_maps", self.tensorMaps);
  }

  void attachTo(mlir::Operation *container) const;
  static bool isAttachedTo(mlir::Operation *container);
  static KernelInfo of(mlir::Operation *container);
};
llvm::SmallVector<mlir::Operation *> containersOf(mlir::ModuleOp module);

extern const PassInfo lowerTargetOps;
extern const PassInfo expandMathOps;
extern const PassInfo convertToLlvm;
extern const PassInfo flattenControlFlow;

} // namespace tw::codegen
