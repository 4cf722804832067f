// tw-inline: copies every callee into the exported functions and drops the rest. The result is
// measured before anything is copied, so a program that would explode is refused at once.
#include "compiler/input/Rewriting.h"
#include "compiler/input/parse/Limits.h"
#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::input {
namespace {

class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols(module) {}

  /// Checks that the calls in `root` can be inlined within the limits.
  void admit(func::FuncOp root) {
    measure(root, 0);
    root.walk([&](func::CallOp call) {
      added = llvm::SaturatingAdd(added, extents[calleeOf(call)].ops);
      if (added > maxOpsAddedByInlining && !culprit)
        culprit = call;
    });
    if (culprit)
      refuse(culprit, "makes inlining add more than " + Twine(maxOpsAddedByInlining) + " ops");
  }

  void inlineCalls(func::FuncOp root) {
    SmallVector<func::CallOp> calls;
    auto collect = [&](func::CallOp call) { calls.push_back(call); };
    root.walk(collect);
    while (!calls.empty()) {
      func::CallOp call = calls.pop_back_val();
      Block &body = calleeOf(call).front();
      IRMapping mapping;
      mapping.map(body.getArguments(), call.getOperands());
      OpBuilder builder(call);
      for (Operation &op : body.without_terminator())
        builder.clone(op, mapping)->walk(collect);
      replace(call, llvm::map_to_vector(body.back().getOperands(),
                                        [&](Value value) { return mapping.lookup(value); }));
    }
  }

private:
  /// A function with its calls inlined. `ops` stays zero while it is being measured.
  struct Extent {
    uint64_t ops = 0;
    unsigned regionDepth = 0;
    unsigned callDepth = 0;
  };

  func::FuncOp calleeOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCalleeAttr().getAttr());
  }

  Extent measure(func::FuncOp function, unsigned callers) {
    if (auto [known, isNew] = extents.try_emplace(function); !isNew)
      return known->second;
    if (!function.getBody().hasOneBlock() || !isa<func::ReturnOp>(function.front().back()))
      refuse(function, "must be one block that returns");
    Extent extent;
    for (Operation *op : opsIn(function)) {
      unsigned depth = 0;
      for (Operation *parent = op; parent != function; parent = parent->getParentOp())
        ++depth;
      Extent inner{1};
      if (auto call = dyn_cast<func::CallOp>(op)) {
        inner = measureCall(call, callers);
        depth += inner.regionDepth - 1;
      }
      if (depth > maxRegionDepth)
        throw Refusal(op->getLoc(), "regions nest more than " + Twine(maxRegionDepth) +
                                        " deep once calls and branches are expanded");
      extent = {llvm::SaturatingAdd(extent.ops, inner.ops), std::max(extent.regionDepth, depth),
                std::max(extent.callDepth, inner.callDepth)};
    }
    return extents[function] = extent;
  }

  Extent measureCall(func::CallOp call, unsigned callers) {
    func::FuncOp callee = calleeOf(call);
    if (!callee || callee.empty())
      refuse(call, "calls @" + call.getCallee() + ", which has no body in this file");
    Extent extent = callers < maxCallDepth ? measure(callee, callers + 1) : Extent{1, 0, callers};
    if (extent.ops == 0)
      refuse(call, "calls @" + call.getCallee() + " recursively, which is not supported");
    if (++extent.callDepth > maxCallDepth)
      refuse(call, "nests calls more than " + Twine(maxCallDepth) + " deep");
    return extent;
  }

  SymbolTable symbols;
  DenseMap<Operation *, Extent> extents;
  uint64_t added = 0;
  Operation *culprit = nullptr;
};

LogicalResult run(ModuleOp module) {
  SmallVector<func::FuncOp> roots, others;
  for (auto function : module.getOps<func::FuncOp>()) {
    bool isRoot = function.isPublic() || function->hasAttr(ir::initializerAttrName);
    if (isRoot)
      roots.push_back(function);
    else
      others.push_back(function);
  }
  Inliner inliner(module);
  for (func::FuncOp root : roots)
    inliner.admit(root);
  for (func::FuncOp root : roots)
    inliner.inlineCalls(root);
  for (func::FuncOp function : others)
    function.erase();
  return success();
}

} // namespace

const PassInfo inlinePass{"tw-inline", "Inline every call and drop the private functions", uses<>,
                          run};

} // namespace tw::input
