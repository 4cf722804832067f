// Runs the pipeline, compiles the kernels side by side and assembles the module.
#include "compiler/driver/Compiler.h"

#include "compiler/amdgcn/Direct.h"
#include "compiler/codegen/Backend.h"
#include "compiler/driver/KernelFiles.h"
#include "compiler/driver/Launchers.h"
#include "compiler/driver/Pipeline.h"
#include "compiler/driver/Plans.h"
#include "compiler/driver/SetTarget.h"
#include "compiler/graph/Passes.h"
#include "compiler/input/Input.h"
#include "compiler/ir/Parallel.h"
#include "compiler/ir/Workarounds.h"
#include "support/Error.h"
#include "support/Files.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/ThreadPool.h"

using namespace mlir;

namespace tw::driver {
namespace {

class Compilation {
public:
  Compilation(const Source &source, const Options &options)
      : source(source), options(options), threads(llvm::hardware_concurrency(options.threads)),
        context(MLIRContext::Threading::DISABLED) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    if (options.threads != 1)
      context.setThreadPool(threads);
  }

  format::ModuleT run() {
    format::ModuleT result;
    onSource([&] {
      if (isKernelFile(*module)) {
        if (!StringRef(codegen::backendOf(*module)->requirements().name).starts_with("gfx"))
          throw Error(source.name,
                      "kernels in the LLVM dialect need an AMD target, as in --target=gfx942");
        prepareKernelFile(*module);
        runPasses(&codegen::flattenControlFlow);
        compileKernels(result, false);
        writeLaunchers(*module, result);
      } else {
        runPasses(pipeline());
        graph::writeHostProgram(*module, compileKernels(result, true), result);
      }
      warnOfDeclinedChoices(*module, options);
    });
    return result;
  }

  std::vector<KernelPlans> listPlans() {
    std::vector<KernelPlans> kernels;
    onSource([&] {
      if (isKernelFile(*module))
        return;
      for (const PassInfo *pass : pipeline()) {
        if (pass == &graph::planKernels)
          break;
        runPass(*pass);
      }
      kernels = plansOf(*module, source.name);
    });
    return kernels;
  }

private:
  /// Parses the source, and gives what `work` throws a place in it.
  void onSource(function_ref<void()> work) {
    // Bad options are reported before a bad program.
    setTarget(*OwningOpRef(ModuleOp::create(UnknownLoc::get(&context))), options);
    module = input::parse(context, source.name, source.bytes);
    setTarget(*module, options);
    ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) { record(diagnostic); });
    if (!options.dumpDir.empty())
      makeFolder(options.dumpDir);
    for (const WorkaroundInfo &row : workarounds())
      if (options.report && !worksAround(row.id, *module))
        options.report(llvm::formatv("warning: the workaround {0} is off, and {1} {2}", row.name,
                                     row.versions, row.fault));
    show("tw-set-target");
    try {
      work();
    } catch (const Refusal &refusal) {
      throw Error(placeOrFile(refusal.location), refusal.what());
    } catch (const Error &error) {
      if (error.hasPlace())
        throw;
      throw Error(source.name, error.cause());
    }
  }

  std::string placeOrFile(Location location) const {
    std::string place = placeOf(location);
    return place.empty() ? source.name : place;
  }

  void record(Diagnostic &diagnostic) {
    std::string place = placeOrFile(diagnostic.getLocation()), text = diagnostic.str();
    text = text.substr(0, text.find('\n'));
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error) {
      if (!firstError)
        firstError = {place, text};
    } else if (options.report) {
      bool warns = diagnostic.getSeverity() == DiagnosticSeverity::Warning;
      options.report(place + (warns ? ": warning: " : ": remark: ") + text);
    }
  }

  void runPasses(ArrayRef<const PassInfo *> passes) {
    bool isDirect = (*module)->hasAttr(amdgcn::chipAttrName);
    for (auto [done, pass] : llvm::enumerate(passes)) {
      if (options.progress)
        options.progress("compiling: pass", done, passes.size());
      if (pass == &graph::planKernels)
        warnOfUnusedTuning(*module, options);
      if (!isDirect || pass != &codegen::flattenControlFlow)
        runPass(*pass);
    }
    if (!isDirect || (!options.printIrAfterAll && options.dumpDir.empty()))
      return;
    // The direct backend keeps its programs in memory, so its stages are shown on a copy.
    OwningOpRef<ModuleOp> original = std::exchange(module, module->clone());
    for (const PassInfo *pass : amdgcn::passes())
      runPass(*pass);
    module = std::move(original);
  }

  void loadDialectsOf(const PassInfo &pass) {
    DialectRegistry needed;
    pass.dialects(needed);
    context.appendDialectRegistry(needed);
    for (StringRef name : needed.getDialectNames())
      context.getOrLoadDialect(name);
  }

  void runPass(const PassInfo &pass) {
    loadDialectsOf(pass);
    if (failed(pass.run(*module))) {
      if (!firstError)
        throw InternalError(pass.name.str() + " failed and gave no reason");
      throw Error(firstError->first, firstError->second);
    }
    // What a pass accepts is the user's business, but what it makes is ours. Checking after each
    // one would double the time, so that is for those who look at the IR.
    bool checks = options.printIrAfterAll || !options.dumpDir.empty() ||
                  &pass == &graph::formKernels || &pass == &codegen::convertToLlvm;
    if (checks && failed(verify(*module)))
      throw InternalError(pass.name.str() + " made invalid IR for " + firstError->first + ": " +
                          firstError->second);
    show(pass.name);
  }

  void show(StringRef pass) {
    if (!options.printIrAfterAll && options.dumpDir.empty())
      return;
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream, OpPrintingFlags().assumeVerified());
    if (options.printIrAfterAll)
      llvm::errs() << "// -----// IR Dump After " << pass << " (" << pass << ") //----- //\n"
                   << text << "\n\n";
    dump(llvm::formatv("{0,0+2}-{1}.mlir", stage++, pass), text);
  }

  void dump(const std::string &name, const std::string &bytes) const {
    if (!options.dumpDir.empty())
      writeFile(options.dumpDir + "/" + name, bytes);
  }

  std::unique_ptr<format::KernelT> describe(Operation *container, const codegen::Object &object) {
    codegen::KernelInfo info = codegen::KernelInfo::of(container);
    auto kernel = std::make_unique<format::KernelT>();
    kernel->name = SymbolTable::getSymbolName(container).str();
    if (info.workgroupSize)
      kernel->workgroup_size = {uint32_t(info.workgroupSize)};
    kernel->shared_bytes = info.sharedBytes;
    kernel->scratch_bytes = info.scratchBytes;
    if (info.isPersistent)
      kernel->persistent_cluster = info.clusterSize;
    for (const codegen::TensorMap &map : info.tensorMaps)
      kernel->tensor_maps.push_back(std::make_unique<format::TensorMapT>(format::TensorMapT{
          {}, map.argument, map.elementBytes, map.swizzleBytes, map.box, map.steps}));

    format::KernelReportT &report = *(kernel->report = std::make_unique<format::KernelReportT>());
    report.source = placeOrFile(container->getLoc());
    container->getLoc()->walk([&](Location location) {
      auto named = dyn_cast<NameLoc>(location);
      if (named && named.getName() != "tensor.empty" && named.getName() != "arith.constant")
        report.ops.push_back(named.getName().str());
      return named ? WalkResult::skip() : WalkResult::advance();
    });
    report.path = info.plan.path();
    report.reason = info.plan.reason;
    report.plan = info.choices().describe();
    report.instruction = info.plan.instruction;
    for (const auto &[name, value] : object.resources)
      report.resources.push_back(
          std::make_unique<format::ResourceT>(format::ResourceT{.name = name, .value = value}));
    return kernel;
  }

  SmallVector<StringAttr> compileKernels(format::ModuleT &result, bool arePlanned) {
    std::unique_ptr<codegen::Backend> backend = codegen::backendOf(*module);
    codegen::Requirements needs = backend->requirements();
    result.target = std::make_unique<format::TargetT>(format::TargetT{
        .name = needs.name, .triple = needs.triple, .cpu = needs.cpu, .features = needs.features});

    SmallVector<Operation *> containers = codegen::containersOf(*module);
    if (containers.empty())
      return {};
    std::vector<codegen::Object> objects(containers.size());
    std::atomic<size_t> begun = 0;
    forEachInParallel(&context, containers.size(), [&](size_t i) {
      if (options.progress)
        options.progress("compiling: kernel", begun++, containers.size());
      objects[i] = backend->compile(containers[i], {options.codegenOpt, !options.dumpDir.empty()});
    });

    std::vector<std::string> binaries = backend->link(objects);
    auto [assemblySuffix, binarySuffix] = backend->suffixes();
    SmallVector<StringAttr> names;
    for (auto [i, container] : llvm::enumerate(containers)) {
      names.push_back(SymbolTable::getSymbolName(container));
      if (arePlanned) {
        result.kernels.push_back(describe(container, objects[i]));
        result.kernels.back()->binary_index = binaries.size() == 1 ? 0 : i;
      }
      dump(names.back().str() + assemblySuffix.str(), objects[i].assembly);
    }
    for (auto [i, binary] : llvm::enumerate(binaries)) {
      result.binaries.push_back(std::make_unique<format::BinaryT>());
      result.binaries.back()->data.assign(binary.begin(), binary.end());
      dump((binaries.size() == names.size() ? names[i].str() : "kernels") + binarySuffix.str(),
           binary);
    }
    return names;
  }

  const Source &source;
  const Options &options;
  llvm::DefaultThreadPool threads;
  MLIRContext context;
  OwningOpRef<ModuleOp> module;
  std::optional<std::pair<std::string, std::string>> firstError;
  unsigned stage = 0;
};

} // namespace

format::ModuleT compile(const Source &source, const Options &options) {
  return Compilation(source, options).run();
}

std::vector<KernelPlans> listPlans(const Source &source, const Options &options) {
  return Compilation(source, options).listPlans();
}

} // namespace tw::driver
