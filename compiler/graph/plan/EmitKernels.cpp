// tw-emit-kernels: the target writes each distinct kernel once, and the host launches that.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/form/Sizes.h"
#include "compiler/graph/host/Host.h"
#include "compiler/kernel/index/IndexText.h"
#include "compiler/kernel/plan/Target.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// Equal for kernels that differ only in their operands. Expressions are unique in their pool.
auto identityOf(const Kernel &kernel, RunOp op) {
  return std::tuple(std::vector<Expr>(kernel.stores.begin(), kernel.stores.end()),
                    op.getLoopsAttr().getAsOpaquePointer(), op.getPlanAttr().getAsOpaquePointer(),
                    kernel.ordered, op.getInputs().size(), op.getNumResults(),
                    op.getSymbols().size());
}

/// Launches the first of `versions` that suits the sizes.
ValueRange launch(ImplicitLocOpBuilder &b, RunOp op, const Kernel &kernel,
                  ArrayRef<Code> versions) {
  auto valueOf = [&](const Index &index) {
    return materialize(index, b, [&](unsigned id) {
      return op.getSymbols()[id - op.getInputs().size() - op.getNumResults()];
    });
  };
  if (versions.size() > 1) {
    Value suits = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, valueOf(versions[0].mismatch),
                                        valueOf(0));
    auto branch = scf::IfOp::create(b, op.getResultTypes(), suits, true, true);
    b.setInsertionPointToEnd(branch.thenBlock());
    scf::YieldOp::create(b, launch(b, op, kernel, versions.take_front()));
    b.setInsertionPointToEnd(branch.elseBlock());
    scf::YieldOp::create(b, launch(b, op, kernel, versions.drop_front()));
    b.setInsertionPointAfter(branch);
    return branch.getResults();
  }
  SmallVector<Value> grid = llvm::map_to_vector(versions[0].grid, valueOf), bytes;
  for (const Output &output : ArrayRef(kernel.outputs).drop_front(op.getInits().size())) {
    Index bits = product(output.shape) * storageBits(output.element);
    if (bits.isConstant()) {
      bytes.push_back(valueOf(bits.ceilDiv(8)));
      continue;
    }
    // One factor at a time, so that an overflow is caught and never wraps.
    Value size = valueOf(storageBits(output.element));
    for (const Index &extent : output.shape)
      size = arith::MulIOp::create(b, size, valueOf(extent), arith::IntegerOverflowFlags::nsw);
    bytes.push_back(arith::CeilDivSIOp::create(b, size, valueOf(8)));
  }
  SmallVector<Value> integers(op.getSymbols());
  llvm::append_range(integers, llvm::map_to_vector(versions[0].extraArguments, valueOf));
  StringRef name = SymbolTable::getSymbolName(versions[0].container);
  return host::LaunchOp::create(b, op.getResultTypes(), name, grid, op.getInputs(), op.getInits(),
                                integers, bytes, nullptr)
      .getOutputs();
}

LogicalResult emit(ModuleOp module) {
  std::unique_ptr<Target> target = targetOf(module);
  Pool pool(module.getContext());
  std::map<decltype(identityOf({}, {})), std::vector<Code>> emitted;
  // The user's functions may have any name, and no kernel's may start like one.
  std::string prefix = "k";
  while (llvm::any_of(module.getOps<func::FuncOp>(), [&](func::FuncOp function) {
    StringRef name = function.getName();
    return name.consume_front(prefix) && !name.empty() && llvm::isDigit(name[0]);
  }))
    prefix += "k";
  OpBuilder codeBuilder = OpBuilder::atBlockEnd(module.getBody());
  for (RunOp op : kernelsIn(module)) {
    if (!op.getPlan())
      throw Refusal(op.getLoc(), "the kernel has no plan; run tw-plan-kernels first");
    Kernel kernel = readAnonymousKernel(op, pool);
    auto [entry, isNew] = emitted.try_emplace(identityOf(kernel, op));
    if (isNew) {
      Signature signature{unsigned(op.getInputs().size()) + op.getNumResults(),
                          unsigned(op.getSymbols().size())};
      std::string name = prefix + std::to_string(emitted.size() - 1) + "_" +
                         (kernel.plan.role.empty() ? kernel.plan.path() : kernel.plan.role);
      // A tuner that has only the module tells by this whose time a launch is.
      if (!kernel.plan.key.empty())
        name += "_" + kernel.plan.key;
      entry->second = target->emit(kernel, pool, signature, name, codeBuilder);
    }
    ImplicitLocOpBuilder b(op.getLoc(), op);
    op->replaceAllUsesWith(launch(b, op, kernel, entry->second));
    op.erase();
  }
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo emitKernels{"tw-emit-kernels",
                           "Write the code of each distinct kernel, and launch that",
                           uses<host::HostDialect, arith::ArithDialect, scf::SCFDialect>, emit};

} // namespace tw::graph
