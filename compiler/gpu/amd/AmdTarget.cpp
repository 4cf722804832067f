#include "compiler/amdgcn/Direct.h"
#include "compiler/codegen/Llvm.h"
#include "compiler/gpu/GpuTarget.h"
#include "compiler/gpu/amd/Amd.h"
#include "compiler/gpu/amd/LlvmFaults.h"
#include "compiler/gpu/amd/Lowering.h"
#include "compiler/gpu/amd/Scheduled.h"
#include "compiler/gpu/amd/SmallFloats.h"
#include "compiler/gpu/matmul/MatmulPlan.h"
#include "compiler/ir/Workarounds.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"
#include "llvm/BinaryFormat/MsgPackDocument.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ELFObjectFile.h"

using namespace mlir;
using namespace tw::codegen;

namespace tw::gpu::amd {
namespace {

/// Version 5 is the newest that every ROCm 6 loads.
constexpr uint32_t codeObjectVersion = 500;

/// The registers and memory of a code object's one kernel, from its metadata note.
Resources resourcesOf(StringRef codeObject) {
  Resources resources;
  auto file = llvm::cantFail(llvm::object::ELF64LEFile::create(codeObject));
  for (const auto &section : llvm::cantFail(file.sections())) {
    if (section.sh_type != llvm::ELF::SHT_NOTE)
      continue;
    llvm::Error error = llvm::Error::success();
    for (const auto &note : file.notes(section, error)) {
      llvm::msgpack::Document metadata;
      if (note.getType() != llvm::ELF::NT_AMDGPU_METADATA ||
          !metadata.readFromBlob(note.getDescAsStringRef(section.sh_addralign), false))
        continue;
      auto kernel = metadata.getRoot().getMap()["amdhsa.kernels"].getArray()[0].getMap();
      for (auto [name, key] : {std::pair("threads", ".max_flat_workgroup_size"),
                               {"vgprs", ".vgpr_count"},
                               {"agprs", ".agpr_count"},
                               {"sgprs", ".sgpr_count"},
                               {"spills", ".vgpr_spill_count"},
                               {"lds_bytes", ".group_segment_fixed_size"},
                               {"scratch_bytes", ".private_segment_fixed_size"}})
        if (auto found = kernel.find(key); found != kernel.end())
          resources.emplace_back(name, found->second.getUInt());
    }
    llvm::consumeError(std::move(error));
  }
  return resources;
}

/// They would link, into a code object that no HIP can load.
void refuseUndefinedSymbols(const llvm::Module &module, Operation *container) {
  constexpr unsigned sharedSpace = 3;
  for (const llvm::GlobalObject &symbol : module.global_objects()) {
    if (!symbol.isDeclaration() || symbol.use_empty() || symbol.getName().starts_with("llvm.") ||
        symbol.getAddressSpace() == sharedSpace)
      continue;
    auto name = StringAttr::get(container->getContext(), symbol.getName());
    auto uses = SymbolTable::getSymbolUses(name, &container->getRegion(0));
    Operation *user = uses && !uses->empty() ? uses->begin()->getUser() : container;
    throw Refusal(user->getLoc(),
                  "@" + symbol.getName() +
                      " has no definition, in this module or in the device library");
  }
}

/// The accumulators of an interleaved matmul that is alone on its compute unit, if they are too
/// many to share the VGPRs with its fragments. Otherwise none.
int64_t agprsOf(Operation *container) {
  constexpr int64_t fewAccumulators = 64;
  if (!KernelInfo::isAttachedTo(container))
    return 0;
  KernelInfo info = KernelInfo::of(container);
  std::optional<MatmulPlan> plan = info.plan.getIf<MatmulPlan>();
  if (!plan || !plan->interleaves || plan->resident != 1 || plan->scalesSums)
    return 0;
  int64_t accumulators = plan->tile.m * plan->tile.n / info.workgroupSize;
  return accumulators > fewAccumulators ? accumulators : 0;
}

class AmdTarget : public GpuTarget {
public:
  AmdTarget(const kernel::Settings &settings, const kernel::Fields &forced)
      : GpuTarget(chips(), settings, forced) {}

  MathSupport mathSupport() const override {
    return {.f16Conversions = true, .bf16Conversions = chip.convertsBf16};
  }
  std::pair<StringRef, StringRef> suffixes() const override { return {".s", ".hsaco"}; }

  void lowerOps(Operation *container) const override {
    GpuTarget::lowerOps(container);
    finishScheduledKernels(container);
    lowerFp8Conversions(container, chip);
  }

  Object compile(Operation *container, const CompileOptions &options) const override {
    if (amdgcn::settingOf(container, amdgcn::chipAttrName)) {
      amdgcn::CodeObject code = amdgcn::compile(container);
      return {code.bytes, std::move(code.assembly), resourcesOf(code.bytes)};
    }
    auto machine = createMachine("amdgcn-amd-amdhsa", chip.name, "", options.optLevel);
    llvm::LLVMContext context;
    std::unique_ptr<llvm::Module> module = translate(container, context, *machine);
    module->addModuleFlag(llvm::Module::Error, "amdhsa_code_object_version", codeObjectVersion);
    optimize(*module, *machine, options.optLevel, true);
    refuseUndefinedSymbols(*module, container);
    if (int64_t count = agprsOf(container))
      keepAccumulatorsInAgprs(*module, count);
    if (worksAround(Workaround::AmdgpuSunkLoad, container))
      keepLoadsBeforeBarriers(*module);
    if (worksAround(Workaround::AmdgpuZeroMinus, container))
      hideZeroMinuends(*module);
    Object object;
    if (options.keepAssembly)
      object.assembly = emitAssembly(*module, *machine);
    std::string relocatable = emitObject(*module, *machine);
    object.bytes = linkShared({relocatable});
    object.resources = resourcesOf(object.bytes);
    return object;
  }

private:
  LLVM::GlobalOp prepare(LLVM::LLVMFuncOp function, KernelInfo &info,
                         ImplicitLocOpBuilder &b) const override {
    function->setAttr("rocdl.kernel", b.getUnitAttr());
    function->setAttr("rocdl.flat_work_group_size",
                      b.getStringAttr(Twine(info.workgroupSize) + "," + Twine(info.workgroupSize)));
    function->setAttr("rocdl.reqd_work_group_size",
                      b.getDenseI32ArrayAttr({int32_t(info.workgroupSize), 1, 1}));
    // LLVM counts the waves of one SIMD.
    if (info.residentWorkgroups != 0) {
      int64_t waves = llvm::divideCeil(info.residentWorkgroups * info.workgroupSize,
                                       chip.simds * chip.waveSize);
      function->setAttr("rocdl.waves_per_eu", b.getI32IntegerAttr(waves));
    }
    // The kernel declares its shared memory, so the launch asks for none.
    int64_t bytes = std::exchange(info.sharedBytes, 0);
    if (bytes == 0)
      return {};
    return LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), bytes), false,
                                  LLVM::Linkage::Internal, "shared_memory", Attribute(), 128, 3);
  }

  Value lower(Operation *op, ImplicitLocOpBuilder &b) const override {
    FailureOr<Value> result = lowerToRocdl(op, chip, b);
    if (failed(result))
      refuse(op);
    return *result;
  }
};

} // namespace

const kernel::TargetFamily family{"amd",
                                  [](DialectRegistry &registry) {
                                    registerGpuDialects(registry);
                                    registerROCDLDialectTranslation(registry);
                                  },
                                  [](const kernel::Settings &settings, const kernel::Fields &forced)
                                      -> std::unique_ptr<kernel::Target> {
                                    return std::make_unique<AmdTarget>(settings, forced);
                                  }};

} // namespace tw::gpu::amd
