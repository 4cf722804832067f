// Ops as earlier releases of MLIR wrote them.
#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/Spellings.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tw::input {
namespace {

/// A `tensor.expand_shape` without `output_shape` is parsed by another name of the same length.
constexpr StringLiteral expandShapeName = "tensor.expand_shape";
constexpr StringLiteral oldExpandShapeName = "tensor.expand_older";

/// The maps that a name such as `linalg.batch_matmul_transpose_a` stands for.
ArrayAttr transposedMaps(StringRef name, MLIRContext *context) {
  unsigned batch = name.contains("batch");
  unsigned m = batch, n = batch + 1, k = batch + 2;
  auto map = [&](unsigned row, unsigned column) {
    return AffineMap::getMultiDimMapWithTargets(
        batch + 3, ArrayRef<unsigned>({0, row, column}).drop_front(1 - batch), context);
  };
  bool first = name.ends_with("_a");
  return Builder(context).getAffineMapArrayAttr(
      {first ? map(k, m) : map(m, k), first ? map(k, n) : map(n, k), map(m, n)});
}

template <typename Op>
ParseResult parseTransposed(OpAsmParser &parser, OperationState &state) {
  StringRef name = cast<NameLoc>(state.location).getName();
  if (Op::parse(parser, state))
    return failure();
  state.attributes.set("indexing_maps", transposedMaps(name, parser.getContext()));
  return success();
}

ParseResult parseOperandGroup(OpAsmParser &parser, OperationState &state, StringRef keyword) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  SMLoc at = parser.getCurrentLocation();
  return failure(parser.parseKeyword(keyword) || parser.parseLParen() ||
                 parser.parseOperandList(operands) || parser.parseColonTypeList(types) ||
                 parser.parseRParen() ||
                 parser.resolveOperands(operands, types, at, state.operands));
}

ParseResult parseElementwise(OpAsmParser &parser, OperationState &state) {
  return failure(
      parser.parseOptionalAttrDict(state.attributes) || parseOperandGroup(parser, state, "ins") ||
      parseOperandGroup(parser, state, "outs") || parser.parseOptionalArrowTypeList(state.types));
}

ParseResult parseExpandShape(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand source;
  ArrayAttr groups;
  Type sourceType;
  state.location = NameLoc::get(parser.getBuilder().getStringAttr(expandShapeName), state.location);
  return failure(parser.parseOperand(source) ||
                 parser.parseAttribute(groups, "reassociation", state.attributes) ||
                 parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonType(sourceType) || parser.parseKeyword("into") ||
                 parser.parseType(state.types.emplace_back()) ||
                 parser.resolveOperand(source, sourceType, state.operands));
}

constexpr Spelling spellings[] = {
    {"linalg.matmul_transpose_a", parseTransposed<linalg::MatmulOp>, "linalg.matmul"},
    {"linalg.matmul_transpose_b", parseTransposed<linalg::MatmulOp>, "linalg.matmul"},
    {"linalg.batch_matmul_transpose_a", parseTransposed<linalg::BatchMatmulOp>,
     "linalg.batch_matmul"},
    {"linalg.batch_matmul_transpose_b", parseTransposed<linalg::BatchMatmulOp>,
     "linalg.batch_matmul"},
    {"linalg.elemwise_unary", parseElementwise},
    {"linalg.elemwise_binary", parseElementwise},
    {"tensor.pack", linalg::PackOp::parse, "linalg.pack"},
    {"tensor.unpack", linalg::UnPackOp::parse, "linalg.unpack"},
    {oldExpandShapeName, parseExpandShape},
    {"arith.maxf", arith::MaximumFOp::parse, "arith.maximumf"},
    {"arith.minf", arith::MinimumFOp::parse, "arith.minimumf"},
};

/// Gives `op` another name and keeps all else.
void rename(Operation *op, StringRef name, const NamedAttrList &attributes) {
  OperationState state(NameLoc::get(op->getName().getIdentifier(), op->getLoc()), name,
                       op->getOperands(), op->getResultTypes(), attributes);
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  replace(op, OpBuilder(op).create(state)->getResults());
}

/// The generic syntax bypasses a spelling's parser, so the op arrives under its old name.
void renameGenericForm(Operation *op, const Spelling &spelling) {
  NamedAttrList attributes(op->getAttrDictionary());
  if (auto properties = dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute()))
    attributes.append(properties.getValue());
  attributes.erase("linalg.memoized_indexing_maps");
  if (spelling.name.contains("_transpose_"))
    attributes.set("indexing_maps", transposedMaps(spelling.name, op->getContext()));
  op->getContext()->getOrLoadDialect(spelling.becomes.split('.').first);
  rename(op, spelling.becomes, attributes);
}

/// linalg.fill used to convert its value to the element type.
void convertFillValue(Operation *op) {
  if (op->getNumOperands() != 2 || op->getNumResults() != 1 || op->getNumRegions() != 1)
    return;
  Value value = op->getOperand(0), output = op->getOperand(1);
  Type element = getElementTypeOrSelf(output);
  if (value.getType() == element || !value.getType().isSignlessIntOrIndexOrFloat() ||
      !element.isSignlessIntOrFloat() || output.getType() != op->getResult(0).getType() ||
      !isa<RankedTensorType>(output.getType()))
    return;
  OpBuilder builder(op);
  Location location = NameLoc::get(op->getName().getIdentifier(), op->getLoc());
  value = convertScalarToDtype(builder, location, value, element, /*isUnsignedCast=*/false);
  if (value.getType() == element)
    replace(op, linalg::FillOp::create(builder, location, value, output).getResults());
}

/// The body of a linalg.map used to have no argument for the output.
void addOutputArgument(Operation *op) {
  if (op->getNumOperands() != 0 && op->getNumRegions() == 1 && op->getRegion(0).hasOneBlock() &&
      op->getRegion(0).getNumArguments() + 1 == op->getNumOperands())
    op->getRegion(0).addArgument(getElementTypeOrSelf(op->getOperands().back()), op->getLoc());
}

void expandExpandShape(Operation *op) {
  auto attribute = op->getAttrOfType<ArrayAttr>("reassociation");
  if (op->getNumOperands() != 1 || op->getNumResults() != 1 || !attribute)
    refuse(op, "takes one tensor and its groups of dimensions");
  Value source = op->getOperand(0);
  auto sourceType = dyn_cast<RankedTensorType>(source.getType());
  auto type = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  if (!sourceType || !type || sourceType.getRank() != attribute.size())
    refuse(op, "needs ranked tensors and a group for each dimension of its source");

  auto builder = before(op);
  SmallVector<OpFoldResult> sizes = getAsIndexOpFoldResult(op->getContext(), type.getShape());
  SmallVector<ReassociationIndices> groups;
  int64_t dim = 0;
  for (auto [sourceDim, entry] : llvm::enumerate(attribute)) {
    auto members = dyn_cast<ArrayAttr>(entry);
    if (!members)
      refuse(op, "needs a list of dimensions for each group");
    ReassociationIndices &group = groups.emplace_back();
    std::optional<int64_t> dynamic;
    int64_t known = 1;
    for (Attribute member : members) {
      if (member != builder.getI64IntegerAttr(dim) || dim >= type.getRank())
        refuse(op, "must list the dimensions of its result in order");
      if (!type.isDynamicDim(dim))
        known *= type.getDimSize(dim);
      else if (std::exchange(dynamic, dim))
        refuse(op, "needs output_shape to split one dimension into two dynamic ones");
      group.push_back(dim++);
    }
    if (!dynamic)
      continue;
    if (known == 0)
      refuse(op, "needs output_shape for a dynamic size beside a size of zero");
    Value whole = tensor::DimOp::create(builder, source, static_cast<int64_t>(sourceDim));
    Value divisor = arith::ConstantIndexOp::create(builder, known);
    sizes[*dynamic] = arith::DivUIOp::create(builder, whole, divisor).getResult();
  }
  if (groups.empty() ? !type.hasStaticShape() : dim != type.getRank())
    refuse(op, "must list every dimension of its result");
  replace(op, tensor::ExpandShapeOp::create(builder, type, source, groups, sizes).getResult());
}

struct ElementwiseFunction {
  StringLiteral name, onFloats, onIntegers = "", onBooleans = onIntegers;

  /// Empty if there is no op for that type.
  StringRef opOn(Type element) const {
    if (isa<FloatType>(element))
      return onFloats;
    return element.isInteger(1) ? onBooleans : onIntegers;
  }
};

constexpr ElementwiseFunction elementwiseFunctions[] = {
    {"exp", "math.exp"},
    {"log", "math.log"},
    {"abs", "math.absf"},
    {"ceil", "math.ceil"},
    {"floor", "math.floor"},
    {"negf", "arith.negf"},
    {"reciprocal", "arith.divf"},
    {"round", "math.round"},
    {"sqrt", "math.sqrt"},
    {"rsqrt", "math.rsqrt"},
    {"square", "arith.mulf"},
    {"tanh", "math.tanh"},
    {"erf", "math.erf"},
    {"add", "arith.addf", "arith.addi", "arith.ori"},
    {"sub", "arith.subf", "arith.subi"},
    {"mul", "arith.mulf", "arith.muli", "arith.andi"},
    {"div", "arith.divf", "arith.divsi"},
    {"div_unsigned", "", "arith.divui"},
    {"max_signed", "arith.maximumf", "arith.maxsi"},
    {"min_signed", "arith.minimumf", "arith.minsi"},
    {"max_unsigned", "arith.maximumf", "arith.maxui"},
    {"min_unsigned", "arith.minimumf", "arith.minui"},
    {"powf", "math.powf"},
};

void expandElementwise(Operation *op, unsigned arity) {
  auto type = op->getNumResults() == 1 ? dyn_cast<RankedTensorType>(op->getResult(0).getType())
                                       : RankedTensorType();
  if (!type || op->getNumOperands() != arity + 1 || op->getOperand(arity).getType() != type)
    refuse(op, "takes " + Twine(arity) + " inputs and one tensor of its result's type");
  for (Type operand : op->getOperandTypes())
    if (isa<UnrankedTensorType>(operand) || !getElementTypeOrSelf(operand).isSignlessIntOrFloat())
      refuse(op, "is not supported on " + describe(operand));

  StringRef name = arity == 1 ? "exp" : "add";
  if (auto unary = op->getAttrOfType<linalg::UnaryFnAttr>("fun"); unary && arity == 1)
    name = linalg::stringifyUnaryFn(unary.getValue());
  else if (auto binary = op->getAttrOfType<linalg::BinaryFnAttr>("fun"); binary && arity == 2)
    name = linalg::stringifyBinaryFn(binary.getValue());
  else if (op->hasAttr("fun"))
    refuse(op, "has a function of the wrong kind");
  auto conversion = op->getAttrOfType<linalg::TypeFnAttr>("cast");
  bool isUnsigned = conversion && conversion.getValue() == linalg::TypeFn::cast_unsigned;

  Type element = type.getElementType();
  StringRef scalarName;
  for (const ElementwiseFunction &function : elementwiseFunctions)
    if (function.name == name)
      scalarName = function.opOn(element);
  if (scalarName.empty())
    refuse(op, "has no function '" + name + "' on " + describe(element));

  auto builder = before(op);
  auto body = [&](ImplicitLocOpBuilder &b, ValueRange arguments) -> SmallVector<Value> {
    SmallVector<Value> operands;
    if (name == "reciprocal")
      operands.push_back(arith::ConstantOp::create(b, b.getFloatAttr(element, 1)));
    for (Value argument : arguments.drop_back())
      operands.push_back(convertScalarToDtype(b, b.getLoc(), argument, element, isUnsigned));
    if (name == "square")
      operands.push_back(operands.front());
    return {createNamed(b, scalarName, operands, element)};
  };
  replace(op, createGeneric(builder, type.getRank(), op->getOperands().drop_back(),
                            op->getOperands().back(), body)
                  .getResults());
}

} // namespace

void registerOlderOps(DialectRegistry &registry) {
  registry.addExtension(
      +[](MLIRContext *, arith::ArithDialect *dialect) { addSpellings(*dialect, spellings); });
  registry.addExtension(
      +[](MLIRContext *, linalg::LinalgDialect *dialect) { addSpellings(*dialect, spellings); });
  registry.addExtension(
      +[](MLIRContext *, tensor::TensorDialect *dialect) { addSpellings(*dialect, spellings); });
}

StringRef nameForParsing(StringRef name, function_ref<StringRef()> next) {
  if (name != expandShapeName)
    return name;
  StringRef token = next();
  while (!token.empty() && token != ":" && token != "output_shape" && token != name)
    token = next();
  return token == ":" ? StringRef(oldExpandShapeName) : name;
}

std::string withSourceNames(std::string message) {
  if (size_t at = message.find(oldExpandShapeName); at != std::string::npos)
    message.replace(at, oldExpandShapeName.size(), expandShapeName);
  return message;
}

void repairOlderOps(Operation *root) {
  for (Operation *op : opsIn(root)) {
    if (isa<linalg::FillOp>(op)) {
      convertFillValue(op);
    } else if (isa<linalg::MapOp>(op)) {
      addOutputArgument(op);
    } else if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
      if (!expand.getStaticOutputShapeAttr())
        rename(op, oldExpandShapeName, op->getAttrDictionary());
    } else {
      StringRef name = op->getName().getStringRef();
      const auto *spelling = llvm::find_if(spellings, [&](auto &s) { return s.name == name; });
      if (spelling != std::end(spellings) && !spelling->becomes.empty())
        renameGenericForm(op, *spelling);
    }
  }
}

bool expandOlderOp(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == oldExpandShapeName)
    expandExpandShape(op);
  else if (name == "linalg.elemwise_unary" || name == "linalg.elemwise_binary")
    expandElementwise(op, name.ends_with("unary") ? 1 : 2);
  else
    return false;
  return true;
}

} // namespace tw::input
