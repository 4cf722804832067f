// The dialect's syntax, and what its rules share.
#include "compiler/input/linalg_ext/LinalgExt.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/input/linalg_ext/Rules.h"

using namespace mlir;

namespace tw::input::linalg_ext {
namespace {

constexpr StringLiteral dialectName = "iree_linalg_ext", yieldName = "iree_linalg_ext.yield",
                        indexName = "iree_linalg_ext.index";

/// `%a, %b : A, B`
ParseResult parseTyped(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  SMLoc at = parser.getCurrentLocation();
  return failure(parser.parseOperandList(operands) || parser.parseOptionalColonTypeList(types) ||
                 parser.resolveOperands(operands, types, at, state.operands));
}

/// `keyword(%a, %b : A, B)`, if it is there.
ParseResult parseGroup(OpAsmParser &parser, OperationState &state, StringRef keyword) {
  return failure(succeeded(parser.parseOptionalKeyword(keyword)) &&
                 (parser.parseLParen() || parseTyped(parser, state) || parser.parseRParen()));
}

/// `name(value)`, `name = value` or a bare `is_sorted`, in any order.
ParseResult parseSettings(OpAsmParser &parser, OperationState &state) {
  StringRef name;
  while (succeeded(parser.parseOptionalKeyword(
      &name, {"dimension", "dimension_map", "inclusive", "is_sorted", "unique_indices"}))) {
    Attribute value = parser.getBuilder().getUnitAttr();
    if (name == "dimension_map") {
      if (parser.parseEqual() || parser.parseAttribute(value))
        return failure();
    } else if (name != "is_sorted" &&
               (parser.parseLParen() || parser.parseAttribute(value) || parser.parseRParen())) {
      return failure();
    }
    state.attributes.set(name, value);
  }
  return success();
}

ParseResult parseOp(OpAsmParser &parser, OperationState &state) {
  Builder &b = parser.getBuilder();
  if (parser.parseOptionalAttrDict(state.attributes) || parseSettings(parser, state) ||
      parseGroup(parser, state, "ins"))
    return failure();
  auto inputs = int64_t(state.operands.size());
  if (parseGroup(parser, state, "outs"))
    return failure();
  state.attributes.set(inputCountAttrName, b.getI64IntegerAttr(inputs));
  state.attributes.set(outputCountAttrName, b.getI64IntegerAttr(state.operands.size() - inputs));
  if (parseGroup(parser, state, "index_base"))
    return failure();
  OptionalParseResult region = parser.parseOptionalRegion(*state.addRegion());
  return failure((region.has_value() && failed(*region)) ||
                 (succeeded(parser.parseOptionalArrow()) && parser.parseTypeList(state.types)));
}

ParseResult parseIndex(OpAsmParser &parser, OperationState &state) {
  int64_t loop = 0;
  if (parser.parseInteger(loop) || parser.parseOptionalAttrDict(state.attributes))
    return failure();
  state.attributes.set("dimension", parser.getBuilder().getI64IntegerAttr(loop));
  return parser.parseColonTypeList(state.types);
}

constexpr Spelling spellings[] = {
    {"iree_linalg_ext.arg_compare", parseOp},
    {"iree_linalg_ext.attention", parseOp},
    {"iree_linalg_ext.gather", parseOp},
    {"iree_linalg_ext.online_attention", parseOp},
    {"iree_linalg_ext.scan", parseOp},
    {"iree_linalg_ext.scatter", parseOp},
    {"iree_linalg_ext.sort", parseOp},
    {"iree_linalg_ext.topk", parseOp},
    {"iree_linalg_ext.topk_v2", parseOp},
    {indexName, parseIndex},
    {yieldName, parseTyped},
};

class LinalgExtDialect : public Dialect {
public:
  LinalgExtDialect(MLIRContext *context, TypeID id) : Dialect(dialectName, context, id) {
    addSpellings(*this, spellings);
  }
};

std::optional<int64_t> integerOf(Operation *op, StringRef name) {
  auto value = op->getAttrOfType<IntegerAttr>(name);
  return value && value.getType().isSignlessInteger(64) ? std::optional(value.getInt())
                                                        : std::nullopt;
}

} // namespace

Call::Call(Operation *op) : Tensors(op), op(op) {
  int64_t inputs = integerOf(op, inputCountAttrName).value_or(-1);
  int64_t outputs = integerOf(op, outputCountAttrName).value_or(-1);
  if (inputs < 0 || outputs < 0 || inputs > op->getNumOperands() - outputs)
    reject("is read only in its custom syntax");
  ins = op->getOperands().take_front(inputs);
  outs = op->getOperands().slice(inputs, outputs);
  if (!llvm::equal(outs.getTypes(), op->getResultTypes()))
    reject("needs tensors as its outs, and a result of the type of each");
}

Value Call::tensorOf(ValueRange group, size_t i) {
  if (i >= group.size())
    reject("has too few operands");
  auto type = dyn_cast<RankedTensorType>(group[i].getType());
  if (!type || !type.getElementType().isIntOrIndexOrFloat())
    reject("needs a ranked tensor of numbers, not " + describe(group[i].getType()));
  return group[i];
}

int64_t Call::axisOf(Value x) const {
  int64_t axis = integerOf(op, "dimension").value_or(-1);
  if (axis < 0 || axis >= rankOf(x))
    reject("needs one of the dimensions of " + describe(x.getType()));
  return axis;
}

bool Call::flag(StringRef name) const {
  auto value = op->getAttrOfType<BoolAttr>(name);
  if (!value)
    reject("needs " + name + "(true) or " + name + "(false)");
  return value.getValue();
}

void Call::requireShape(Value x, const Shape &shape) {
  if (rankOf(x) != int64_t(shape.size()))
    reject("needs a tensor of rank " + Twine(shape.size()) + ", not " + describe(x.getType()));
  for (auto [axis, wanted] : llvm::enumerate(shape))
    require(equal(size(x, int64_t(axis)), wanted), "operands whose sizes agree");
}

Block &Call::body(TypeRange arguments, Type result) const {
  if (op->getNumRegions() != 1 || !op->getRegion(0).hasOneBlock())
    reject("needs a region of one block");
  Block &block = op->getRegion(0).front();
  if (!llvm::equal(block.getArgumentTypes(), arguments) || block.empty() ||
      block.back().getName().getStringRef() != yieldName ||
      !llvm::equal(block.back().getOperandTypes(), TypeRange(result)))
    reject("needs a region that takes " + llvm::join(llvm::map_range(arguments, describe), ", ") +
           " and yields " + describe(result));
  return block;
}

Num Call::apply(const Nums &arguments, Value wanted) {
  Block &block = op->getRegion(0).front();
  IRMapping copies;
  for (auto [formal, actual] : llvm::zip_equal(block.getArguments(), arguments))
    copies.map(formal, actual.as(formal.getType(), b));
  for (Operation &inner : llvm::drop_end(block)) {
    if (inner.getName().getStringRef() != indexName) {
      b.clone(inner, copies);
      continue;
    }
    auto loop = uint64_t(integerOf(&inner, "dimension").value_or(-1));
    if (loop >= loopPositions.size() || inner.getNumResults() != 1 ||
        !inner.getResult(0).getType().isIndex())
      reject("has no such loop as its '" + indexName + "' asks for");
    copies.map(inner.getResult(0), loopPositions[loop].as(b.getIndexType(), b));
  }
  return {b, copies.lookupOrDefault(wanted ? wanted : yieldedBy(block))};
}

bool isUninitialised(Value x) { return x.getDefiningOp<tensor::EmptyOp>(); }

void registerSyntax(DialectRegistry &registry) {
  static SelfOwningTypeID id;
  registry.insert(id, dialectName, [](MLIRContext *context) {
    return context->getOrLoadDialect(
        dialectName, id, [&] { return std::make_unique<LinalgExtDialect>(context, id); });
  });
}

bool expand(Operation *op) {
  if (op->getName().getDialectNamespace() != dialectName)
    return false;
  auto rule = llvm::StringSwitch<Values (*)(Call &)>(op->getName().stripDialect())
                  .Case("arg_compare", lowerArgCompare)
                  .Case("attention", lowerAttention)
                  .Case("gather", lowerGather)
                  .Case("online_attention", lowerOnlineAttention)
                  .Case("scan", lowerScan)
                  .Case("scatter", lowerScatter)
                  .Case("sort", lowerSort)
                  .Cases({"topk", "topk_v2"}, lowerTopK)
                  .Default(nullptr);
  if (!rule)
    return false;
  runRule(op, [&] {
    Call call(op);
    Values results = rule(call);
    if (results.size() != call.outs.size())
      reject("needs " + Twine(results.size()) + " outs");
    for (auto [i, result] : llvm::enumerate(results))
      result = call.cast(result, typeOf(call.output(i)));
    replace(op, results);
  });
  return true;
}

} // namespace tw::input::linalg_ext
