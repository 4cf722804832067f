#include "compiler/driver/LowerToRocdl.h"

#include "compiler/gpu/amd/Amd.h"
#include "format/Targets.h"
#include "support/Error.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace tw::driver {
namespace {

using mlir::gpu::GPUModuleOp;

OpPassManager conversions(StringRef chip, bool barePointers) {
  std::string passes = llvm::formatv(
      "expand-strided-metadata,lower-affine,convert-scf-to-cf,"
      "convert-gpu-to-rocdl{{chipset={0} use-bare-ptr-memref-call-conv={1}},"
      "convert-vector-to-llvm,convert-ub-to-llvm,reconcile-unrealized-casts,canonicalize,cse",
      chip, barePointers);
  OpPassManager manager(GPUModuleOp::getOperationName());
  if (failed(parsePassPipeline(passes, manager)))
    throw InternalError("MLIR's conversion passes are not registered");
  return manager;
}

bool isInLds(Value value) {
  auto type = dyn_cast<MemRefType>(value.getType());
  return type && mlir::gpu::GPUDialect::hasWorkgroupMemoryAddressSpace(type);
}

/// MLIR would call `malloc` for these. LDS is laid out when the kernel is compiled.
LogicalResult placeAllocationsInLds(GPUModuleOp container) {
  SmallVector<Operation *> allocations;
  container.walk([&](Operation *op) {
    if (isa<memref::AllocOp, memref::AllocaOp>(op) && isInLds(op->getResult(0)))
      allocations.push_back(op);
    else if (isa<memref::DeallocOp>(op) && isInLds(op->getOperand(0)))
      op->erase();
  });
  SymbolTable symbols(container);
  for (Operation *op : allocations) {
    auto type = cast<MemRefType>(op->getResult(0).getType());
    auto kernel = dyn_cast<mlir::gpu::GPUFuncOp>(op->getParentOp());
    if (op->getNumOperands() || !kernel || !kernel.isKernel() || !op->getBlock()->isEntryBlock())
      return emitError(op->getLoc(), "workgroup memory must have a static size, and be allocated "
                                     "in a kernel, outside its loops and branches");
    // The widest access has 16 bytes.
    auto given = op->getAttrOfType<IntegerAttr>("alignment");
    OpBuilder b(op->getContext());
    auto global = memref::GlobalOp::create(
        b, op->getLoc(), "workgroup_memory", b.getStringAttr("private"), type, b.getUnitAttr(),
        false, b.getI64IntegerAttr(std::max<int64_t>(given ? given.getInt() : 0, 16)));
    StringAttr name = symbols.insert(global, kernel->getIterator());
    b.setInsertionPoint(op);
    op->replaceAllUsesWith(memref::GetGlobalOp::create(b, op->getLoc(), type, name));
    op->erase();
  }
  return success();
}

class LowerToRocdlPass : public PassWrapper<LowerToRocdlPass, OperationPass<GPUModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerToRocdlPass)
  LowerToRocdlPass(StringRef chipName, bool usesBarePointers) {
    chip = chipName.str();
    barePointers = usesBarePointers;
  }
  LowerToRocdlPass(const LowerToRocdlPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "tw-lower-to-rocdl"; }
  StringRef getDescription() const override {
    return "Lower the gpu.func ops of a gpu.module to the LLVM dialect, for an AMD chip";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<memref::MemRefDialect>();
    conversions(gpu::amd::chips().front().name, false).getDependentDialects(registry);
  }

  void runOnOperation() override {
    GPUModuleOp container = getOperation();
    const gpu::Chip *known = gpu::findChip(gpu::amd::chips(), format::plainChipName(chip));
    if (!known) {
      emitError(container.getLoc(), "the chip must be gfx90a, gfx942 or gfx950, not '")
          << chip << "'";
      return signalPassFailure();
    }
    if (container.getOps<mlir::gpu::GPUFuncOp>().empty())
      return;
    OpPassManager passes = conversions(known->name, barePointers);
    if (failed(placeAllocationsInLds(container)) || failed(runPipeline(passes, container)))
      signalPassFailure();
  }

private:
  Option<std::string> chip{*this, "chip", llvm::cl::desc("gfx90a, gfx942 or gfx950")};
  Option<bool> barePointers{*this, "use-bare-ptr-memref-call-conv",
                            llvm::cl::desc("A gpu.func takes each memref as one pointer")};
};

} // namespace

std::unique_ptr<Pass> createLowerToRocdlPass(StringRef chip, bool barePointers) {
  return std::make_unique<LowerToRocdlPass>(chip, barePointers);
}

} // namespace tw::driver
