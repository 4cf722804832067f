// The order of the stages, once for the passes and for `compile`.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/emit/Assembler.h"
#include "compiler/amdgcn/ir/Dialect.h"
#include "compiler/link/Link.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

void optimize(Program &program) {
  if (program.stage == Stage::Generic) {
    mergeConditionals(program);
    foldAddresses(program);
    reduceStrength(program);
  } else {
    removeDeadCode(program);
    pairLdsAccesses(program);
    hoistInvariants(program);
  }
}

struct Step {
  StringLiteral name, summary;
  /// The first and the last stage that it takes, and the optimisation level that it needs.
  Stage from, to;
  int level;
  void (*run)(Program &);
};

constexpr Step steps[] = {
    {"tw-amdgcn-optimize", "Fold addresses and reduce strength; on legal code, hoist and pair",
     Stage::Generic, Stage::Legal, 1, optimize},
    {"tw-amdgcn-legalize", "Choose scalar or vector instructions, and meet their operand limits",
     Stage::Generic, Stage::Generic, 0, legalize},
    {"tw-amdgcn-schedule", "Order instructions within an occupancy target", Stage::Legal,
     Stage::Legal, 2, schedule},
    {"tw-amdgcn-allocate", "Give values registers, spilling if need be", Stage::Legal, Stage::Legal,
     0, allocate},
    {"tw-amdgcn-check", "Confirm that each use receives its value", Stage::Allocated,
     Stage::Allocated, 0, [](Program &program) { checkAllocation(program); }},
    {"tw-amdgcn-flatten", "Turn regions into branches and values into registers", Stage::Allocated,
     Stage::Allocated, 0, flatten},
    {"tw-amdgcn-insert-waits", "Wait for memory results before they are used", Stage::Flat,
     Stage::Flat, 0, insertWaits},
    {"tw-amdgcn-merge-waits", "Let one wait stand for several, where that should cost no time",
     Stage::Flat, Stage::Flat, 2, mergeWaits},
    {"tw-amdgcn-fix-hazards", "Insert the wait states that the hardware needs", Stage::Flat,
     Stage::Flat, 0, fixHazards},
};
/// Optimising comes twice: legalisation makes copies and constants that can leave their loops.
constexpr size_t order[] = {0, 1, 0, 2, 3, 4, 5, 6, 7, 8};
constexpr int kUnrollLevel = 3;

int levelOf(Operation *op) {
  auto level = dyn_cast_or_null<IntegerAttr>(settingOf(op, optLevelAttrName));
  return level ? level.getValue().getLimitedValue(kUnrollLevel) : kUnrollLevel;
}

Chip chipOf(Operation *kernel) {
  auto given = dyn_cast_or_null<StringAttr>(settingOf(kernel, chipAttrName));
  StringRef name = given ? given.getValue() : "";
  if (auto container = kernel->getParentOfType<gpu::GPUModuleOp>();
      !given && container && container.getTargetsAttr())
    for (Attribute target : container.getTargetsAttr())
      if (auto amd = dyn_cast<ROCDL::ROCDLTargetAttr>(target))
        name = amd.getChip();
  if (std::optional<Chip> chip = chipNamed(name))
    return *chip;
  throw Refusal(kernel->getLoc(), "the direct backend needs a target of gfx90a, gfx942 or gfx950");
}

std::unique_ptr<Program> translated(Operation *kernel) {
  StringRef name = SymbolTable::getSymbolName(kernel);
  if (name.empty() ||
      llvm::any_of(name, [](char c) { return !llvm::isPrint(c) || c == '"' || c == '\\'; }))
    throw Refusal(kernel->getLoc(),
                  "a kernel's name must be printable, without quotes or backslashes");
  auto program = std::make_unique<Program>(name.str(), chipOf(kernel), kernel->getLoc());
  translate(*program, kernel, levelOf(kernel) >= kUnrollLevel);
  return program;
}

template <typename Test>
SmallVector<Operation *> opsIn(Operation *container, Test test) {
  return llvm::filter_to_vector(llvm::make_pointer_range(container->getRegion(0).getOps()), test);
}
bool isProgram(Operation *op) { return op->getName().getStringRef() == programOpName; }

CodeObject emit(Operation *container, ArrayRef<std::unique_ptr<Program>> programs) {
  if (programs.empty())
    throw Refusal(container->getLoc(), "the module has no kernel");
  CodeObject object;
  auto flat = llvm::map_to_vector(
      programs, [](const auto &program) -> const Program * { return program.get(); });
  object.assembly = printAssembly(flat);
  std::string relocatable = assemble(object.assembly, programs.front()->chip);
  checkEncoding(flat, relocatable);
  object.bytes = linkShared({relocatable});
  return object;
}

std::unique_ptr<Program> readAt(Operation *op, Stage from, Stage to) {
  std::unique_ptr<Program> program = readProgram(op);
  if (program->stage < from || program->stage > to)
    throw Refusal(op->getLoc(), "this pass needs a program that is " + nameOf(from) +
                                    ", and this one is " + nameOf(program->stage));
  return program;
}

LogicalResult runTranslate(ModuleOp module) {
  for (auto container : module.getOps<gpu::GPUModuleOp>())
    for (Operation *kernel : opsIn(container, isKernel)) {
      OpBuilder builder(module.getContext());
      builder.setInsertionPointAfter(kernel);
      writeProgram(*translated(kernel), builder);
    }
  return success();
}

template <size_t index>
LogicalResult runStep(ModuleOp module) {
  const Step &step = steps[index];
  for (auto container : module.getOps<gpu::GPUModuleOp>())
    for (Operation *op : opsIn(container, isProgram)) {
      std::unique_ptr<Program> program = readAt(op, step.from, step.to);
      if (levelOf(op) >= step.level)
        step.run(*program);
      OpBuilder builder(op);
      writeProgram(*program, builder);
      op->erase();
    }
  return success();
}

LogicalResult runEmit(ModuleOp module) {
  for (auto container : llvm::make_early_inc_range(module.getOps<gpu::GPUModuleOp>())) {
    SmallVector<std::unique_ptr<Program>> programs;
    for (Operation *op : opsIn(container, isProgram))
      programs.push_back(readAt(op, Stage::Flat, Stage::Flat));
    OpBuilder b(container);
    StringAttr bytes = b.getStringAttr(emit(container, programs).bytes);
    Attribute target = ROCDL::ROCDLTargetAttr::get(b.getContext(), 3, targetTriple,
                                                   nameOf(programs.front()->chip), "", "500");
    Attribute object = gpu::ObjectAttr::get(target, gpu::CompilationTarget::Binary, bytes);
    gpu::BinaryOp::create(b, container.getLoc(), container.getName(), Attribute(),
                          ArrayRef(object));
    container.erase();
  }
  return success();
}

template <size_t index>
const PassInfo stepPass{steps[index].name, steps[index].summary, uses<AmdgcnDialect>,
                        runStep<index>};

const PassInfo translatePass{"tw-amdgcn-translate",
                             "Give each LLVM-dialect kernel a machine program",
                             uses<AmdgcnDialect, arith::ArithDialect, cf::ControlFlowDialect,
                                  scf::SCFDialect, ub::UBDialect>,
                             runTranslate};
const PassInfo emitPass{"tw-amdgcn-emit",
                        "Assemble and link the machine programs into a gpu.binary",
                        uses<ROCDL::ROCDLDialect>, runEmit};

} // namespace

Attribute settingOf(Operation *op, StringRef name) {
  for (; op; op = op->getParentOp())
    if (Attribute setting = op->getDiscardableAttr(name))
      return setting;
  return {};
}

bool isKernel(Operation *op) {
  auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
  return function && !function.isExternal() &&
         (op->hasAttr("rocdl.kernel") || op->hasAttr("gpu.kernel") ||
          function.getCConv() == LLVM::CConv::AMDGPU_KERNEL);
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<AmdgcnDialect, gpu::GPUDialect, LLVM::LLVMDialect, ROCDL::ROCDLDialect,
                  scf::SCFDialect, cf::ControlFlowDialect, arith::ArithDialect, ub::UBDialect>();
}

std::vector<const PassInfo *> passes() {
  std::vector<const PassInfo *> all{&translatePass};
  [&]<size_t... i>(std::index_sequence<i...>) {
    (all.push_back(&stepPass<order[i]>), ...);
  }(std::make_index_sequence<std::size(order)>());
  all.push_back(&emitPass);
  return all;
}

CodeObject compile(Operation *container) {
  SmallVector<std::unique_ptr<Program>> programs;
  for (Operation *kernel : opsIn(container, isKernel)) {
    Program &program = *programs.emplace_back(translated(kernel));
    for (size_t index : order)
      if (levelOf(kernel) >= steps[index].level)
        steps[index].run(program);
  }
  return emit(container, programs);
}

} // namespace tw::amdgcn
