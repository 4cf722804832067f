#include "compiler/driver/SetTarget.h"

#include "compiler/amdgcn/Direct.h"
#include "compiler/cpu/Cpu.h"
#include "compiler/driver/KernelFiles.h"
#include "compiler/driver/Plans.h"
#include "compiler/gpu/amd/Amd.h"
#include "compiler/gpu/nvidia/Nvidia.h"
#include "compiler/ir/Workarounds.h"
#include "format/Targets.h"
#include "support/Error.h"
#include "support/Text.h"

using namespace mlir;

namespace tw::driver {
namespace {

void switchOffWorkarounds(ModuleOp module, StringRef target, const Options &options) {
  SmallVector<StringRef> names;
  for (const WorkaroundInfo &row : workarounds())
    if (llvm::is_contained(row.targets, target))
      names.push_back(row.name);
  for (const std::string &name : options.disabledWorkarounds)
    if (!llvm::is_contained(names, name))
      throw UsageError("'" + excerpt(name) + "' is no workaround for " + target.str() +
                       ", which has " + (names.empty() ? "none" : llvm::join(names, ", ")));
  disableWorkarounds(module, options.disabledWorkarounds);
}

void selectDirectBackend(ModuleOp module, StringRef chip, const Options &options) {
  Builder b(module.getContext());
  module->setAttr(amdgcn::chipAttrName, b.getStringAttr(chip));
  module->setAttr(amdgcn::optLevelAttrName, b.getI64IntegerAttr(options.codegenOpt));
  if (options.maxRegisters)
    module->setAttr(amdgcn::maxRegistersAttrName, b.getI64IntegerAttr(options.maxRegisters));
}

std::string targetNames() {
  std::string names = "cpu";
  for (ArrayRef<gpu::Chip> chips : {gpu::amd::chips(), gpu::nvidia::chips()})
    for (const gpu::Chip &chip : chips)
      if (gpu::findChip(chips, chip.name) == &chip)
        names += ", " + chip.name.str();
  return names + " and NVIDIA's others up to sm_121";
}

} // namespace

void setTarget(ModuleOp module, const Options &options) {
  kernel::Settings settings{.optLevel = options.optLevel};
  StringRef family = cpu::family.name;
  module->removeAttr(amdgcn::chipAttrName);
  std::string chipName = format::plainChipName(options.target), name = options.target;
  if (options.target == "cpu") {
    settings.cpu = options.cpu;
    settings.features = options.cpuFeatures;
    settings.triple = options.triple;
    settings.useMicrokernels = options.ukernels;
    settings.portableMicrokernels = options.portableUkernels;
  } else if (const gpu::Chip *chip = gpu::findChip(gpu::amd::chips(), chipName)) {
    family = gpu::amd::family.name;
    // A card that has a row of its own in the table goes by its alias.
    bool isUsual = gpu::findChip(gpu::amd::chips(), chip->name) == chip;
    settings.chip = isUsual ? chip->name : chip->aliases.front();
    name = format::targetServing(chip->name.str());
    // LLVM takes whatever somebody else's kernel may hold.
    if (options.backend == "direct" || (options.backend.empty() && !isKernelFile(module)))
      selectDirectBackend(module, chip->name, options);
  } else if (const gpu::Chip *chip = gpu::findChip(gpu::nvidia::chips(), chipName)) {
    family = gpu::nvidia::family.name;
    settings.chip = chip->name;
    name = format::targetServing(settings.chip);
  } else {
    throw UsageError("unknown target '" + options.target + "'; the targets are " + targetNames());
  }
  if (options.tf32 != "none" && family != cpu::family.name)
    settings.features = "+tf32-" + options.tf32;
  if (options.backend == "direct" && family != gpu::amd::family.name)
    throw UsageError("--backend=direct needs an AMD target, not '" + options.target + "'");
  if (options.maxRegisters && !module->hasAttr(amdgcn::chipAttrName))
    throw UsageError("--max-registers needs an AMD target and --backend=direct");
  if (!options.tuningFile.empty() && options.tunedTarget != name)
    throw Error(options.tuningFile,
                "these plans are for " + excerpt(options.tunedTarget) + ", not for " + name);
  switchOffWorkarounds(module, name, options);
  DictionaryAttr text = kernel::Fields::of(settings).toAttribute(module.getContext());
  module->setAttr(kernel::targetAttrName, kernel::makeTargetAttr(family, text));
  parseChoices(options, kernel::targetOf(module)->choices()).attachTo(module);
}

namespace {

struct SetTargetPass : PassWrapper<SetTargetPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SetTargetPass)
  SetTargetPass() = default;
  SetTargetPass(const SetTargetPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "tw-set-target"; }
  StringRef getDescription() const override { return "Record what the module is compiled for"; }

  void runOnOperation() override {
    try {
      setTarget(getOperation(), {.target = target,
                                 .cpu = cpu,
                                 .triple = triple,
                                 .backend = backend,
                                 .optLevel = level,
                                 .ukernels = ukernels,
                                 .plan = plan,
                                 .disabledWorkarounds = {disabled.begin(), disabled.end()}});
    } catch (const UsageError &error) {
      emitError(getOperation().getLoc()) << error.cause();
      signalPassFailure();
    }
  }

  Option<std::string> target{*this, "target", llvm::cl::desc("As --target"), llvm::cl::init("cpu")};
  Option<std::string> cpu{*this, "cpu", llvm::cl::desc("As --cpu"), llvm::cl::init("host")};
  Option<std::string> triple{*this, "triple", llvm::cl::desc("As --triple")};
  Option<std::string> backend{*this, "backend", llvm::cl::desc("As --backend")};
  Option<int> level{*this, "O", llvm::cl::desc("As -O"), llvm::cl::init(3)};
  Option<bool> ukernels{*this, "ukernels", llvm::cl::desc("Use microkernels"),
                        llvm::cl::init(true)};
  Option<std::string> plan{*this, "plan", llvm::cl::desc("As --plan")};
  ListOption<std::string> disabled{*this, "no-workaround", llvm::cl::desc("As --no-workaround")};
};

} // namespace

void registerSetTargetPass() { PassRegistration<SetTargetPass>(); }

} // namespace tw::driver
