// The syntax of the IREE ops and attributes that exported models and test suites contain.
#include "compiler/input/compat/IreeWrappers.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::input {
namespace {

/// A constant, or one of IREE's attributes, which arrive as the pair [value, type].
ParseResult parseTypedValue(OpAsmParser &parser, Attribute &value, Type &type) {
  SMLoc at = parser.getCurrentLocation();
  if (parser.parseAttribute(value))
    return failure();
  if (auto typed = dyn_cast<TypedAttr>(value)) {
    type = typed.getType();
    return success();
  }
  auto pair = dyn_cast<ArrayAttr>(value);
  if (!pair || pair.size() != 2 || !isa<TypeAttr>(pair[1]))
    return parser.emitError(at, "expected a constant and its type");
  value = pair[0];
  type = cast<TypeAttr>(pair[1]).getValue();
  return success();
}

ParseResult parseGlobal(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  StringRef visibility;
  (void)parser.parseOptionalKeyword(&visibility, {"public", "private", "nested"});
  if (succeeded(parser.parseOptionalKeyword("mutable")))
    state.addAttribute("is_mutable", builder.getUnitAttr());
  StringAttr name;
  NamedAttrList hints;
  Type type, valueType;
  Attribute value;
  if (parser.parseSymbolName(name, "sym_name", state.attributes) ||
      parser.parseOptionalAttrDict(hints) ||
      (succeeded(parser.parseOptionalColon()) && parser.parseType(type)) ||
      (succeeded(parser.parseOptionalEqual()) && parseTypedValue(parser, value, valueType)))
    return failure();
  if (!type && !valueType)
    return parser.emitError(parser.getNameLoc(), "needs a type or an initial value");
  state.addAttribute("type", TypeAttr::get(type ? type : valueType));
  // A dynamic global may start as a static constant, which tw-import stores through a cast.
  if (value && !isa<UnitAttr>(value))
    state.addAttribute(type && type != valueType ? castInitialAttrName : StringLiteral("initial"),
                       value);
  return success();
}

ParseResult parseGlobalLoad(OpAsmParser &parser, OperationState &state) {
  (void)parser.parseOptionalKeyword("immutable");
  return ir::GlobalLoadOp::parse(parser, state);
}

ParseResult parseInitializer(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  // The name only has to differ from every other until tw-import merges the initializers.
  auto place = state.location->findInstanceOf<FileLineColLoc>();
  state.addAttribute("sym_name", builder.getStringAttr("initializer at " + Twine(place.getLine()) +
                                                       ":" + Twine(place.getColumn())));
  state.addAttribute("function_type", TypeAttr::get(builder.getFunctionType({}, {})));
  state.addAttribute(ir::initializerAttrName, builder.getUnitAttr());
  NamedAttrList hints;
  return failure(parser.parseOptionalAttrDictWithKeyword(hints) ||
                 parser.parseRegion(*state.addRegion()));
}

/// `value : type`, then `-> type` if the result's differs.
ParseResult parseConstant(OpAsmParser &parser, OperationState &state) {
  Attribute value;
  Type type;
  if (parser.parseOptionalAttrDict(state.attributes) || parseTypedValue(parser, value, type) ||
      (succeeded(parser.parseOptionalArrow()) && parser.parseType(type)))
    return failure();
  state.attributes.set("value", value);
  state.addTypes(type);
  return success();
}

ParseResult parseBarrier(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  return failure(
      parser.parseOptionalAttrDict(state.attributes) || parser.parseOperandList(operands) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseOptionalColonTypeList(state.types) ||
      parser.resolveOperands(operands, state.types, parser.getNameLoc(), state.operands));
}

/// `%source : type{sizes}`, then `-> type{sizes}` if the result's differs. The operands are the
/// source, its dynamic sizes and the result's.
ParseResult parseShaped(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand source;
  Type type;
  auto parseSizes = [&]() -> ParseResult {
    SmallVector<OpAsmParser::UnresolvedOperand> sizes;
    return failure(
        succeeded(parser.parseOptionalLBrace()) &&
        (parser.parseOperandList(sizes) || parser.parseRBrace() ||
         parser.resolveOperands(sizes, parser.getBuilder().getIndexType(), state.operands)));
  };
  if (parser.parseOperand(source) || parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type) || parser.resolveOperand(source, type, state.operands) ||
      parseSizes() ||
      (succeeded(parser.parseOptionalArrow()) && (parser.parseType(type) || parseSizes())))
    return failure();
  state.addTypes(type);
  return success();
}

ParseResult parseCheck(OpAsmParser &parser, OperationState &state) {
  StringRef name = state.name.getStringRef();
  SmallVector<OpAsmParser::UnresolvedOperand> operands(1);
  if (parser.parseLParen() || parser.parseOperand(operands[0]))
    return failure();
  if (name.ends_with("_const")) {
    TypedAttr value;
    if (parser.parseComma() || parser.parseAttribute(value, "value", state.attributes))
      return failure();
  } else if (name.ends_with("_eq") &&
             (parser.parseComma() || parser.parseOperand(operands.emplace_back()))) {
    return failure();
  }
  while (name.contains("almost") && succeeded(parser.parseOptionalComma())) {
    StringRef which;
    double tolerance = 0;
    if (parser.parseOptionalKeyword(&which, {"atol", "rtol"}))
      return parser.emitError(parser.getCurrentLocation(), "expected 'atol' or 'rtol'");
    if (parser.parseFloat(tolerance))
      return failure();
    state.attributes.set(which, parser.getBuilder().getF64FloatAttr(tolerance));
  }
  Type type;
  return failure(parser.parseRParen() || parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColonType(type) ||
                 parser.resolveOperands(operands, type, state.operands));
}

constexpr Spelling spellings[] = {
    {"util.func", func::FuncOp::parse, "func.func"},
    {"util.call", func::CallOp::parse, "func.call"},
    {"util.return", func::ReturnOp::parse, "func.return"},
    {"util.initializer", parseInitializer, "func.func"},
    {"util.initializer.return", func::ReturnOp::parse, "func.return"},
    {"util.global", parseGlobal, "tw.global"},
    {"util.global.load", parseGlobalLoad, "tw.global_load"},
    {"util.global.store", ir::GlobalStoreOp::parse, "tw.global_store"},
    {"util.unfoldable_constant", parseConstant},
    {"util.optimization_barrier", parseBarrier},
    {"flow.tensor.constant", parseConstant},
    {"flow.tensor.dynamic_constant", parseConstant},
    {"flow.tensor.tie_shape", parseShaped},
    {"flow.tensor.reshape", parseShaped},
    {"flow.tensor.bitcast", parseShaped},
    {"check.expect_true", parseCheck},
    {"check.expect_false", parseCheck},
    {"check.expect_all_true", parseCheck},
    {"check.expect_eq", parseCheck},
    {"check.expect_eq_const", parseCheck},
    {"check.expect_almost_eq", parseCheck},
    {"check.expect_almost_eq_const", parseCheck},
};

/// `<"key">` or `<"scope"::"key">`, and perhaps a dictionary of settings.
Attribute parseParameter(DialectAsmParser &parser) {
  std::string scope, key;
  NamedAttrList settings;
  if (parser.parseLess() || parser.parseString(&key))
    return {};
  if (succeeded(parser.parseOptionalColon())) {
    scope = std::exchange(key, "");
    if (parser.parseColon() || parser.parseString(&key))
      return {};
  }
  if ((succeeded(parser.parseOptionalComma()) && parser.parseOptionalAttrDict(settings)) ||
      parser.parseGreater())
    return {};
  if (key.empty() || settings.get("offset")) {
    parser.emitError(parser.getNameLoc(), "a parameter needs a name, and cannot have an offset");
    return {};
  }
  return ir::ParameterAttr::get(parser.getContext(), scope, key, ArrayAttr());
}

constexpr StringLiteral dialectNames[] = {
    "util",     "check",           "flow",           "stream",
    "hal",      "iree_codegen",    "iree_cpu",       "iree_encoding",
    "iree_gpu", "iree_tensor_ext", "iree_vector_ext"};

class IreeDialect : public Dialect {
public:
  IreeDialect(StringRef name, MLIRContext *context, TypeID id) : Dialect(name, context, id) {
    context->loadDialect<func::FuncDialect, ir::TwDialect>();
    addSpellings(*this, spellings);
    addSpellings(*this, wrapperSpellings());
    if (name == "hal")
      allowUnknownTypes();
  }

  Type parseType(DialectAsmParser &parser) const override {
    StringRef name;
    if (parser.parseKeyword(&name))
      return {};
    if (getNamespace() == "hal" && (name == "buffer_view" || name == "fence" || name == "device"))
      return OpaqueType::get(StringAttr::get(getContext(), "hal"), name);
    parser.emitError(parser.getNameLoc())
        << "the type '!" << getNamespace() << "." << name << "' is not supported";
    return {};
  }

  /// An attribute with a type stands for a value. The others are hints to IREE's own passes.
  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override {
    Builder &builder = parser.getBuilder();
    StringRef name;
    if (parser.parseKeyword(&name))
      return {};
    Attribute value = builder.getUnitAttr();
    if (name == "parameter.named") {
      value = parseParameter(parser);
    } else if (getNamespace() == "iree_encoding") {
      value = builder.getStringAttr(name);
    } else if (type && name != "uninitialized") {
      parser.emitError(parser.getNameLoc())
          << "the attribute '#" << getNamespace() << "." << name << "' is not supported";
      return {};
    }
    return value && type ? builder.getArrayAttr({value, TypeAttr::get(type)}) : value;
  }
};

} // namespace

void registerIreeOps(DialectRegistry &registry) {
  static SelfOwningTypeID ids[std::size(dialectNames)];
  for (size_t i = 0; i < std::size(dialectNames); ++i)
    registry.insert(ids[i], dialectNames[i], [i](MLIRContext *context) {
      return context->getOrLoadDialect(dialectNames[i], ids[i], [&] {
        return std::make_unique<IreeDialect>(dialectNames[i], context, ids[i]);
      });
    });
}

} // namespace tw::input
