// From a planned kernel to its versions' code. Planning.cpp has the step before.
#include "compiler/gpu/GpuTarget.h"

#include "compiler/codegen/Llvm.h"
#include "compiler/gpu/Versions.h"
#include "compiler/gpu/attention/AttentionPlan.h"
#include "compiler/gpu/elementwise/Elementwise.h"
#include "compiler/gpu/matmul/MatmulPlan.h"
#include "compiler/gpu/order/GpuOrder.h"
#include "compiler/gpu/reduce/Rows.h"
#include "compiler/gpu/stencil/Stencil.h"
#include "support/Error.h"

#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

constexpr unsigned globalSpace = 1;

const Chip &chipOf(ArrayRef<Chip> chips, const std::string &name) {
  if (const Chip *chip = findChip(chips, name))
    return *chip;
  throw UsageError("unknown chip '" + name + "'");
}

Tf32 tf32In(StringRef features) {
  if (features == "+tf32-convolutions")
    return Tf32::Convolutions;
  return features == "+tf32-all" ? Tf32::Always : Tf32::Never;
}

/// Leaves `b` in the function's body.
LLVM::LLVMFuncOp startFunction(ImplicitLocOpBuilder &b, StringRef name, Signature signature) {
  SmallVector<Type> types(signature.buffers,
                          LLVM::LLVMPointerType::get(b.getContext(), globalSpace));
  types.append(signature.symbols, b.getI64Type());
  auto function = LLVM::LLVMFuncOp::create(
      b, name, LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), types));
  for (unsigned i = 0; i < signature.buffers; ++i)
    function.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(), b.getUnitAttr());
  b.setInsertionPointToEnd(function.addEntryBlock(b));
  return function;
}

MemoryModel memoryModelOf(const Chip &chip, ImplicitLocOpBuilder &b) {
  MemoryModel memory{.maxAccessBytes = chunkBytes};
  if (chip.copies.globalLoad.addressing != CopyAtom::Addressing::Buffer)
    return memory;
  memory.splitLoad = [&b](const SplitAddress &at, Value guard, Type type) {
    return simt::LoadOp::create(b, type, at.base, at.offset, at.constant, guard);
  };
  memory.splitStore = [&b](const SplitAddress &at, Value guard, Value value) {
    simt::StoreOp::create(b, value, at.base, at.offset, at.constant, guard);
  };
  return memory;
}

} // namespace

void registerGpuDialects(DialectRegistry &registry) {
  registerCommonDialects(registry);
  registry.insert<simt::SimtDialect, mlir::gpu::GPUDialect>();
  registerGPUDialectTranslation(registry);
}

GpuTarget::GpuTarget(ArrayRef<Chip> chips, const Settings &settings, const Fields &forced)
    : chip(chipOf(chips, settings.chip)), optLevel(settings.optLevel), forced(forced.as<Forced>()),
      tf32(tf32In(settings.features)) {}

Alternatives GpuTarget::alternativesOf(const Kernel &kernel) const {
  if (auto plan = kernel.plan.getIf<MatmulPlan>())
    return plan->longSum.alternativesFor(gemmOf(kernel).k.extent);
  if (auto plan = kernel.plan.getIf<AttentionPlan>())
    return plan->tiling.longSum.alternativesFor(attentionOf(kernel).key.extent);
  return {};
}

Plan GpuTarget::planVersion(const Kernel &kernel, Pool &pool, bool narrowIndices) const {
  Plan settled = kernel.plan;
  if (auto plan = kernel.plan.getIf<MatmulPlan>())
    settled.setChoices(planMatmulVersion(kernel, *plan, pool, chip, narrowIndices));
  return settled;
}

void GpuTarget::emitBody(const Kernel &kernel, Emission &emission) const {
  if (auto plan = kernel.plan.getIf<ElementwisePlan>())
    return emitElementwise(kernel, *plan, emission);
  if (auto plan = kernel.plan.getIf<RowsPlan>())
    return emitRows(kernel, *plan, emission);
  if (auto plan = kernel.plan.getIf<MatmulPlan>())
    return emitMatmul(kernel, *plan, emission);
  if (auto plan = kernel.plan.getIf<AttentionPlan>())
    return emitAttention(kernel, *plan, emission);
  if (auto plan = kernel.plan.getIf<StencilPlan>())
    return emitStencil(kernel, *plan, emission);
  if (auto plan = kernel.plan.getIf<ScanPlan>())
    return emitScan(kernel, *plan, emission);
  if (auto plan = kernel.plan.getIf<SortPlan>())
    return emitSort(kernel, *plan, emission);
  kernel.plan.refuseKind();
}

Code GpuTarget::emitVersion(const Kernel &kernel, Pool &pool, Signature signature, StringRef name,
                            const Version &version, bool isLast, OpBuilder &builder) const {
  auto container = mlir::gpu::GPUModuleOp::create(builder, kernel.location(), name);
  auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.origins.front(), container.getBody());
  Values arguments(startFunction(b, name, signature).getArguments());
  for (auto [symbol, multiple] : version.multiples)
    arguments[symbol] = arith::ShRSIOp::create(
        b, arguments[symbol], arith::ConstantIntOp::create(b, llvm::Log2_64(multiple), 64));
  Evaluator evaluator(b, pool, b.getIntegerType(version.narrowIndices ? 32 : 64),
                      memoryModelOf(chip, b), arguments);
  for (const Output &output : kernel.outputs)
    evaluator.markWritten(output.buffer);

  Emission emission(evaluator, chip, isLast, forced.gridX);
  Kernel own = version.apply(kernel, pool);
  if (tripCount(kernel.loops) != 0) {
    own.plan = planVersion(own, pool, version.narrowIndices);
    emitBody(own, emission);
  }
  emission.finish();
  LLVM::ReturnOp::create(b, ValueRange());

  emission.info.plan = own.plan;
  emission.info.needsUsualSizes = version.mismatch != 0;
  emission.info.attachTo(container);
  for (Index &index : llvm::concat<Index>(emission.grid, emission.extraArguments))
    index = version.restore(index);
  return {container, emission.grid, version.mismatch + version.restore(emission.gridExcess),
          emission.extraArguments};
}

std::vector<Code> GpuTarget::emit(const Kernel &kernel, Pool &pool, Signature signature,
                                  StringRef name, OpBuilder &builder) const {
  if (kernel.plan.role == detourRole)
    return {emitVersion(kernel, pool, signature, name, {.narrowIndices = true}, true, builder)};
  std::vector<Code> codes;
  auto add = [&](const Alternative &alternative, const Version &version, bool isLast) {
    Kernel variant = kernel;
    variant.plan = alternative.plan.inPlaceOf(kernel.plan);
    codes.push_back(emitVersion(variant, pool, signature, name.str() + alternative.suffix, version,
                                isLast, builder));
    codes.back().mismatch = codes.back().mismatch + alternative.mismatch;
  };
  std::vector<Version> versions = versionsOf(kernel, optLevel >= 2);
  const Version &usual = versions.front();
  bool hasGeneral = versions.size() > 1;
  Alternatives others = alternativesOf(kernel);

  if (hasGeneral)
    for (const Alternative &other : others.tiles)
      add({other.suffix, other.plan, other.mismatch + others.sumExcess}, usual, false);
  add({"", kernel.plan, others.sumExcess}, usual, !hasGeneral && !others.forLongSums);
  if (others.forLongSums)
    add({"_long", *others.forLongSums}, usual, !hasGeneral);
  if (hasGeneral)
    add({"_any", others.forLongSums.value_or(kernel.plan)}, versions.back(), true);
  return codes;
}

void GpuTarget::refuse(Operation *op) const {
  throw Refusal(op->getLoc(), "'" + userNameOf(op) + "' needs a form of '" +
                                  op->getName().getStringRef() + "' that " + chip.name + " lacks");
}

void GpuTarget::lowerOps(Operation *container) const {
  Block &body = container->getRegion(0).front();
  auto b = ImplicitLocOpBuilder::atBlockBegin(container->getLoc(), &body);
  LLVM::GlobalOp shared;
  if (KernelInfo::isAttachedTo(container) && body.getOps<LLVM::GlobalOp>().empty()) {
    KernelInfo info = KernelInfo::of(container);
    for (auto function : llvm::to_vector(body.getOps<LLVM::LLVMFuncOp>()))
      shared = prepare(function, info, b);
    info.attachTo(container);
  }
  SmallVector<Operation *> ops;
  container->walk([&](Operation *op) {
    if (isa_and_present<simt::SimtDialect>(op->getDialect()))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    bool isShared = shared && isa<simt::SharedOp>(op);
    if (Value result = isShared ? LLVM::AddressOfOp::create(b, shared) : lower(op, b))
      op->replaceAllUsesWith(ValueRange(result));
    op->erase();
  }
}

std::vector<std::string> GpuTarget::link(ArrayRef<Object> objects) const {
  std::vector<std::string> binaries;
  for (const Object &object : objects)
    binaries.push_back(object.bytes);
  return binaries;
}

} // namespace tw::gpu
