#include "compiler/input/compat/IreeWrappers.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/parse/Limits.h"
#include "compiler/ir/Names.h"

using namespace mlir;

namespace tw::input {
namespace {

using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;

bool accept(OpAsmParser &parser, StringRef keyword) {
  return succeeded(parser.parseOptionalKeyword(keyword));
}

/// `keyword(attribute)`, if it is there.
ParseResult skipSetting(OpAsmParser &parser, StringRef keyword) {
  Attribute ignored;
  return failure(accept(parser, keyword) &&
                 (parser.parseLParen() || parser.parseAttribute(ignored) || parser.parseRParen()));
}

ParseResult skipOperands(OpAsmParser &parser, OpAsmParser::Delimiter delimiter) {
  Operands ignored;
  return parser.parseOperandList(ignored, delimiter);
}

/// `type`, then perhaps `as type` and `{sizes}`. The tensor knows its own sizes.
ParseResult parseSized(OpAsmParser &parser, Type &type) {
  SMLoc at = parser.getCurrentLocation();
  Type other;
  if (parser.parseType(type) || (accept(parser, "as") && parser.parseType(other)))
    return failure();
  if (other && other != type)
    return parser.emitError(at, "cannot change a tensor's type with 'as'");
  return failure(succeeded(parser.parseOptionalLBrace()) &&
                 (skipOperands(parser, OpAsmParser::Delimiter::None) || parser.parseRBrace()));
}

/// `%value "name" : type -> type`, where the name and the second type may be missing.
ParseResult parseIdentity(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand value;
  std::string name;
  Attribute device;
  Type type;
  if (skipSetting(parser, "on") ||
      (accept(parser, "wait") && (skipOperands(parser, OpAsmParser::Delimiter::Paren) ||
                                  parser.parseEqual() || parser.parseGreater())))
    return failure();
  accept(parser, "consume");
  if (parser.parseOperand(value))
    return failure();
  if (succeeded(parser.parseOptionalString(&name)))
    state.addAttribute(ir::nameAttrName, parser.getBuilder().getStringAttr(name));
  return failure(
      parser.parseColon() || parseSized(parser, type) ||
      parser.resolveOperand(value, type, state.operands) ||
      (succeeded(parser.parseOptionalArrow()) && parseSized(parser, type)) ||
      ((accept(parser, "to") || accept(parser, "on")) && parser.parseAttribute(device)) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
      parser.addTypeToList(type, state.types));
}

/// `join(%a, %b : A, B) => %fence : !hal.fence`
ParseResult parseJoin(OpAsmParser &parser, OperationState &state) {
  Operands values;
  Type fence;
  return failure(parser.parseKeyword("join") || parser.parseLParen() ||
                 parser.parseOperandList(values) || parser.parseColonTypeList(state.types) ||
                 parser.parseRParen() || parser.parseEqual() || parser.parseGreater() ||
                 skipOperands(parser, OpAsmParser::Delimiter::None) ||
                 parser.parseColonType(fence) ||
                 parser.resolveOperands(values, state.types, parser.getNameLoc(), state.operands));
}

/// `%a<umin = 1, udiv = 4>, %b[<umax = 8>, <umax = 9>] : A, B`
ParseResult parseAssumption(OpAsmParser &parser, OperationState &state) {
  auto parseBounds = [&] {
    return parser.parseCommaSeparatedList(OpAsmParser::Delimiter::OptionalLessGreater, [&] {
      StringRef name;
      APInt bound;
      return failure(parser.parseKeyword(&name) || parser.parseEqual() ||
                     parser.parseInteger(bound));
    });
  };
  Operands values;
  auto parseValue = [&] {
    return failure(
        parser.parseOperand(values.emplace_back()) || parseBounds() ||
        parser.parseCommaSeparatedList(OpAsmParser::Delimiter::OptionalSquare, parseBounds));
  };
  return failure(parser.parseCommaSeparatedList(parseValue) ||
                 parser.parseColonTypeList(state.types) ||
                 parser.resolveOperands(values, state.types, parser.getNameLoc(), state.operands));
}

/// `<%view : !hal.buffer_view>[0] : index`
ParseResult parseDim(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand view;
  Type type;
  IntegerAttr axis;
  return failure(
      parser.parseLess() || parser.parseOperand(view) || parser.parseColonType(type) ||
      parser.parseGreater() || parser.resolveOperand(view, type, state.operands) ||
      parser.parseLSquare() ||
      parser.parseAttribute(axis, parser.getBuilder().getIndexType(), "axis", state.attributes) ||
      parser.parseRSquare() || parser.parseColonTypeList(state.types));
}

/// The ops that make or await a fence, or find a device for one. Only their result's type is kept.
ParseResult parseFenceOp(OpAsmParser &parser, OperationState &state) {
  using Delimiter = OpAsmParser::Delimiter;
  SmallVector<Type> ignored;
  std::string flags;
  StringRef name;
  if (skipOperands(parser, Delimiter::None))
    return failure();
  while (succeeded(parser.parseOptionalKeyword(&name))) {
    if (parser.parseLParen())
      return failure();
    if (failed(parser.parseOptionalString(&flags)) && failed(parser.parseOptionalKeyword(&name)) &&
        (skipOperands(parser, Delimiter::OptionalSquare) || skipOperands(parser, Delimiter::None) ||
         parser.parseOptionalColonTypeList(ignored)))
      return failure();
    if (parser.parseRParen())
      return failure();
  }
  return parser.parseColonTypeList(state.types);
}

/// `[%workload] -> (type{sizes}) { ... } count(%x: index) -> (index, index, index) { ... }`
ParseResult parseDispatch(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::Argument> workload;
  SmallVector<Type> counts;
  auto parseResult = [&] { return parseSized(parser, state.types.emplace_back()); };
  if (skipOperands(parser, OpAsmParser::Delimiter::OptionalSquare) ||
      (succeeded(parser.parseOptionalArrow()) &&
       parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren, parseResult)) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
      parser.parseRegion(*state.addRegion()))
    return failure();
  return failure(accept(parser, "count") &&
                 (parser.parseArgumentList(workload, OpAsmParser::Delimiter::Paren, true) ||
                  parser.parseArrowTypeList(counts) ||
                  parser.parseRegion(*state.addRegion(), workload)));
}

ParseResult parseReturn(OpAsmParser &parser, OperationState &state) {
  return func::ReturnOp::parse(parser, state);
}

constexpr Spelling spellings[] = {
    {"flow.dispatch.region", parseDispatch},
    {"flow.return", parseReturn},
    {"flow.tensor.barrier", parseIdentity},
    {"flow.tensor.clone", parseIdentity},
    {"flow.tensor.transfer", parseIdentity},
    {"hal.buffer_view.dim", parseDim},
    {"hal.devices.get", parseFenceOp},
    {"hal.fence.await", parseFenceOp},
    {"hal.fence.create", parseFenceOp},
    {"hal.tensor.barrier", parseJoin},
    {"hal.tensor.export", parseIdentity},
    {"hal.tensor.import", parseIdentity},
    {"iree_tensor_ext.compute_barrier.end", parseIdentity},
    {"iree_tensor_ext.compute_barrier.start", parseIdentity},
    {"util.assume.int", parseAssumption},
    {"util.null", parseFenceOp},
};

StringRef nameOf(Operation *op) { return op ? op->getName().getStringRef() : ""; }

const Spelling *spellingOf(Operation *op) {
  const auto *found = llvm::find_if(spellings, [&](auto &s) { return s.name == nameOf(op); });
  return found == std::end(spellings) ? nullptr : found;
}

bool isHal(Type type, StringRef name) {
  auto opaque = dyn_cast<OpaqueType>(type);
  return opaque && opaque.getDialectNamespace() == "hal" && opaque.getTypeData() == name;
}

/// Gives each buffer view the type of the tensor that is imported from it or exported to it.
class Signatures {
public:
  explicit Signatures(ModuleOp module) : symbols(module) {}

  void unwrap(func::FuncOp function, unsigned depth = 0) {
    if (function.empty() || depth > maxCallDepth || !visited.insert(function).second)
      return;
    for (Operation *op : opsIn(function))
      if (auto call = dyn_cast<func::CallOp>(op))
        unwrap(call, depth);
      else if (nameOf(op) == "hal.tensor.import" && isUnary(op))
        learn(function, op->getOperand(0), op->getResult(0).getType(), op);
      else if (nameOf(op) == "hal.tensor.export" && isUnary(op))
        op->getResult(0).setType(op->getOperand(0).getType());

    SmallVector<Type> results(function.getResultTypes());
    function.walk([&](func::ReturnOp exit) {
      for (auto [i, value] : llvm::enumerate(exit.getOperands())) {
        results[i] = value.getType();
        if (nameOf(value.getDefiningOp()) == "hal.tensor.export")
          if (Attribute name = value.getDefiningOp()->getAttr(ir::nameAttrName))
            function.setResultAttr(i, ir::nameAttrName, name);
      }
    });
    function.setType(
        FunctionType::get(function.getContext(), function.front().getArgumentTypes(), results));
    BitVector fences = fencesAmong(function.getArguments());
    for (unsigned i : fences.set_bits())
      if (!function.getArgument(i).use_empty())
        refuse(function, "uses a fence in a way that is not supported");
    (void)function.eraseArguments(fences);
  }

private:
  static bool isUnary(Operation *op) {
    return op->getNumOperands() == 1 && op->getNumResults() == 1;
  }

  static BitVector fencesAmong(ValueRange values) {
    BitVector fences(values.size());
    for (auto [i, type] : llvm::enumerate(values.getTypes()))
      fences[i] = isHal(type, "fence");
    return fences;
  }

  static void learn(func::FuncOp function, Value view, Type type, Operation *user) {
    auto argument = dyn_cast<BlockArgument>(view);
    if (!argument || !argument.getOwner()->isEntryBlock() ||
        argument.getOwner()->getParentOp() != function || !isHal(view.getType(), "buffer_view"))
      return;
    view.setType(type);
    if (Attribute name = user->getAttr(ir::nameAttrName))
      function.setArgAttr(argument.getArgNumber(), ir::nameAttrName, name);
  }

  void unwrap(func::CallOp call, unsigned depth) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!callee || callee.empty())
      return;
    unwrap(callee, depth + 1);
    call->eraseOperands(fencesAmong(call.getOperands()));
    for (auto [operand, type] : llvm::zip(call.getOperands(), callee.getArgumentTypes()))
      learn(call->getParentOfType<func::FuncOp>(), operand, type, call);
    for (auto [result, type] : llvm::zip(call.getResults(), callee.getResultTypes()))
      result.setType(type);
  }

  SymbolTable symbols;
  DenseSet<Operation *> visited;
};

/// What the results of `op` are, computed just before it.
SmallVector<Value> meaningOf(Operation *op, const Spelling &spelling) {
  auto b = before(op);
  if (spelling.parse == parseDispatch) {
    if (op->getNumRegions() == 0 || !op->getRegion(0).hasOneBlock() ||
        op->getRegion(0).getNumArguments() != 0 || op->getRegion(0).front().empty() ||
        nameOf(&op->getRegion(0).front().back()) != "flow.return")
      refuse(op, "needs one block that ends in flow.return");
    return splice(b, op->getRegion(0).front(), {});
  }
  if (spelling.parse == parseDim) {
    auto axis = op->getAttrOfType<IntegerAttr>("axis");
    if (!axis || op->getNumOperands() != 1 || !isa<RankedTensorType>(op->getOperand(0).getType()))
      refuse(op, "needs a buffer view that is imported as a tensor");
    return {tensor::DimOp::create(b, op->getOperand(0), axis.getValue().getSExtValue())};
  }
  // Its status: the wait has succeeded.
  if (spelling.name == "hal.fence.await")
    return {integerConstant(b, b.getI32Type(), 0)};
  return op->getOperands();
}

} // namespace

ArrayRef<Spelling> wrapperSpellings() { return spellings; }

bool removeIreeWrappers(ModuleOp module) {
  auto isWrapper = [](Operation *op) { return spellingOf(op) && nameOf(op) != "flow.return"; };
  auto wrappers = llvm::filter_to_vector(opsIn(module), isWrapper);
  if (wrappers.empty())
    return false;
  Signatures signatures(module);
  for (auto function : module.getOps<func::FuncOp>())
    signatures.unwrap(function);
  for (Operation *op : wrappers) {
    if (op->use_empty() && op->getNumRegions() == 0) {
      op->erase();
      continue;
    }
    SmallVector<Value> values = meaningOf(op, *spellingOf(op));
    if (!llvm::equal(ValueRange(values).getTypes(), op->getResultTypes()))
      refuse(op, "is supported only where it passes values on as they are");
    replace(op, values);
  }
  return true;
}

} // namespace tw::input
