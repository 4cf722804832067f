#include "compiler/codegen/Llvm.h"
#include "compiler/gpu/Versions.h"
#include "compiler/gpu/attention/TiledAttention.h"
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/gpu/pipeline/LongSums.h"
#include "compiler/kernel/transform/Transforms.h"
#include "support/Error.h"

#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

constexpr unsigned globalSpace = 1;
/// Threads of one compute unit that are needed to keep its memory pipeline busy.
constexpr double busyThreads = 512;
/// The least that a part of a split reduction leaves each of its threads.
constexpr double stepsPerThread = 16;

const Chip &chipOf(ArrayRef<Chip> chips, const std::string &name) {
  if (const Chip *chip = findChip(chips, name))
    return *chip;
  throw UsageError("unknown chip '" + name + "'");
}

/// If the rows give the chip too few threads, takes the first reduction out into a kernel that
/// gives it more.
std::optional<Kernel> spreadReduction(Kernel &kernel, Pool &pool, const Rows &rows,
                                      const Chip &chip) {
  if (rows.reductions.empty() || rows.hasFold || kernel.ordered)
    return std::nullopt;
  Expr reduce = rows.reductions[0];
  bool across = loopAcrossRows(kernel, rows).has_value();
  double perRow = across ? 0.25 : 256, length = estimate(reduce->loops);
  // Few rows of unknown length are probably long.
  if (!tripCount(reduce->loops).isConstant() && tripCount(rows.rows).isConstant())
    length *= assumedExtent;
  double missing = double(chip.computeUnits) * busyThreads / (estimate(rows.rows) * perRow);
  double parts = std::min(missing, length / (std::max(4 * perRow, 1.0) * stepsPerThread));
  if (parts < (length < 512 ? 32 : 4))
    return std::nullopt;
  if (!rows.columns.empty() || rows.reductions.size() > 1)
    return storeFirst(kernel, pool, reduce, filter(kernel.loops, reduce->varies));
  return splitReduction(kernel, pool, reduce, int64_t(std::min(parts, across ? 256.0 : 1024.0)),
                        across ? 1 : 64, !across);
}

} // namespace

Plan innerPlan(const Plan &plan, StringRef prefix) {
  Plan inner = plan.part(prefix);
  if (!inner.empty() && plan.has("key"))
    inner.set("key", plan.word("key"));
  if (!inner.empty() && plan.has("split"))
    inner.set("split", plan.number("split"));
  return inner;
}

bool isChunk(Value vector) {
  return widthOf(vector) * storageBits(getElementTypeOrSelf(vector)) == chunkBytes * 8;
}

void registerGpuDialects(DialectRegistry &registry) {
  registerCommonDialects(registry);
  registry.insert<simt::SimtDialect, mlir::gpu::GPUDialect>();
  registerGPUDialectTranslation(registry);
}

GpuTarget::GpuTarget(ArrayRef<Chip> chips, const Settings &settings, const Fields &forced)
    : chip(chipOf(chips, settings.chip)), optLevel(settings.optLevel), forcedChoices(forced) {}

std::optional<int64_t> GpuTarget::forced(StringRef choice) const {
  return forcedChoices.number(choice);
}

double GpuTarget::handicap(ArrayRef<std::pair<StringRef, int64_t>> made) const {
  double factor = 1;
  for (auto [choice, value] : made)
    factor *= forced(choice).value_or(value) == value ? 1 : 1e6;
  return factor;
}

std::vector<Kernel> GpuTarget::plan(Kernel kernel, Pool &pool) const {
  if (!matchAttention(kernel))
    splitDividedLoops(kernel, pool);
  if (std::optional<Contraction> c = matchContraction(kernel); optLevel >= 2 && c)
    if (std::vector<Kernel> parts = removeZeroPoints(kernel, pool, *c); !parts.empty()) {
      parts.push_back(kernel);
      return planEach(parts, pool);
    }
  if (optLevel >= 3 && forced("relayout") != 0)
    if (std::vector<Kernel> parts = putChannelsLast(kernel, pool); !parts.empty()) {
      parts = planEach(parts, pool);
      for (Kernel &copy : parts)
        copy.plan.set("relayout", 1);
      llvm::append_range(parts, plan(kernel, pool));
      return parts;
    }
  if (optLevel >= 2)
    if (std::vector<Kernel> tiled = planTiled(kernel, pool); !tiled.empty())
      return tiled;
  flatten(kernel, pool);
  Rows rows = rowsOf(kernel);
  if (optLevel >= 3 && tripCount(kernel.loops) != 0 && rowCluster(kernel, *this) == 1)
    if (std::optional<Kernel> first = spreadReduction(kernel, pool, rows, chip))
      return planEach({*first, kernel}, pool);
  bool shares = optLevel >= 2 && !rows.reductions.empty() && !rows.hasFold && !kernel.ordered &&
                !loopAcrossRows(kernel, rows);
  shares ? planRows(kernel, pool, *this) : planElementwise(kernel, *this);
  return {kernel};
}

std::vector<Kernel> GpuTarget::planEach(ArrayRef<Kernel> kernels, Pool &pool) const {
  std::vector<Kernel> planned;
  for (const Kernel &kernel : kernels)
    llvm::append_range(planned, plan(kernel, pool));
  return planned;
}

std::vector<Kernel> GpuTarget::planTiled(const Kernel &kernel, Pool &pool) const {
  return matchAttention(kernel) ? planAttention(kernel, pool, *this)
                                : planMatmul(kernel, pool, *this, true);
}

void GpuTarget::emitBody(const Kernel &kernel, Emission &emission) const {
  const std::string &path = kernel.plan.path();
  if (path == "matrix" || path == "fma")
    emitMatmul(kernel, emission);
  else if (path == attentionPath)
    emitAttention(kernel, emission);
  else
    path == "rows" ? emitRows(kernel, emission) : emitElementwise(kernel, emission);
}

Code GpuTarget::emitVersion(const Kernel &kernel, Pool &pool, Signature signature, StringRef name,
                            const Version &version, bool isLast, OpBuilder &builder) const {
  auto container = mlir::gpu::GPUModuleOp::create(builder, kernel.location(), name);
  auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.origins.front(), container.getBody());
  SmallVector<Type> types(signature.buffers,
                          LLVM::LLVMPointerType::get(b.getContext(), globalSpace));
  types.append(signature.symbols, b.getI64Type());
  auto function = LLVM::LLVMFuncOp::create(
      b, name, LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), types));
  for (unsigned i = 0; i < signature.buffers; ++i)
    function.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(), b.getUnitAttr());
  b.setInsertionPointToEnd(function.addEntryBlock(b));
  Values arguments(function.getArguments());
  for (auto [symbol, multiple] : version.multiples)
    arguments[symbol] = arith::ShRSIOp::create(
        b, arguments[symbol], arith::ConstantIntOp::create(b, llvm::Log2_64(multiple), 64));

  MemoryModel memory{.maxAccessBytes = chunkBytes};
  if (chip.hasBufferAccess) {
    memory.splitLoad = [&](const SplitAddress &at, Value guard, Type type) {
      return simt::LoadOp::create(b, type, at.base, at.offset, at.constant, guard);
    };
    memory.splitStore = [&](const SplitAddress &at, Value guard, Value value) {
      simt::StoreOp::create(b, value, at.base, at.offset, at.constant, guard);
    };
  }
  Evaluator evaluator(b, pool, b.getIntegerType(version.narrowIndices ? 32 : 64), memory,
                      arguments);
  for (const Output &output : kernel.outputs)
    evaluator.markWritten(output.buffer);
  Emission emission(evaluator, chip, isLast, forced("grid_x"));
  emission.info.plan = kernel.plan;

  if (tripCount(kernel.loops) != 0)
    emitBody(version.apply(kernel, pool), emission);
  emission.finish();
  LLVM::ReturnOp::create(b, ValueRange());
  if (version.mismatch != 0)
    emission.info.plan.set("sizes", "aligned_and_below_2GiB");
  emission.info.attachTo(container);
  for (Index &index : llvm::concat<Index>(emission.grid, emission.extraArguments))
    index = version.restore(index);
  return {container, emission.grid, version.mismatch + version.restore(emission.gridExcess),
          emission.extraArguments};
}

std::vector<Code> GpuTarget::emit(const Kernel &kernel, Pool &pool, Signature signature,
                                  StringRef name, OpBuilder &builder) const {
  std::vector<Code> codes;
  std::vector<Version> versions = versionsOf(kernel, optLevel >= 2);
  auto add = [&](const Alternative &form, const Version &version, bool isLast) {
    Kernel variant = kernel;
    variant.plan = form.plan;
    codes.push_back(
        emitVersion(variant, pool, signature, name.str() + form.suffix, version, isLast, builder));
    codes.back().mismatch = codes.back().mismatch + form.mismatch;
  };
  Plan forLongSums = planForLongSums(kernel.plan);
  bool mayBeLong = !forLongSums.empty();
  Index excess = mayBeLong ? excessOfSum(kernel) : 0;
  if (versions.size() > 1)
    for (const Alternative &other : alternatives(kernel))
      add({other.suffix, other.plan, other.mismatch + excess}, versions[0], false);
  if (mayBeLong)
    add({"", kernel.plan, excess}, versions[0], false);
  for (auto [i, version] : llvm::enumerate(versions)) {
    std::string suffix = mayBeLong ? "_long" : "";
    add({i ? "_any" : suffix, mayBeLong ? forLongSums : kernel.plan}, version,
        i + 1 == versions.size());
  }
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
