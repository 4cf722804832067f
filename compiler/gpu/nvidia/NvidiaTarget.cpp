#include "compiler/codegen/Llvm.h"
#include "compiler/gpu/nvidia/Lowering.h"
#include "compiler/gpu/nvidia/Nvidia.h"
#include "compiler/gpu/nvidia/Ptx.h"
#include "compiler/gpu/nvidia/PtxasFaults.h"
#include "compiler/gpu/nvidia/hopper/HopperAttention.h"
#include "compiler/gpu/nvidia/hopper/HopperMatmul.h"
#include "compiler/ir/Workarounds.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"

using namespace mlir;
using namespace tw::codegen;
using tw::kernel::Kernel, tw::kernel::Plan, tw::kernel::Pool;

namespace tw::gpu::nvidia {
namespace {

class NvidiaTarget : public GpuTarget {
public:
  NvidiaTarget(const kernel::Settings &settings, const kernel::Fields &forced)
      : GpuTarget(chips(), settings, forced) {}

  MathSupport mathSupport() const override {
    return {.f16Conversions = true, .bf16Conversions = chip.convertsBf16};
  }
  std::pair<StringRef, StringRef> suffixes() const override { return {".ptx", ".ptx"}; }
  Requirements requirements() const override { return {isHopper() ? "sm_90" : "sm_80"}; }

  Object compile(Operation *container, const CompileOptions &options) const override {
    auto machine = createMachine("nvptx64-nvidia-cuda", isHopper() ? "sm_90a" : "sm_80", "+ptx80",
                                 options.optLevel);
    llvm::LLVMContext context;
    std::unique_ptr<llvm::Module> module = translate(container, context, *machine);
    optimize(*module, *machine, options.optLevel, true);
    std::string ptx = emitAssembly(*module, *machine);
    if (isHopper())
      keepLoadsBehindWait(ptx);
    if (worksAround(Workaround::PtxasHighProduct, container))
      widenHighProducts(ptx);
    if (worksAround(Workaround::PtxasPackedAdd, container))
      splitPackedAdditions(ptx);
    KernelInfo info = KernelInfo::of(container);
    return {ptx, ptx, {{"threads", info.workgroupSize}, {"shared_bytes", info.sharedBytes}}};
  }

  std::optional<int64_t> impliedValue(const Plan &plan, StringRef choice) const override {
    if (plan.is<WgmmaPlan>() || plan.is<WgmmaAttentionPlan>())
      return impliedByTiles(choice, /*usesWgmma=*/true);
    return GpuTarget::impliedValue(plan, choice);
  }

private:
  bool isHopper() const { return chip.name == "sm_90"; }

  std::vector<Kernel> planTiled(const Kernel &kernel, Pool &pool) const override {
    if (chip.copies.tensor && optLevel >= 3 && forced.wgmma != 0) {
      std::vector<Kernel> kernels = kernel::matchAttention(kernel)
                                        ? planWgmmaAttention(kernel, pool, *this)
                                        : planWgmma(kernel, pool, *this);
      if (!kernels.empty())
        return kernels;
    }
    return GpuTarget::planTiled(kernel, pool);
  }

  Alternatives alternativesOf(const Kernel &kernel) const override {
    if (auto plan = kernel.plan.getIf<WgmmaPlan>())
      return wgmmaAlternatives(kernel, *plan, chip);
    if (auto plan = kernel.plan.getIf<WgmmaAttentionPlan>())
      return plan->tiling.longSum.alternativesFor(kernel::attentionOf(kernel).key.extent);
    return GpuTarget::alternativesOf(kernel);
  }

  Plan planVersion(const Kernel &kernel, Pool &pool, bool narrowIndices) const override {
    Kernel settled = kernel;
    if (auto plan = kernel.plan.getIf<WgmmaPlan>();
        plan && !canFollow(kernel, *plan, pool, narrowIndices))
      settled.plan = plan->fallback.inPlaceOf(kernel.plan);
    if (auto plan = kernel.plan.getIf<WgmmaAttentionPlan>();
        plan && !canFollow(kernel, *plan, pool, chip, narrowIndices))
      settled.plan = plan->fallback.inPlaceOf(kernel.plan);
    return GpuTarget::planVersion(settled, pool, narrowIndices);
  }

  void emitBody(const Kernel &kernel, Emission &emission) const override {
    if (auto plan = kernel.plan.getIf<WgmmaPlan>())
      return emitWgmma(kernel, *plan, emission);
    if (auto plan = kernel.plan.getIf<WgmmaAttentionPlan>())
      return emitWgmmaAttention(kernel, *plan, emission);
    GpuTarget::emitBody(kernel, emission);
  }

  LLVM::GlobalOp prepare(LLVM::LLVMFuncOp function, KernelInfo &info,
                         ImplicitLocOpBuilder &b) const override {
    function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
    function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                      b.getDenseI32ArrayAttr(info.workgroupSize));
    if (info.residentWorkgroups != 0)
      function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                        b.getI32IntegerAttr(info.residentWorkgroups));
    if (info.clusterSize > 1)
      function->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                        b.getDenseI32ArrayAttr({int32_t(info.clusterSize), 1, 1}));
    if (isHopper() && !awaitsPreviousKernel(function)) {
      auto atEntry = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &function.front());
      awaitPreviousKernel(atEntry);
    }
    if (info.sharedBytes == 0)
      return {};
    // Only memory that the launch asks for may exceed 48 KiB.
    return LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0), false,
                                  LLVM::Linkage::External, "shared_memory", Attribute(), 1024, 3);
  }

  Value lower(Operation *op, ImplicitLocOpBuilder &b) const override {
    FailureOr<Value> result = lowerToPtx(op, chip, b);
    if (failed(result))
      refuse(op);
    return *result;
  }
};

} // namespace

const kernel::TargetFamily family{"nvidia",
                                  [](DialectRegistry &registry) {
                                    registerGpuDialects(registry);
                                    registerNVVMDialectTranslation(registry);
                                  },
                                  [](const kernel::Settings &settings, const kernel::Fields &forced)
                                      -> std::unique_ptr<kernel::Target> {
                                    return std::make_unique<NvidiaTarget>(settings, forced);
                                  }};

} // namespace tw::gpu::nvidia
