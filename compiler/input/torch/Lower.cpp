// tw-lower-torch: applies the rules, and checks the symbolic sizes of each function's arguments.
#include "compiler/input/Rewriting.h"
#include "compiler/input/torch/Mutation.h"
#include "compiler/input/torch/Rules.h"
#include "compiler/input/torch/SmallFloats.h"
#include "compiler/input/torch/Storage.h"
#include "compiler/input/torch/Torch.h"
#include "compiler/ir/Tw.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

constexpr StringLiteral symbolOpName = "torch.symbolic_int";
constexpr StringLiteral bindingOpName = "torch.bind_symbolic_shape";

StringRef nameOf(Operation *op) { return op->getName().getStringRef(); }

bool isTorch(Operation *op) {
  StringRef dialect = op->getName().getDialectNamespace();
  return dialect == "torch" || dialect == "torch_c";
}

const Rule *ruleFor(Operation *op) {
  static const llvm::StringMap<const Rule *> table = [] {
    llvm::StringMap<const Rule *> all;
    for (ArrayRef<Rule> rules :
         {convolutionRules(), creationRules(), elementwiseRules(), indexingRules(), matmulRules(),
          normRules(), orderRules(), poolingRules(), reductionRules(), resizeRules(), scalarRules(),
          sliceRules(), viewRules()})
      for (const Rule &rule : rules)
        for (StringRef name : llvm::split(rule.names, ' '))
          all[name] = &rule;
    return all;
  }();
  StringRef name = nameOf(op);
  if (!name.consume_front("torch.aten."))
    name.consume_front("torch.");
  return table.lookup(name);
}

/// These ops are read by the rules that use them, and then dropped.
bool isPassive(Operation *op) {
  return llvm::is_contained<StringRef>({listOpName, symbolOpName, bindingOpName,
                                        "torch.constant.none", "torch.constant.str",
                                        "torch.constant.device"},
                                       nameOf(op));
}

/// Exports keep much that nothing uses. An op without results, or one that works in place, as
/// `add_` does, is there for its effect.
void eraseDead(std::vector<Operation *> &ops) {
  for (Operation *&op : llvm::reverse(ops)) {
    if (nameOf(op) == bindingOpName && op->getNumOperands() > 0 &&
        isa<BlockArgument>(op->getOperand(0)))
      continue;
    StringRef stem = Call(op).stem();
    bool hasEffect = op->getNumResults() == 0 || (stem.ends_with("_") && !stem.ends_with("__"));
    if (nameOf(op) == bindingOpName || (op->use_empty() && !hasEffect && !op->getNumRegions()))
      std::exchange(op, nullptr)->erase();
  }
  std::erase(ops, nullptr);
}

void refuseUnsupported(ArrayRef<Operation *> ops) {
  llvm::MapVector<StringRef, SmallVector<Operation *>> missing;
  for (Operation *op : ops)
    if ((!isPassive(op) && !ruleFor(op)) || op->getNumRegions() != 0)
      missing[nameOf(op)].push_back(op);
  if (missing.empty())
    return;
  SmallVector<std::string> entries;
  for (auto &[name, uses] : missing) {
    auto place = uses[0]->getLoc()->findInstanceOf<FileLineColLoc>();
    entries.push_back(llvm::formatv("'{0}' ({1} {2} line {3})", name, uses.size(),
                                    uses.size() == 1 ? "use, at" : "uses, the first at",
                                    place ? place.getLine() : 0));
  }
  throw Refusal(missing.front().second[0]->getLoc(),
                Twine(missing.size()) + (missing.size() == 1 ? " torch op is" : " torch ops are") +
                    " not supported: " + llvm::join(entries, ", "));
}

/// The sizes that symbols stand for, as the arguments of functions reveal them.
class Symbols {
public:
  void bind(Call &c) {
    Value tensor = c.tensor(0);
    auto sizes = c.op->getAttrOfType<AffineMapAttr>("shape_expressions");
    if (!sizes || sizes.getValue().getNumResults() != rankOf(tensor) ||
        sizes.getValue().getNumSymbols() + 1 != c.op->getNumOperands())
      reject("needs an expression for each dimension, and an operand for each symbol");
    for (auto [axis, expression] : llvm::enumerate(sizes.getValue().getResults())) {
      Num size = c.size(tensor, int64_t(axis));
      solve(c, expression, size);
      if (std::optional<Num> stated = evaluate(c, expression))
        c.require(equal(size, *stated), "dimension " + Twine(axis) + " of argument " +
                                            Twine(cast<BlockArgument>(tensor).getArgNumber()) +
                                            " to have the size that the export states");
    }
  }

  void replaceUses() {
    for (auto [symbol, size] : known)
      symbol.replaceAllUsesWith(size);
  }

private:
  /// Learns the symbol of `a * symbol + b`.
  void solve(Call &c, AffineExpr expression, const Num &size) {
    if (auto binary = dyn_cast<AffineBinaryOpExpr>(expression)) {
      auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
      if (constant && binary.getKind() == AffineExprKind::Add)
        solve(c, binary.getLHS(), size - constant.getValue());
      else if (constant && binary.getKind() == AffineExprKind::Mul)
        solve(c, binary.getLHS(), size / constant.getValue());
    } else if (auto symbol = dyn_cast<AffineSymbolExpr>(expression)) {
      Value value = c.operand(1 + symbol.getPosition());
      Operation *declared = value.getDefiningOp();
      if (!declared || nameOf(declared) != symbolOpName || known.contains(value))
        return;
      known[value] = size.as(c.b.getI64Type(), c.b);
      auto bound = [&](StringRef name, int64_t usual) {
        auto given = declared->getAttrOfType<IntegerAttr>(name);
        return given && given.getType().isSignlessInteger(64) ? given.getInt() : usual;
      };
      // The exporter writes a least size of 2 where there is no bound, and accepts 0 and 1 then.
      int64_t least = bound("min_val", 0) > 2 ? bound("min_val", 0) : 0;
      int64_t most = bound("max_val", INT64_MAX);
      if (least > 0 || most < INT32_MAX)
        c.require((size >= least) & (size <= most),
                  "a size from " + Twine(least) + " to " + Twine(most));
    }
  }

  std::optional<Num> evaluate(Call &c, AffineExpr expression) {
    if (auto constant = dyn_cast<AffineConstantExpr>(expression))
      return constant.getValue();
    if (auto symbol = dyn_cast<AffineSymbolExpr>(expression)) {
      Value size = known.lookup(c.operand(1 + symbol.getPosition()));
      return size ? std::optional(Num(c.b, size)) : std::nullopt;
    }
    auto binary = dyn_cast<AffineBinaryOpExpr>(expression);
    if (!binary)
      return std::nullopt;
    std::optional<Num> a = evaluate(c, binary.getLHS()), b = evaluate(c, binary.getRHS());
    if (!a || !b)
      return std::nullopt;
    switch (expression.getKind()) {
    case AffineExprKind::Add:
      return *a + *b;
    case AffineExprKind::Mul:
      return *a * *b;
    case AffineExprKind::FloorDiv:
      return *a / *b;
    case AffineExprKind::CeilDiv:
      return ceilDiv(*a, *b);
    default:
      return *a % *b;
    }
  }

  llvm::MapVector<Value, Value> known;
};

void lower(Call &c) {
  Operation *previous = c.op->getPrevNode();
  Results results = ruleFor(c.op)->lower(c);
  for (OpResult stated : c.op->getResults()) {
    if (stated.use_empty())
      continue;
    unsigned number = stated.getResultNumber();
    Value made = number < results.size() ? results[number] : nullptr;
    if (!made)
      reject("is not supported where its result " + Twine(number) + " is used");
    auto type = dyn_cast<RankedTensorType>(stated.getType());
    if (type && isa<RankedTensorType>(made.getType()))
      made = c.cast(made, type);
    if (made.getType() != stated.getType() && !isa<OpaqueType>(stated.getType()))
      reject("gives a " + describe(made.getType()) + ", not a " + describe(stated.getType()));
    stated.replaceAllUsesWith(made);
  }
  narrowAsPyTorch(previous, c.op);
  c.op->erase();
}

std::vector<Operation *> torchOpsIn(ModuleOp module) {
  std::vector<Operation *> ops = opsIn(module);
  std::erase_if(ops, std::not_fn(isTorch));
  return ops;
}

void apply(Operation *op, function_ref<void(Call &)> action) {
  Call call(op);
  runRule(op, [&] { action(call); });
}

LogicalResult run(ModuleOp module) {
  if (!module.getContext()->getLoadedDialect("torch") &&
      !module.getContext()->getLoadedDialect("torch_c"))
    return success();
  removeMutation(module);
  std::vector<Operation *> ops = torchOpsIn(module);
  eraseDead(ops);
  refuseUnsupported(ops);
  checkStorageReads(ops);

  Symbols symbols;
  for (Operation *op : ops)
    if (nameOf(op) == bindingOpName)
      apply(op, [&](Call &c) { symbols.bind(c); });
  symbols.replaceUses();
  for (Operation *op : ops)
    if (!isPassive(op))
      apply(op, lower);
  ops = torchOpsIn(module);
  for (Operation *op : llvm::reverse(ops)) {
    if (!op->use_empty())
      refuse(op, nameOf(op) == symbolOpName ? "is not the size of any argument"
                                            : "gives a value that only torch ops can use");
    op->erase();
  }
  return verify(module);
}

} // namespace

const PassInfo lowerPass{
    "tw-lower-torch", "Rewrite torch ops as linalg, tensor and tw ops",
    uses<affine::AffineDialect, arith::ArithDialect, cf::ControlFlowDialect, linalg::LinalgDialect,
         mlir::math::MathDialect, scf::SCFDialect, tensor::TensorDialect, ir::TwDialect>,
    run};

} // namespace tw::input::torch
