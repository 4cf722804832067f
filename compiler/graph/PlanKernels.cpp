// tw-plan-kernels and tw-emit-kernels: the two places where the graph asks the target.
#include "compiler/graph/Host.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/Sizes.h"
#include "compiler/kernel/Analysis.h"
#include "compiler/kernel/IndexText.h"
#include "compiler/kernel/Target.h"
#include "compiler/kernel/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// Products with more multiply-adds than this are worth a remark on the plain path.
constexpr double largeContraction = 1 << 24;

SmallVector<RunOp> kernelsOf(ModuleOp module) {
  SmallVector<RunOp> kernels;
  module.walk([&](RunOp op) { kernels.push_back(op); });
  return kernels;
}

void remarkIfSlow(const Kernel &kernel) {
  std::optional<Contraction> product = matchContraction(kernel);
  if (kernel.plan.path() == "plain" && product && product->multiplyAdds() > largeContraction)
    emitRemark(kernel.origins.front())
        << "this contraction takes the plain path: " << kernel.plan.word("reason");
}

LogicalResult plan(ModuleOp module) {
  std::unique_ptr<Target> target = targetOf(module);
  for (RunOp op : kernelsOf(module)) {
    if (op.getPlan())
      continue;
    Pool pool(module.getContext());
    Kernel whole = readKernel(op, pool);
    OpBuilder builder(op);
    for (Kernel &part : widenSubByteOutputs(whole, pool))
      for (const Kernel &planned : target->plan(std::move(part), pool)) {
        remarkIfSlow(planned);
        writeKernel(planned, pool, builder);
      }
    op->replaceAllUsesWith(llvm::map_to_vector(
        whole.outputs, [&](const Output &output) { return pool.valueOf(output.buffer); }));
    op.erase();
  }
  tidyHostProgram(module);
  return success();
}

/// Equal for kernels that differ only in their operands. Expressions are unique in their pool.
auto identityOf(const Kernel &kernel, RunOp op) {
  return std::tuple(std::vector<Expr>(kernel.stores.begin(), kernel.stores.end()),
                    op.getLoopsAttr().getAsOpaquePointer(), op.getPlanAttr().getAsOpaquePointer(),
                    kernel.ordered, op.getInputs().size(), op.getNumResults(),
                    op.getSymbols().size());
}

LogicalResult emit(ModuleOp module) {
  std::unique_ptr<Target> target = targetOf(module);
  Pool pool(module.getContext());
  std::map<decltype(identityOf({}, {})), Code> emitted;
  OpBuilder codeBuilder = OpBuilder::atBlockEnd(module.getBody());
  for (RunOp op : kernelsOf(module)) {
    if (!op.getPlan())
      throw Refusal(op.getLoc(), "the kernel has no plan; run tw-plan-kernels first");
    Kernel kernel = readAnonymousKernel(op, pool);
    Signature signature{unsigned(op.getInputs().size()) + op.getNumResults(),
                        unsigned(op.getSymbols().size())};
    auto [entry, isNew] = emitted.try_emplace(identityOf(kernel, op));
    Code &code = entry->second;
    if (isNew) {
      std::string name = "k" + std::to_string(emitted.size() - 1) + "_" +
                         kernel.plan.word(kernel.plan.has("role") ? "role" : "path");
      while (module.lookupSymbol(name))
        name += "_";
      code = target->emit(kernel, pool, signature, name, codeBuilder);
    }

    ImplicitLocOpBuilder b(op.getLoc(), op);
    auto valueOf = [&](const Index &index) {
      return materialize(index, b, [&](unsigned id) { return op.getSymbols()[id - signature.buffers]; });
    };
    SmallVector<Value> grid = llvm::map_to_vector(code.grid, valueOf), bytes;
    for (const Output &output : ArrayRef(kernel.outputs).drop_front(op.getInits().size())) {
      // One factor at a time, so that an overflow is caught and never wraps.
      Value bits = valueOf(storageBits(output.element));
      for (const Index &size : output.shape)
        bits = arith::MulIOp::create(b, bits, valueOf(size), arith::IntegerOverflowFlags::nsw);
      bool isStatic = llvm::all_of(output.shape, [](const Index &size) { return size.isConstant(); });
      bytes.push_back(isStatic ? valueOf((product(output.shape) * storageBits(output.element)).ceilDiv(8))
                               : arith::CeilDivSIOp::create(b, bits, valueOf(8)));
    }
    op->replaceAllUsesWith(host::LaunchOp::create(
        b, op.getResultTypes(), SymbolTable::getSymbolName(code.container).getValue(), grid,
        op.getInputs(), op.getInits(), op.getSymbols(), bytes, nullptr));
    op.erase();
  }
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo planKernels{"tw-plan-kernels",
                           "Choose how each kernel runs, adding kernels that pack or split",
                           uses<KernelDialect>, plan};

const PassInfo emitKernels{"tw-emit-kernels",
                           "Write the code of each distinct kernel, and launch that",
                           uses<host::HostDialect, arith::ArithDialect>, emit};

} // namespace tw::graph
