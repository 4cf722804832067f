#include "compiler/amdgcn/ir/Dialect.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

constexpr StringLiteral bankNames[kBanks] = {"any",  "mask", "sgpr",   "vgpr",
                                             "agpr", "lane", "scratch"};
constexpr int64_t kWidestValue = 32, kLastRegister = 1 << 20;

ParseResult parseOp(OpAsmParser &parser, OperationState &state) {
  std::string form;
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  FunctionType type = parser.getBuilder().getFunctionType({}, {});
  SMLoc start = parser.getCurrentLocation();
  if (parser.parseString(&form) ||
      parser.parseOperandList(operands, AsmParser::Delimiter::OptionalParen) ||
      (succeeded(parser.parseOptionalKeyword("with")) &&
       parser.parseOptionalAttrDict(state.attributes)) ||
      (succeeded(parser.parseOptionalColon()) && parser.parseType(type)) ||
      parser.resolveOperands(operands, type.getInputs(), start, state.operands))
    return failure();
  state.addAttribute(formAttrName, parser.getBuilder().getStringAttr(form));
  state.addTypes(type.getResults());
  for (std::unique_ptr<mlir::Region> region;; state.addRegion(std::move(region)))
    if (OptionalParseResult parsed = parser.parseOptionalRegion(region);
        !parsed.has_value() || failed(*parsed))
      return failure(parsed.has_value());
}

void printOp(Operation *op, OpAsmPrinter &printer) {
  auto form = op->getAttrOfType<StringAttr>(formAttrName);
  printer << ' ';
  printer.printString(form ? form.getValue() : "");
  if (op->getNumOperands())
    printer << '(' << op->getOperands() << ')';
  if (op->getAttrs().size() > size_t(bool(form))) {
    printer << " with";
    printer.printOptionalAttrDict(op->getAttrs(), {formAttrName});
  }
  if (op->getNumOperands() || op->getNumResults()) {
    printer << " : ";
    printer.printFunctionalType(op);
  }
  for (mlir::Region &region : op->getRegions()) {
    printer << ' ';
    printer.printRegion(region);
  }
}

/// Ops made from the table can have no traits, so those that need some are classes.
template <typename Self, template <typename> class... Traits>
struct StructureOp : Op<Self, Traits...> {
  using Op<Self, Traits...>::Op;
  static ArrayRef<StringRef> getAttributeNames() { return {}; }
  static ParseResult parse(OpAsmParser &parser, OperationState &state) {
    return parseOp(parser, state);
  }
  void print(OpAsmPrinter &printer) { printOp(this->getOperation(), printer); }
};

struct ProgramOp : StructureOp<ProgramOp, OpTrait::OneRegion, OpTrait::NoTerminator,
                               OpTrait::IsIsolatedFromAbove> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ProgramOp)
  using StructureOp::StructureOp;
  static StringRef getOperationName() { return programOpName; }
};

struct YieldOp : StructureOp<YieldOp, OpTrait::IsTerminator> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(YieldOp)
  using StructureOp::StructureOp;
  static StringRef getOperationName() { return "amdgcn.yield"; }
};

struct RepeatOp : StructureOp<RepeatOp, OpTrait::IsTerminator> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RepeatOp)
  using StructureOp::StructureOp;
  static StringRef getOperationName() { return "amdgcn.repeat"; }
};

LogicalResult verifyType(function_ref<InFlightDiagnostic()> error, ArrayRef<Attribute> parameters) {
  auto isWithin = [&](size_t i, int64_t least, int64_t most) {
    int64_t number = cast<IntegerAttr>(parameters[i]).getInt();
    return number >= least && number <= most;
  };
  if (parameters.empty() || parameters.size() > 2 || !isWithin(0, 1, kWidestValue) ||
      (parameters.size() == 2 && !isWithin(1, 0, kLastRegister)))
    return error() << "expected 1 to " << kWidestValue << " dwords, and perhaps the first register";
  return success();
}

ParseResult parseParameters(AsmParser &parser, SmallVectorImpl<Attribute> &parameters) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, [&] {
    int64_t number = 0;
    ParseResult result = parser.parseInteger(number);
    parameters.push_back(parser.getBuilder().getI64IntegerAttr(number));
    return result;
  });
}

void printParameters(AsmPrinter &printer, ArrayRef<Attribute> parameters) {
  printer << '<';
  llvm::interleaveComma(parameters, printer,
                        [&](Attribute number) { printer << cast<IntegerAttr>(number).getInt(); });
  printer << '>';
}

} // namespace

AmdgcnDialect::AmdgcnDialect(MLIRContext *context)
    : ExtensibleDialect(getDialectNamespace(), context, TypeID::get<AmdgcnDialect>()) {
  addOperations<ProgramOp, YieldOp, RepeatOp>();
  for (auto [name, bank] : llvm::zip_equal(bankNames, banks)) {
    auto definition =
        DynamicTypeDefinition::get(name, this, verifyType, parseParameters, printParameters);
    bank = definition.get();
    registerDynamicType(std::move(definition));
  }
  auto accept = [](Operation *) { return success(); };
  auto print = [](Operation *op, OpAsmPrinter &printer, StringRef) {
    printer << op->getName().getStringRef();
    printOp(op, printer);
  };
  for (Opcode op = Opcode::entry; op != Opcode::count; op = op + 1)
    if (op != Opcode::yield && op != Opcode::repeat)
      registerDynamicOp(
          DynamicOpDefinition::get(infoOf(op).name, this, accept, accept, parseOp, print));
}

Type AmdgcnDialect::parseType(DialectAsmParser &parser) const {
  StringRef name;
  Type type;
  if (succeeded(parser.parseKeyword(&name)) &&
      !parseOptionalDynamicType(name, parser, type).has_value())
    parser.emitError(parser.getNameLoc(), "unknown register bank '") << name << "'";
  return type;
}

void AmdgcnDialect::printType(Type type, DialectAsmPrinter &printer) const {
  (void)printIfDynamicType(type, printer);
}

Type AmdgcnDialect::typeOf(const ValueInfo &value) {
  mlir::Builder builder(getContext());
  Attribute parameters[] = {builder.getI64IntegerAttr(value.size),
                            builder.getI64IntegerAttr(value.reg)};
  return DynamicType::get(banks[unsigned(value.bank)],
                          ArrayRef(parameters).drop_back(value.reg < 0));
}

std::optional<ValueInfo> AmdgcnDialect::valueOf(Type type) const {
  auto own = dyn_cast<DynamicType>(type);
  const auto *bank = own ? llvm::find(banks, own.getTypeDef()) : banks.end();
  if (bank == banks.end())
    return std::nullopt;
  auto at = [&](size_t i) { return int32_t(cast<IntegerAttr>(own.getParams()[i]).getInt()); };
  return ValueInfo{Bank(bank - banks.begin()), uint8_t(at(0)),
                   own.getParams().size() > 1 ? at(1) : -1};
}

} // namespace tw::amdgcn
