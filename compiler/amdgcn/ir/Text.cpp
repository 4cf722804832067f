// Between a Program and the ops of the dialect.
#include "compiler/amdgcn/ir/Dialect.h"
#include "compiler/ir/Pass.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

constexpr StringLiteral stageNames[] = {"generic", "legal", "allocated", "flat"};
constexpr std::pair<StringLiteral, Access> accessNames[] = {{"volatile", Volatile},
                                                            {"invariant", Invariant},
                                                            {"aligned", Aligned},
                                                            {"unaliased", Unaliased}};
constexpr std::pair<StringLiteral, unsigned KernelFacts::*> factNames[] = {
    {"workgroup_size", &KernelFacts::workgroupSize},
    {"max_registers", &KernelFacts::maxRegisters},
    {"kernarg_bytes", &KernelFacts::kernargBytes},
    {"lds_bytes", &KernelFacts::ldsBytes},
    {"scratch_bytes", &KernelFacts::scratchBytes},
    {"workgroup_ids", &KernelFacts::workgroupIds},
    {"workitem_ids", &KernelFacts::workitemIds},
    {"sgprs", &KernelFacts::sgprs},
    {"vgprs", &KernelFacts::vgprs},
    {"agprs", &KernelFacts::agprs},
    {"spilled_sgprs", &KernelFacts::spilledSgprs},
    {"spilled_vgprs", &KernelFacts::spilledVgprs},
    {"lane_vgpr", &KernelFacts::laneVgpr},
    {"spare_vgpr", &KernelFacts::spareVgpr},
    {"spill_offset", &KernelFacts::spillOffset}};

class Writer {
public:
  Writer(const Program &program, OpBuilder &builder)
      : program(program), builder(builder),
        dialect(*builder.getContext()->getOrLoadDialect<AmdgcnDialect>()),
        values(program.values.size()) {}

  void write(const Region &region, mlir::Region &target) {
    OpBuilder::InsertionGuard guard(builder);
    Block *block = builder.createBlock(&target);
    for (const Operand &argument : region.arguments)
      values[argument.id()] =
          block->addArgument(dialect.typeOf(program[argument]), program.location);
    for (const Instr *instr : region.body)
      write(*instr);
  }

private:
  std::string formOf(ArrayRef<Operand> operands, OperationState &state) {
    std::string form;
    for (const Operand &operand : operands) {
      form += std::string(form.empty() ? "" : ", ") + (operand.neg ? "neg " : "") +
              (operand.abs ? "abs " : "");
      form += operand.isTemp() ? "$" : operand.isUndef() ? "undef" : spell(operand);
      if (operand.isTemp())
        state.addOperands(values[operand.id()]);
      if (operand.isTemp() && operand.size != program[operand].size)
        form +=
            llvm::formatv("[{0}:{1}]", unsigned(operand.offset), operand.offset + operand.size - 1);
      if ((operand.isConst() || operand.isUndef()) && operand.size > 1)
        form += ":" + std::to_string(operand.size);
    }
    return form;
  }

  void write(const Instr &instr) {
    OperationState state(program.location, ("amdgcn." + instr.info().name).str());
    bool hasValues = instr.results.empty() || instr.results[0].isTemp();
    std::string form = hasValues ? "" : formOf(instr.results, state) + " = ";
    state.addAttribute(formAttrName, builder.getStringAttr(form + formOf(instr.operands, state)));
    if (instr.imm)
      state.addAttribute("imm", builder.getI64IntegerAttr(instr.imm));
    if (instr.test != Opcode::none)
      state.addAttribute("test", builder.getStringAttr(infoOf(instr.test).name));
    if (!instr.modifiers.empty())
      state.addAttribute("modifiers", builder.getStringAttr(instr.modifiers));
    for (auto [name, bit] : accessNames)
      if (instr.access & bit)
        state.addAttribute(name, builder.getUnitAttr());
    for (const Operand &result : instr.results)
      if (hasValues)
        state.addTypes(dialect.typeOf(program[result]));
    for (const Region &inner : instr.regions)
      write(inner, *state.addRegion());
    for (auto [value, result] : llvm::zip(builder.create(state)->getResults(), instr.results))
      values[result.id()] = value;
  }

  const Program &program;
  OpBuilder &builder;
  AmdgcnDialect &dialect;
  std::vector<Value> values;
};

class Reader {
public:
  Reader(Program &program, MLIRContext *context)
      : program(program), dialect(*context->getOrLoadDialect<AmdgcnDialect>()) {}

  Region read(mlir::Region &source) {
    Operation *owner = source.getParentOp();
    check(source.hasOneBlock(), owner, "needs one block in each region");
    Region region;
    for (Value argument : source.getArguments())
      region.arguments.push_back(define(argument, owner));
    for (Operation &op : source.front())
      region.body.push_back(read(&op));
    return region;
  }

private:
  static void check(bool holds, Operation *op, const Twine &complaint) {
    if (!holds)
      throw Refusal(op->getLoc(), "'" + op->getName().getStringRef() + "' " + complaint);
  }

  Operand define(Value value, Operation *op) {
    std::optional<ValueInfo> info = dialect.valueOf(value.getType());
    check(info && program.stage != Stage::Flat &&
              (info->reg >= 0) == (program.stage == Stage::Allocated) &&
              (info->bank <= Bank::Mask) == (program.stage == Stage::Generic),
          op, "has a type that a " + nameOf(program.stage) + " program cannot have");
    Operand operand = values[value] = program.newValue(info->bank, info->size);
    program[operand].reg = info->reg;
    return operand;
  }

  Operand readOperand(StringRef text, Operation *op, unsigned &nextValue) {
    StringRef whole = text;
    bool neg = text.consume_front("neg "), abs = text.consume_front("abs ");
    auto [stem, count] = text.split(':');
    std::optional<Operand> operand;
    unsigned size = 1, first = 0, last = 0;
    uint64_t bits = 0;
    if (text.starts_with("$") && nextValue < op->getNumOperands()) {
      Operand value = values.lookup(op->getOperand(nextValue++));
      if (text == "$")
        operand = value;
      else if (!stem.drop_front(2).getAsInteger(10, first) &&
               !count.drop_back().getAsInteger(10, last) && first <= last && last < value.size)
        operand = value.part(first, last - first + 1);
    } else if (count.empty() || (!count.getAsInteger(10, size) && size >= 1 && size <= 32)) {
      if (stem == "undef")
        operand = Operand::undef(size);
      else if (bool isNegative = stem.consume_front("-"); !stem.getAsInteger(0, bits))
        operand = Operand::constant(isNegative ? -bits : bits, size);
    }
    operand = operand ? operand : registerNamed(text);
    check(operand.has_value(), op, "has the malformed operand '" + whole + "'");
    operand->neg = neg;
    operand->abs = abs;
    return *operand;
  }

  void checkShape(const Instr &instr, Operation *op) const {
    const OpcodeInfo &info = instr.info();
    size_t given = instr.operands.size(), condition = instr.conditionSize();
    check(existsOn(instr.op, program.chip), op, "does not exist on " + nameOf(program.chip));
    check((program.stage == Stage::Generic || info.format != Format::Generic) &&
              (program.stage != Stage::Flat || info.format != Format::Pseudo ||
               instr.op == Opcode::label || instr.op == Opcode::fence),
          op, "has no place in a " + nameOf(program.stage) + " program");
    check(info.operands == "*" ? given >= condition : given == info.operands.size() + condition, op,
          "has the wrong number of operands");
    bool isSilentAtomic = instr.has(Writes) && instr.results.empty();
    check(info.results == "*" || isSilentAtomic || instr.results.size() == info.results.size(), op,
          "has the wrong number of results");
    check(instr.regions.size() == (instr.op == Opcode::when ? 2 : instr.op == Opcode::loop), op,
          "has the wrong number of regions");
    check(instr.op != Opcode::pack || given == instr.results[0].size, op,
          "needs an operand for each dword");
    for (const Region &inner : instr.regions) {
      bool isLoop = instr.op == Opcode::loop;
      check(!inner.body.empty() &&
                inner.terminator().op == (isLoop ? Opcode::repeat : Opcode::yield),
            op, "has the wrong terminator");
      size_t carried = inner.terminator().operands.size() - inner.terminator().conditionSize();
      check(instr.results.size() ==
                    carried + (program.stage == Stage::Allocated && instr.isMasked()) &&
                inner.arguments.size() == (isLoop ? carried : 0) &&
                given == (isLoop ? carried : condition),
            op, "passes on a different number of values than it has");
    }
  }

  Instr *read(Operation *op) {
    auto text = [&](StringRef name) {
      auto attribute = op->getAttrOfType<StringAttr>(name);
      return attribute ? attribute.getValue() : "";
    };
    Instr instr{.op = opcodeNamed(op->getName().stripDialect()),
                .test = opcodeNamed(text("test")),
                .modifiers = program.intern(text("modifiers"))};
    check(op->getDialect() == &dialect && instr.op != Opcode::none, op,
          "is no machine instruction");
    if (auto imm = op->getAttrOfType<IntegerAttr>("imm"))
      instr.imm = imm.getValue().getSExtValue();
    for (auto [name, bit] : accessNames)
      instr.access |= op->hasAttr(name) ? bit : 0;
    auto [results, operands] = text(formAttrName).split('=');
    if (!text(formAttrName).contains('='))
      std::swap(results, operands);
    unsigned nextValue = 0;
    for (StringRef piece : llvm::split(results, ','))
      if (!results.empty())
        instr.results.push_back(readOperand(piece.trim(), op, nextValue));
    for (StringRef piece : llvm::split(operands, ','))
      if (!operands.trim().empty())
        instr.operands.push_back(readOperand(piece.trim(), op, nextValue));
    check(nextValue == op->getNumOperands(), op, "needs one '$' for each value");
    for (mlir::Region &inner : op->getRegions())
      instr.regions.push_back(read(inner));
    for (Value result : op->getResults())
      instr.results.push_back(define(result, op));
    checkShape(instr, op);
    return program.add(std::move(instr));
  }

  Program &program;
  AmdgcnDialect &dialect;
  DenseMap<Value, Operand> values;
};

} // namespace

StringRef nameOf(Stage stage) { return stageNames[unsigned(stage)]; }

void writeProgram(const Program &program, OpBuilder &b) {
  OperationState state(program.location, programOpName);
  state.addAttribute("kernel", b.getStringAttr(program.name));
  state.addAttribute("chip", b.getStringAttr(nameOf(program.chip)));
  state.addAttribute("stage", b.getStringAttr(nameOf(program.stage)));
  for (auto [name, member] : factNames)
    if (program.facts.*member)
      state.addAttribute(name, b.getI64IntegerAttr(program.facts.*member));
  SmallVector<Attribute> arguments;
  for (const Argument &argument : program.arguments)
    arguments.push_back(
        b.getStringAttr(argument.kind + " " + Twine(argument.offset) + " " + Twine(argument.size)));
  state.addAttribute("arguments", b.getArrayAttr(arguments));
  if (!program.constants.empty())
    state.addAttribute("constants", b.getStringAttr(program.constants));
  Writer(program, b).write(program.top, *state.addRegion());
  b.create(state);
}

std::unique_ptr<Program> readProgram(Operation *op) {
  auto kernel = op->getAttrOfType<StringAttr>("kernel"),
       chip = op->getAttrOfType<StringAttr>("chip"), stage = op->getAttrOfType<StringAttr>("stage");
  if (!kernel || !chip || !chipNamed(chip) || !stage ||
      !llvm::is_contained(stageNames, stage.getValue()))
    throw Refusal(op->getLoc(), "a machine program needs a `kernel`, a known `chip` and a `stage`");
  auto program = std::make_unique<Program>(kernel.str(), *chipNamed(chip), op->getLoc());
  program->stage = Stage(llvm::find(stageNames, stage.getValue()) - stageNames);
  for (auto [name, member] : factNames)
    if (auto number = op->getAttrOfType<IntegerAttr>(name))
      program->facts.*member = std::max<uint64_t>(number.getValue().getLimitedValue(INT32_MAX),
                                                  name == "workgroup_size");
  if (auto arguments = op->getAttrOfType<ArrayAttr>("arguments"))
    for (Attribute entry : arguments) {
      auto [kind, numbers] =
          (isa<StringAttr>(entry) ? cast<StringAttr>(entry).getValue() : "").split(' ');
      Argument &argument = program->arguments.emplace_back(kind.str());
      if (numbers.consumeInteger(10, argument.offset) ||
          numbers.ltrim().getAsInteger(10, argument.size))
        throw Refusal(op->getLoc(), "an argument is its kind, its offset and its size");
    }
  if (auto constants = op->getAttrOfType<StringAttr>("constants"))
    program->constants = constants.str();
  program->top = Reader(*program, op->getContext()).read(op->getRegion(0));
  const std::vector<Instr *> &body = program->top.body;
  if (program->stage != Stage::Flat &&
      (body.empty() || body.front()->op != Opcode::entry || body.back()->isTerminator()))
    throw Refusal(op->getLoc(),
                  "a machine program starts with 'amdgcn.entry' and has no terminator");
  return program;
}

} // namespace tw::amdgcn
