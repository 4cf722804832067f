#include "compiler/codegen/Backend.h"
#include "compiler/codegen/Llvm.h"
#include "compiler/cpu/Masks.h"
#include "compiler/cpu/attention/OnlineAttention.h"
#include "compiler/cpu/matmul/Microkernels.h"
#include "compiler/cpu/matmul/NibbleDots.h"
#include "compiler/cpu/order/CpuOrder.h"
#include "compiler/ir/Workarounds.h"
#include "compiler/kernel/cores/Nibbles.h"
#include "compiler/kernel/cores/Siblings.h"
#include "compiler/kernel/transform/Transforms.h"
#include "support/Error.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

/// Microkernels take unsigned bytes as they are, and a few rows do not repay a pass for the sums.
bool isBestCentered(const Contraction &c) {
  auto isByte = [](Expr factor) { return storageBits(narrowed(factor).value->type) <= 8; };
  return !(isByte(c.lhs) && isByte(c.rhs)) && std::min(estimate(c.m), estimate(c.n)) > 8;
}

void emitBody(const Kernel &kernel, Emission &emission) {
  if (auto loops = kernel.plan.getIf<LoopPlan>())
    emitLoops(kernel, *loops, emission);
  else if (auto mmt4d = kernel.plan.getIf<Mmt4dPlan>())
    emitMmt4d(kernel, *mmt4d, emission);
  else if (auto dots = kernel.plan.getIf<DotsPlan>())
    emitDots(kernel, *dots, emission);
  else if (auto nibbles = kernel.plan.getIf<NibbleDotsPlan>())
    emitNibbleDots(kernel, *nibbles, emission);
  else if (auto attention = kernel.plan.getIf<AttentionPlan>())
    emitAttention(kernel, *attention, emission);
  else if (auto scan = kernel.plan.getIf<ScanPlan>())
    emitScan(kernel, *scan, emission);
  else if (auto sort = kernel.plan.getIf<SortPlan>())
    emitSort(kernel, *sort, emission);
  else
    kernel.plan.refuseKind();
}

class CpuTarget : public Backend {
public:
  CpuTarget(const Settings &settings, const Fields &forced)
      : triple(settings.triple), name(settings.cpu) {
    triple = triple.empty() ? llvm::sys::getProcessTriple() : llvm::Triple::normalize(triple);
    llvm::Triple parsed(triple);
    if (parsed.getArch() != llvm::Triple::x86_64 && parsed.getArch() != llvm::Triple::aarch64)
      throw UsageError("the triple '" + triple + "' is neither x86_64 nor aarch64");
    resolveFeatures(parsed, settings.features);

    cpu.optLevel = settings.optLevel;
    cpu.useMicrokernels = settings.useMicrokernels;
    cpu.hasFma = parsed.isAArch64() || has("fma");
    bool avx2 = has("avx2") && has("fma") && has("f16c");
    bool avx512 = avx2 && has("avx512bw") && has("avx512dq") && has("avx512vl");
    cpu.isa = avx512 ? "avx512" : avx2 ? "avx2" : has("neon") ? "neon" : "";
    cpu.features = enabled;
    cpu.forced = forced.as<Forced>();
    cpu.vectorBytes = avx512 ? 64 : has("avx") ? 32 : 16;
    cpu.vectorRegisters = avx512 || parsed.isAArch64() ? 32 : 16;
    cpu.isPortable = settings.portableMicrokernels;
    if (cpu.isPortable) {
      if (!parsed.isX86())
        throw UsageError("--ukernels=portable stands in only for x86-64 CPUs");
      triple = llvm::sys::getProcessTriple();
      name = "host";
      parsed = llvm::Triple(triple);
      enabled.clear();
      resolveFeatures(parsed, "");
      cpu.hasFma = parsed.isAArch64() || has("fma");
    }
    // AVX512-BF16 converts too, but flushes denormals.
    support = {.f16Conversions = parsed.isAArch64() || has("f16c"),
               .bf16Conversions = false,
               .fma = cpu.hasFma,
               .rounding = parsed.isAArch64() || has("sse4.1")};
  }

  std::vector<Kernel> plan(Kernel kernel, Pool &pool) const override {
    if (holdsOrder(kernel))
      return planOrder(std::move(kernel), pool, cpu);
    if (std::vector<Kernel> planned = planAttention(kernel, pool, cpu); !planned.empty())
      return planned;
    splitDividedLoops(kernel, pool);
    if (std::optional<Contraction> siblings = matchSiblings(kernel))
      return planEach(separateSiblings(kernel, pool, *siblings), pool);
    if (cpu.optLevel >= 2)
      readAsNibbles(kernel, pool);
    if (std::optional<Contraction> c = matchContraction(kernel);
        cpu.optLevel >= 2 && c && isBestCentered(*c))
      if (std::vector<Kernel> parts = removeZeroPoints(kernel, pool, *c); !parts.empty()) {
        parts.push_back(kernel);
        return planEach(parts, pool);
      }
    if (cpu.optLevel >= 2)
      for (auto planner : {planNibbleDots, planDots, planMmt4d})
        if (std::vector<Kernel> planned = planner(kernel, pool, cpu); !planned.empty())
          return planned;
    return planLoops(std::move(kernel), pool, cpu);
  }

  bool packsFilters() const override { return cpu.optLevel >= 2; }

  std::vector<Choice> choices() const override {
    return {{"n0", {4, 8, 12, 16, 24, 32, 48, 64, 128}},
            {"m0", {4, 6, 8}},
            {"kc", {128, 256, 512, 1024}},
            {"split", {2, 4, 8, 16, 32, 64}},
            {"nc", {64, 128, 256, 512}, /*isMinor=*/true},
            {"mc", {96, 384, 1536}, /*isMinor=*/true}};
  }

  std::optional<int64_t> impliedValue(const Plan &plan, StringRef choice) const override {
    return choice == "split" && plan.path() == attentionPath ? std::optional(1) : std::nullopt;
  }

  std::vector<Code> emit(const Kernel &kernel, Pool &pool, Signature signature, StringRef symbol,
                         OpBuilder &builder) const override {
    auto container = ModuleOp::create(builder, kernel.location(), symbol);
    auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.origins.front(), container.getBody());
    Type pointer = LLVM::LLVMPointerType::get(b.getContext()), word = b.getI64Type();
    auto [entry, arguments] = beginFunction(b, symbol, {word, word, pointer}, signature);
    Evaluator evaluator(b, pool, word, {.hasFma = cpu.hasFma}, arguments);
    for (const Output &output : kernel.outputs)
      evaluator.markWritten(output.buffer);
    Emission emission{evaluator, cpu, entry->getArgument(1), entry->getArgument(2),
                      entry->getArgument(3)};
    emitBody(kernel, emission);
    LLVM::ReturnOp::create(b, ValueRange());
    b.setInsertionPointToEnd(container.getBody());
    emitWorkCounter(kernel, pool, signature, symbol, b);
    KernelInfo{.plan = kernel.plan, .scratchBytes = emission.scratchBytes}.attachTo(container);
    return {{container, {emission.tasks}}};
  }

  MathSupport mathSupport() const override { return support; }

  Object compile(Operation *container, const CompileOptions &options) const override {
    auto machine = createMachine(triple, name, features, options.optLevel);
    llvm::LLVMContext context;
    std::unique_ptr<llvm::Module> module = translate(container, context, *machine);
    linkMicrokernels(*module, cpu);
    for (llvm::Function &function : *module)
      if (!function.isDeclaration()) {
        function.addFnAttr(llvm::Attribute::NoUnwind);
        function.addFnAttr("no-builtins");
        function.addFnAttr("prefer-vector-width", std::to_string(cpu.vectorBytes * 8));
      }
    optimize(*module, *machine, options.optLevel, false);
    if (has("avx512f") && worksAround(Workaround::X86NarrowingStore, container))
      hideStoreMasks(*module);
    if (has("avx") && !has("avx512f") && worksAround(Workaround::X86ConstantMask, container))
      hideLoadMasks(*module);
    Object object;
    if (options.keepAssembly)
      object.assembly = emitAssembly(*module, *machine);
    object.bytes = emitObject(*module, *machine);
    object.resources = {{"scratch_bytes", KernelInfo::of(container).scratchBytes},
                        {"object_bytes", object.bytes.size()}};
    return object;
  }

  std::vector<std::string> link(ArrayRef<Object> objects) const override {
    return {linkShared(llvm::map_to_vector(objects, [](auto &o) { return StringRef(o.bytes); }))};
  }

  Requirements requirements() const override {
    return {"cpu", triple, name, {enabled.begin(), enabled.end()}};
  }
  std::pair<StringRef, StringRef> suffixes() const override { return {".s", ".so"}; }

private:
  std::vector<Kernel> planEach(ArrayRef<Kernel> kernels, Pool &pool) const {
    std::vector<Kernel> planned;
    for (const Kernel &kernel : kernels)
      llvm::append_range(planned, plan(kernel, pool));
    return planned;
  }

  bool has(const char *feature) const { return enabled.contains(feature); }

  void resolveFeatures(const llvm::Triple &parsed, StringRef changes) {
    std::set<std::string> list;
    StringRef generic = parsed.isX86() ? "x86-64" : "generic";
    if (name == "host" &&
        parsed.getArch() == llvm::Triple(llvm::sys::getProcessTriple()).getArch()) {
      name = llvm::sys::getHostCPUName();
      for (const auto &feature : llvm::sys::getHostCPUFeatures())
        list.insert((feature.second ? "+" : "-") + feature.first().str());
    } else if (name == "host" || name == "generic") {
      name = generic;
    }
    auto known = createMachine(triple, generic, "", 0);
    const llvm::MCSubtargetInfo &all = *known->getMCSubtargetInfo();
    if (!all.isCPUStringValid(name))
      throw UsageError("LLVM knows no " + parsed.getArchName().str() + " CPU named '" + name + "'");
    features = llvm::join(list, ",");
    for (StringRef change : llvm::split(changes, ',')) {
      if (change.empty() || change == "host")
        continue;
      if (!llvm::SubtargetFeatures::hasFlag(change) ||
          llvm::none_of(all.getAllProcessorFeatures(),
                        [&](const auto &feature) { return change.drop_front() == feature.Key; }))
        throw UsageError("'" + change.str() + "' is not + or - and a CPU feature");
      features += (features.empty() ? "" : ",") + change.str();
    }
    std::unique_ptr<llvm::MCSubtargetInfo> chosen(
        known->getTarget().createMCSubtargetInfo(parsed, name, features));
    for (const llvm::SubtargetFeatureKV &feature : chosen->getEnabledProcessorFeatures())
      enabled.insert(feature.Key);
    if (parsed.isX86() && !(has("64bit") && has("sse2")))
      throw UsageError("the CPU '" + name + "' lacks 64-bit mode or SSE2");
  }

  std::string triple, name, features;
  std::set<std::string> enabled;
  Cpu cpu;
  MathSupport support{};
};

} // namespace

const TargetFamily family{
    "cpu", registerCommonDialects,
    [](const Settings &settings, const Fields &forced) -> std::unique_ptr<Target> {
      return std::make_unique<CpuTarget>(settings, forced);
    }};

} // namespace tw::cpu
