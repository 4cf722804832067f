// The syntax of the `torch` and `torch_c` dialects.
//
// Tensors and numbers parse straight into builtin types, so torch and linalg code mix freely. Ops
// stay unregistered: one that has no rule still parses, and is reported with all the others.
#include "compiler/input/torch/Mutation.h"
#include "compiler/input/torch/Torch.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;

ParseResult resolve(OpAsmParser &parser, const Operands &operands, ArrayRef<Type> types,
                    OperationState &state) {
  return parser.resolveOperands(operands, types, parser.getNameLoc(), state.operands);
}

/// `%a, %b : A, B -> C, D`, in which the types may be in brackets, and `to` may be the arrow.
ParseResult parseUsual(OpAsmParser &parser, OperationState &state) {
  Operands operands;
  SmallVector<Type, 4> types;
  if (parser.parseOperandList(operands) || parser.parseOptionalAttrDict(state.attributes))
    return failure();
  if (failed(parser.parseOptionalColon()))
    return resolve(parser, operands, types, state);
  if (succeeded(parser.parseOptionalLParen())) {
    if (failed(parser.parseOptionalRParen()) &&
        (parser.parseTypeList(types) || parser.parseRParen()))
      return failure();
  } else if (parser.parseTypeList(operands.empty() ? state.types : types)) {
    return failure();
  }
  if (succeeded(parser.parseOptionalArrow()) || succeeded(parser.parseOptionalKeyword("to"))) {
    bool bracketed = succeeded(parser.parseOptionalLParen());
    if ((!bracketed || failed(parser.parseOptionalRParen())) &&
        (parser.parseTypeList(state.types) || (bracketed && parser.parseRParen())))
      return failure();
  }
  return resolve(parser, operands, types, state);
}

/// `"name"(%a, %b) : (A, B) -> C`, which is read as the op of that name.
ParseResult parseOperator(OpAsmParser &parser, OperationState &state) {
  std::string name;
  Operands operands;
  FunctionType type;
  if (parser.parseString(&name) ||
      parser.parseOperandList(operands, OpAsmParser::Delimiter::Paren) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type))
    return failure();
  if (!llvm::all_of(name, llvm::isPrint))
    return parser.emitError(parser.getNameLoc(), "needs a name that can be printed");
  state.name =
      OperationName(name.starts_with("torch.") ? name : "torch." + name, parser.getContext());
  state.addTypes(type.getResults());
  return resolve(parser, operands, type.getInputs(), state);
}

Type opaque(MLIRContext *context, StringRef name) {
  return OpaqueType::get(StringAttr::get(context, "torch"), name);
}

ParseResult parseConstant(OpAsmParser &parser, OperationState &state) {
  Builder &b = parser.getBuilder();
  StringRef kind = state.name.getStringRef().rsplit('.').second;
  Attribute value = b.getUnitAttr();
  Type type = b.getNoneType();
  if (kind == "int") {
    int64_t integer = 0;
    if (parser.parseInteger(integer))
      return failure();
    value = b.getI64IntegerAttr(integer);
  } else if (kind == "float") {
    double real = 0;
    if (parser.parseFloat(real))
      return failure();
    value = b.getF64FloatAttr(real);
  } else if (kind != "none" && parser.parseAttribute(value)) {
    return failure();
  }
  if (isa<IntegerAttr, FloatAttr>(value))
    type = cast<TypedAttr>(value).getType();
  else if (kind != "none")
    type = opaque(b.getContext(), kind == "device" ? "Device" : "str");
  state.addAttribute("value", value);
  state.addTypes(type);
  return parser.parseOptionalAttrDict(state.attributes);
}

ParseResult parseLiteral(OpAsmParser &parser, OperationState &state) {
  Attribute value;
  return failure(parser.parseLParen() || parser.parseAttribute(value, "value", state.attributes) ||
                 parser.parseRParen() || parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonTypeList(state.types));
}

ParseResult parseSymbol(OpAsmParser &parser, OperationState &state) {
  std::string name;
  if (parser.parseString(&name))
    return failure();
  state.addAttribute("symbol_name", parser.getBuilder().getStringAttr(name));
  return failure(parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonTypeList(state.types));
}

/// `%tensor, [%s0, %s1], affine_map<...> : type`
ParseResult parseBinding(OpAsmParser &parser, OperationState &state) {
  Operands operands(1), symbols;
  AffineMapAttr map;
  Type type;
  return failure(parser.parseOperand(operands[0]) || parser.parseComma() ||
                 parser.parseOperandList(symbols, OpAsmParser::Delimiter::Square) ||
                 parser.parseComma() ||
                 parser.parseAttribute(map, "shape_expressions", state.attributes) ||
                 parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type) ||
                 resolve(parser, operands, type, state) ||
                 parser.resolveOperands(symbols, parser.getBuilder().getI64Type(), state.operands));
}

/// `%value` alone, or with the message of an assertion: the op's name gives the type.
ParseResult parseUntyped(OpAsmParser &parser, OperationState &state) {
  Builder &b = parser.getBuilder();
  StringRef name = state.name.getStringRef();
  Type type = b.getI1Type();
  if (name.ends_with("64"))
    type = name.ends_with("i64") ? Type(b.getI64Type()) : b.getF64Type();
  Operands operands(1);
  StringAttr message;
  if (parser.parseOperand(operands[0]))
    return failure();
  if (!name.ends_with("assert"))
    state.addTypes(type);
  else if (parser.parseComma() || parser.parseAttribute(message, "message", state.attributes))
    return failure();
  return failure(parser.parseOptionalAttrDict(state.attributes) ||
                 resolve(parser, operands, type, state));
}

/// `%value overwrites %tensor : A, B`
ParseResult parseOverwrite(OpAsmParser &parser, OperationState &state) {
  Operands operands(2);
  SmallVector<Type, 2> types;
  return failure(parser.parseOperand(operands[0]) || parser.parseKeyword("overwrites") ||
                 parser.parseOperand(operands[1]) ||
                 parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonTypeList(types) || resolve(parser, operands, types, state));
}

/// `%x : T`, where T is the result's type, and the operand is of the other kind of tensor.
ParseResult parseCopy(OpAsmParser &parser, OperationState &state) {
  Operands operands(1);
  RankedTensorType type;
  if (parser.parseOperand(operands[0]) || parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type))
    return failure();
  state.addTypes(type);
  return resolve(parser, operands, type.getEncoding() ? type.dropEncoding() : mutableType(type),
                 state);
}

ParseResult refuseRegions(OpAsmParser &parser, OperationState &) {
  return parser.emitError(parser.getNameLoc(),
                          "is TorchScript, which is not supported; use torch.export");
}

/// `<[2,?],f16>`
Type parseTensorType(DialectAsmParser &parser) {
  auto fail = [&](const Twine &cause) {
    parser.emitError(parser.getNameLoc(), cause);
    return Type();
  };
  if (failed(parser.parseOptionalLess()) || succeeded(parser.parseOptionalStar()))
    return fail("a torch tensor needs a known rank and element type");
  SmallVector<int64_t> shape;
  auto parseSize = [&]() -> ParseResult {
    int64_t &size = shape.emplace_back(ShapedType::kDynamic);
    if (succeeded(parser.parseOptionalQuestion()))
      return success();
    if (parser.parseInteger(size))
      return failure();
    return size < 0 ? ParseResult(parser.emitError(parser.getNameLoc(), "a size is negative"))
                    : success();
  };
  Type element;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseSize) ||
      parser.parseComma())
    return {};
  if (succeeded(parser.parseOptionalKeyword("unk")))
    return fail("a torch tensor needs a known rank and element type");
  if (parser.parseType(element) || parser.parseGreater())
    return {};
  if (!element.isIntOrFloat() ||
      (element.isInteger() && !element.isInteger(1) &&
       !llvm::is_contained({8U, 16U, 32U, 64U}, element.getIntOrFloatBitWidth())))
    return fail("a torch tensor must hold floats, whole bytes of integers or booleans");
  if (element.isSignedInteger())
    element = parser.getBuilder().getIntegerType(element.getIntOrFloatBitWidth());
  return RankedTensorType::get(shape, element);
}

class TorchDialect : public Dialect {
public:
  TorchDialect(StringRef name, MLIRContext *context, TypeID id) : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef name) const override {
    using Parser = ParseResult(OpAsmParser &, OperationState &);
    // The hook only refers to the function, so it must be the function and not a pointer to it.
    return *llvm::StringSwitch<Parser *>(name)
                .Case("torch.operator", parseOperator)
                .StartsWith("torch.constant.", parseConstant)
                .EndsWith("tensor.literal", parseLiteral)
                .Case("torch.overwrite.tensor.contents", parseOverwrite)
                .StartsWith("torch.copy.to_", parseCopy)
                .Case("torch.symbolic_int", parseSymbol)
                .Case("torch.bind_symbolic_shape", parseBinding)
                .EndsWith("_builtin_tensor", parseUsual)
                .StartsWith("torch_c.", parseUntyped)
                .Case("torch.runtime.assert", parseUntyped)
                .Cases({"torch.prim.If", "torch.prim.Loop", "torch.nn_module", "torch.class_type"},
                       refuseRegions)
                .Default(parseUsual);
  }

  Type parseType(DialectAsmParser &parser) const override {
    Builder &b = parser.getBuilder();
    StringRef name;
    if (parser.parseKeyword(&name))
      return {};
    if (name == "vtensor")
      return parseTensorType(parser);
    if (name == "tensor") {
      auto type = cast_if_present<RankedTensorType>(parseTensorType(parser));
      return type ? mutableType(type) : Type();
    }
    // What a list or an optional holds is read from the op that makes it.
    return llvm::StringSwitch<Type>(name)
        .Case("int", b.getI64Type())
        .Case("float", b.getF64Type())
        .Case("bool", b.getI1Type())
        .Case("none", b.getNoneType())
        .Default(opaque(b.getContext(), name));
  }
};

} // namespace

void registerSyntax(DialectRegistry &registry) {
  static constexpr StringLiteral names[] = {"torch", "torch_c"};
  static SelfOwningTypeID ids[std::size(names)];
  for (size_t i = 0; i < std::size(names); ++i)
    registry.insert(ids[i], names[i], [i](MLIRContext *context) {
      return context->getOrLoadDialect(names[i], ids[i], [&] {
        return std::make_unique<TorchDialect>(names[i], context, ids[i]);
      });
    });
}

} // namespace tw::input::torch
