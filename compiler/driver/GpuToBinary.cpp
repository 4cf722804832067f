// Each `gpu.module` is copied into a module of its own for each of its chips, and compiled there as
// a kernel file would be. So the user's module gets none of our attributes, and its host code is
// never looked at.
#include "compiler/driver/GpuToBinary.h"

#include "compiler/amdgcn/Direct.h"
#include "compiler/codegen/Backend.h"
#include "compiler/driver/KernelFiles.h"
#include "compiler/driver/LowerToRocdl.h"
#include "compiler/driver/SetTarget.h"
#include "compiler/gpu/amd/Amd.h"
#include "compiler/ir/Parallel.h"
#include "format/Targets.h"
#include "support/Error.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace tw::driver {
namespace {

using mlir::gpu::GPUModuleOp;

/// One module, for one chip.
struct Job {
  GPUModuleOp source;
  std::string chip;
  OwningOpRef<ModuleOp> copy;
  std::string codeObject;
};

class GpuToBinaryPass : public PassWrapper<GpuToBinaryPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GpuToBinaryPass)
  explicit GpuToBinaryPass(const std::string &defaultChip) { chip = defaultChip; }
  GpuToBinaryPass(const GpuToBinaryPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return gpuToBinaryPassName; }
  StringRef getDescription() const override {
    return "Compile each gpu.module to a gpu.binary for an AMD chip, and leave the host code";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registerKernelFileDialects(registry);
    registry.insert<kernel::KernelDialect, ROCDL::ROCDLDialect>();
    createLowerToRocdlPass("", false)->getDependentDialects(registry);
  }

  void runOnOperation() override {
    try {
      if (succeeded(compileModules()))
        return;
    } catch (const Refusal &refusal) {
      emitError(refusal.location) << refusal.what();
    } catch (const Error &error) {
      emitError(getOperation().getLoc()) << error.cause();
    } catch (const std::exception &bug) {
      emitError(getOperation().getLoc()) << bug.what();
    }
    signalPassFailure();
  }

private:
  void checkOptions() {
    Location location = getOperation().getLoc();
    if (backend != "direct" && backend != "llvm")
      throw Refusal(location, "the backend is 'direct' or 'llvm', not '" + backend + "'");
    if (level < 0 || level > 3)
      throw Refusal(location, "the optimisation level is 0 to 3, not " + Twine(level));
    if (maxRegisters != 0 && backend != "direct")
      throw Refusal(location, "max-registers needs the direct backend");
  }

  SmallVector<std::string> chipsOf(GPUModuleOp container) const {
    SmallVector<std::string> names;
    if (!chip.empty())
      names.push_back(chip);
    else if (ArrayAttr targets = container.getTargetsAttr())
      for (auto target : llvm::make_filter_range(targets, llvm::IsaPred<ROCDL::ROCDLTargetAttr>))
        names.push_back(cast<ROCDL::ROCDLTargetAttr>(target).getChip().str());
    if (names.empty())
      throw Refusal(container.getLoc(), "the module has no #rocdl.target; name a chip, as in --" +
                                            getArgument() + "=chip=gfx942");
    for (std::string &name : names) {
      const gpu::Chip *known = gpu::findChip(gpu::amd::chips(), format::plainChipName(name));
      if (!known)
        throw Refusal(container.getLoc(),
                      "the chip must be gfx90a, gfx942 or gfx950, not '" + name + "'");
      name = known->name;
    }
    return names;
  }

  /// Leaves `job.copy` ready for the backend.
  LogicalResult prepare(Job &job) {
    OpBuilder b(job.source);
    Operation *container = b.clone(*job.source);
    // A pass may run others only on what lies inside its own op.
    OpPassManager lowering(GPUModuleOp::getOperationName());
    lowering.addPass(createLowerToRocdlPass(job.chip, barePointers));
    bool isLowered = succeeded(runPipeline(lowering, container));
    job.copy = ModuleOp::create(job.source.getLoc());
    container->moveBefore(job.copy->getBody(), job.copy->getBody()->end());
    if (!isLowered)
      return failure();
    setTarget(*job.copy, {.target = job.chip,
                          .backend = backend,
                          .maxRegisters = maxRegisters,
                          .codegenOpt = level});
    prepareKernelFile(*job.copy);
    return backend == "direct" ? success() : codegen::flattenControlFlow.run(*job.copy);
  }

  /// The jobs are those of one module.
  void replaceByBinary(ArrayRef<Job> jobs) const {
    GPUModuleOp container = jobs.front().source;
    OpBuilder b(container);
    auto objects = llvm::map_to_vector(jobs, [&](const Job &job) -> Attribute {
      auto target = ROCDL::ROCDLTargetAttr::get(b.getContext(), level, "amdgcn-amd-amdhsa",
                                                job.chip, "", "500");
      return mlir::gpu::ObjectAttr::get(target, mlir::gpu::CompilationTarget::Binary,
                                        b.getStringAttr(job.codeObject));
    });
    mlir::gpu::BinaryOp::create(b, container.getLoc(), container.getName(),
                                container.getOffloadingHandlerAttr(), objects);
    container.erase();
  }

  LogicalResult compileModules() {
    checkOptions();
    SmallVector<GPUModuleOp> containers;
    getOperation().walk([&](GPUModuleOp container) { containers.push_back(container); });
    std::vector<Job> jobs;
    for (GPUModuleOp container : containers)
      for (const std::string &name : chipsOf(container))
        if (failed(prepare(jobs.emplace_back(container, name))))
          return failure();
    forEachInParallel(&getContext(), jobs.size(), [&](size_t i) {
      ModuleOp module = *jobs[i].copy;
      jobs[i].codeObject =
          codegen::backendOf(module)->compile(&module.getBody()->front(), {level}).bytes;
    });
    for (ArrayRef<Job> left = jobs; !left.empty();) {
      ArrayRef<Job> own =
          left.take_while([&](const Job &job) { return job.source == left.front().source; });
      left = left.drop_front(own.size());
      replaceByBinary(own);
    }
    return success();
  }

  Option<std::string> chip{*this, "chip",
                           llvm::cl::desc("gfx90a, gfx942 or gfx950; else each #rocdl.target")};
  Option<std::string> backend{*this, "backend", llvm::cl::desc("direct or llvm"),
                              llvm::cl::init("direct")};
  Option<int> level{*this, "O", llvm::cl::desc("As --codegen-opt"), llvm::cl::init(3)};
  Option<int> maxRegisters{*this, "max-registers", llvm::cl::desc("As --max-registers")};
  Option<bool> barePointers{*this, "use-bare-ptr-memref-call-conv",
                            llvm::cl::desc("A gpu.func takes each memref as one pointer")};
};

} // namespace

void registerGpuToBinaryPass(const std::string &defaultChip) {
  registerPass([defaultChip] { return std::make_unique<GpuToBinaryPass>(defaultChip); });
  registerPass([defaultChip] { return createLowerToRocdlPass(defaultChip, false); });
}

} // namespace tw::driver
