// From the host dialect to the module's instructions.
//
// Each value has a register or a slot of its own. A buffer is released after the last op of its
// block that uses it; if that op passes it on, the reference moves, so that a loop which updates a
// tensor holds the only one and need not copy.
#include "compiler/graph/Passes.h"
#include "compiler/graph/host/Destinations.h"
#include "compiler/graph/host/Host.h"
#include "compiler/graph/host/Values.h"
#include "compiler/ir/Names.h"
#include "compiler/ir/Tw.h"

using namespace mlir;
using namespace tw::format;

namespace tw::graph {
namespace {

bool isBuffer(Value value) { return isa<TensorType>(value.getType()); }

std::optional<Arithmetic> arithmeticOf(Operation *op) {
  using enum Arithmetic;
  auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op);
  bool checked = flags && flags.hasNoSignedWrap();
  return llvm::StringSwitch<std::optional<Arithmetic>>(op->getName().getStringRef())
      .Case("arith.addi", checked ? CheckedAdd : Add)
      .Case("arith.muli", checked ? CheckedMul : Mul)
      .Case("arith.subi", Sub)
      .Case("arith.divsi", DivS)
      .Case("arith.divui", DivU)
      .Case("arith.remsi", RemS)
      .Case("arith.remui", RemU)
      .Case("arith.floordivsi", FloorDivS)
      .Case("arith.ceildivsi", CeilDivS)
      .Case("arith.ceildivui", CeilDivU)
      .Case("arith.minsi", MinS)
      .Case("arith.minui", MinU)
      .Case("arith.maxsi", MaxS)
      .Case("arith.maxui", MaxU)
      .Case("arith.andi", And)
      .Case("arith.ori", Or)
      .Case("arith.xori", Xor)
      .Case("arith.shli", Shl)
      .Case("arith.shrsi", ShrS)
      .Case("arith.shrui", ShrU)
      .Case("arith.select", Select)
      .Case("arith.extui", ZeroExtend)
      .Cases({"arith.extsi", "arith.trunci"}, Truncate)
      .Default(std::nullopt);
}

struct ModuleState {
  explicit ModuleState(ModuleT &module) : module(module) {}

  ModuleT &module;
  DenseMap<StringAttr, uint32_t> kernels;
  DenseMap<std::pair<Attribute, Type>, uint32_t> constants;
  llvm::StringMap<uint32_t> places;

  uint32_t placeIndex(Location location) {
    auto [entry, isNew] = places.try_emplace(placeOf(location), module.places.size());
    if (isNew)
      module.places.push_back(entry->first().str());
    return entry->second;
  }
};

class FunctionWriter {
public:
  explicit FunctionWriter(ModuleState &state) : state(state) {}

  std::unique_ptr<FunctionT> write(func::FuncOp source) {
    auto signature = source->getAttrOfType<TypeAttr>(host::signatureAttrName);
    if (!signature)
      throw Refusal(source.getLoc(), "the function is no host program; run tw-form-kernels first");
    auto type = cast<FunctionType>(signature.getValue());
    function->name = source.getName();
    function->place_index = place = state.placeIndex(source.getLoc());
    function->arguments = portsOf(type.getInputs(), source.getArguments());
    if (auto bytes = source->getAttrOfType<IntegerAttr>(host::arenaAttrName)) {
      arena = function->slot_count++;
      add(AllocateT{.slot = arena, .bytes = constant(bytes.getInt())});
    }
    destinations = findDestinations(source);
    writeBlock(source.front());
    function->results = portsOf(type.getResults(), source.front().back().getOperands());
    name(function->arguments, source->getAttrOfType<ArrayAttr>(ir::argumentNamesAttrName));
    name(function->results, source->getAttrOfType<ArrayAttr>(ir::resultNamesAttrName));
    return std::move(function);
  }

private:
  static void name(std::vector<std::unique_ptr<PortT>> &ports, ArrayAttr names) {
    if (names)
      for (auto [port, given] : llvm::zip(ports, names.getAsValueRange<StringAttr>()))
        port->name = given;
  }

  template <typename Action>
  size_t add(Action action) {
    auto &instruction = function->code.emplace_back(std::make_unique<InstructionT>());
    instruction->action.Set(std::move(action));
    instruction->place_index = place;
    return function->code.size() - 1;
  }

  uint32_t here() const { return function->code.size(); }
  void landHere(size_t jump) {
    ActionUnion &action = function->code[jump]->action;
    if (action.AsJump())
      action.AsJump()->target = here();
    else
      action.AsJumpIfZero()->target = here();
  }

  uint32_t fresh(bool slot) { return slot ? function->slot_count++ : function->register_count++; }
  uint32_t at(Value value) {
    auto [entry, isNew] = homes.try_emplace(value);
    if (isNew)
      entry->second = fresh(isBuffer(value));
    return entry->second;
  }
  std::vector<uint32_t> at(ValueRange values) {
    std::vector<uint32_t> all;
    for (Value value : values)
      all.push_back(at(value));
    return all;
  }

  uint32_t constant(int64_t value) {
    uint32_t result = fresh(false);
    add(SetT{.result = result, .value = value});
    return result;
  }

  std::vector<std::unique_ptr<PortT>> portsOf(TypeRange types, ValueRange parts) {
    std::vector<std::unique_ptr<PortT>> ports;
    for (Type type : types) {
      auto &port = ports.emplace_back(std::make_unique<PortT>());
      port->type = valueTypeOf(type);
      size_t count = host::partsOf(type).size();
      for (Value part : parts.take_front(count)) {
        if (isBuffer(part))
          port->slot = at(part);
        else
          port->registers.push_back(at(part));
      }
      parts = parts.drop_front(count);
    }
    return ports;
  }

  void copy(uint32_t to, uint32_t from, bool slot, bool move) {
    if (slot)
      add(ShareT{.slot = to, .source_slot = from, .move = move});
    else
      add(ComputeT{.op = Arithmetic::Or, .result = to, .a = from, .b = from, .c = from});
  }

  /// Whether `user` may take the value's reference: nothing else will look at it again.
  bool mayMove(Value value, Operation *user) {
    Operation *last = lastUses.lookup(value);
    auto isInside = [&](Operation *op) { return user->isAncestor(op); };
    if (!last->isAncestor(user) || llvm::count_if(value.getUsers(), isInside) != 1)
      return false;
    // Only one arm of a branch runs, so an arm's last use of a value is as good as the branch's.
    for (Operation *op = user; op != last; op = op->getParentOp()) {
      auto comesLater = [&](Operation *other) {
        Operation *own = op->getBlock()->findAncestorOpInBlock(*other);
        return own && op->isBeforeInBlock(own);
      };
      if (!isa<scf::IfOp>(op->getParentOp()) || llvm::any_of(value.getUsers(), comesLater))
        return false;
    }
    return true;
  }

  /// Gives each of `to` the value of `from` at once, as the two may overlap.
  void assign(ValueRange to, ValueRange from, Operation *user) {
    SmallVector<uint32_t> held;
    for (Value value : from) {
      held.push_back(fresh(isBuffer(value)));
      copy(held.back(), at(value), isBuffer(value), isBuffer(value) && mayMove(value, user));
    }
    if (user->hasTrait<OpTrait::IsTerminator>())
      release(user);
    for (auto [value, source] : llvm::zip_equal(to, held))
      copy(at(value), source, isBuffer(value), true);
  }

  void release(Operation *op) {
    for (Value value : dying.lookup(op))
      add(ReleaseT{.slot = at(value)});
  }

  /// All but the terminator.
  void writeBlock(Block &block) {
    auto findLastUse = [&](Value value, Operation *last) {
      if (!isBuffer(value))
        return;
      for (Operation *user : value.getUsers())
        if (Operation *own = block.findAncestorOpInBlock(*user); last->isBeforeInBlock(own))
          last = own;
      lastUses[value] = last;
      dying[last].push_back(value);
    };
    for (Value argument : block.getArguments())
      findLastUse(argument, &block.front());
    for (Operation &op : block)
      for (Value result : op.getResults())
        findLastUse(result, &op);
    for (Operation &op : block.without_terminator()) {
      place = state.placeIndex(op.getLoc());
      writeOp(&op);
      release(&op);
    }
  }

  void writeRegion(Block &block, ValueRange results) {
    writeBlock(block);
    assign(results, block.back().getOperands(), &block.back());
  }

  void write(scf::IfOp branch) {
    size_t skip = add(JumpIfZeroT{.condition = at(branch.getCondition())});
    writeRegion(*branch.thenBlock(), branch.getResults());
    size_t done = add(JumpT{});
    landHere(skip);
    if (branch.elseBlock())
      writeRegion(*branch.elseBlock(), branch.getResults());
    landHere(done);
  }

  void write(scf::ForOp loop) {
    uint32_t counter = at(loop.getInductionVar()), more = fresh(false);
    auto bits = uint8_t(loop.getInductionVar().getType().getIntOrFloatBitWidth());
    copy(counter, at(loop.getLowerBound()), false, false);
    assign(loop.getRegionIterArgs(), loop.getInitArgs(), loop);
    uint32_t top = here();
    add(ComputeT{.op = loop.getUnsignedCmp() ? Arithmetic::LtU : Arithmetic::LtS,
                 .bits = bits,
                 .result = more,
                 .a = counter,
                 .b = at(loop.getUpperBound())});
    size_t leave = add(JumpIfZeroT{.condition = more});
    writeRegion(*loop.getBody(), loop.getRegionIterArgs());
    add(ComputeT{.op = Arithmetic::Add,
                 .bits = bits,
                 .result = counter,
                 .a = counter,
                 .b = at(loop.getStep())});
    add(JumpT{.target = top});
    landHere(leave);
    for (auto [result, carried] : llvm::zip_equal(loop.getResults(), loop.getRegionIterArgs()))
      copy(at(result), at(carried), isBuffer(result), true);
  }

  void write(scf::WhileOp loop) {
    assign(loop.getBeforeArguments(), loop.getInits(), loop);
    uint32_t top = here();
    writeBlock(*loop.getBeforeBody());
    scf::ConditionOp test = loop.getConditionOp();
    assign(loop.getAfterArguments(), test.getArgs(), test);
    size_t leave = add(JumpIfZeroT{.condition = at(test.getCondition())});
    writeRegion(*loop.getAfterBody(), loop.getBeforeArguments());
    add(JumpT{.target = top});
    landHere(leave);
    for (auto [result, carried] : llvm::zip_equal(loop.getResults(), loop.getAfterArguments()))
      copy(at(result), at(carried), isBuffer(result), true);
  }

  void write(host::LaunchOp op) {
    ValueRange outputs = op.getOutputs();
    for (auto [output, init] : llvm::zip(outputs, op.getInits())) {
      copy(at(output), at(init), true, mayMove(init, op));
      Destination to = destinations.lookup(output);
      add(OwnT{.slot = at(output), .argument_index = to.argument, .global_index = to.global});
    }
    for (auto [i, bytes] : llvm::enumerate(op.getBytes())) {
      Value output = outputs[op.getInits().size() + i];
      uint32_t slot = at(output);
      if (int64_t offset = op.getOffsets() ? (*op.getOffsets())[i] : -1; offset >= 0)
        add(ViewT{.slot = slot,
                  .source_slot = arena,
                  .offset = uint64_t(offset),
                  .bytes = uint64_t(*getConstantIntValue(bytes))});
      else
        add(AllocateT{.slot = slot,
                      .bytes = at(bytes),
                      .argument_index = destinations.lookup(output).argument});
    }
    LaunchT launch{.kernel_index = state.kernels.lookup(op.getKernelAttr().getAttr()),
                   .grid = at(op.getGrid())};
    for (ValueRange values : {ValueRange(op.getInputs()), outputs, ValueRange(op.getSymbols())})
      for (Value value : values)
        launch.arguments.push_back(argumentFor(value));
    add(std::move(launch));
  }

  Argument argumentFor(Value value) {
    if (value.getDefiningOp<host::StatusOp>())
      return {ArgumentKind::Status, 0};
    return {isBuffer(value) ? ArgumentKind::Slot : ArgumentKind::Register, at(value)};
  }

  void write(host::AssertionOp op) {
    auto &assertion = state.module.assertions.emplace_back(std::make_unique<AssertionT>());
    assertion->message = withUserName(op.getMessage().str(), op.getLoc());
    assertion->place_index = place;
    assertion->is_index = op.getIsIndex();
    add(SetT{.result = at(op.getNumber()), .value = std::ssize(state.module.assertions)});
  }

  void write(host::ConstantOp op) {
    auto &constants = state.module.constants;
    auto [entry, isNew] =
        state.constants.try_emplace({op.getValue(), op.getShaped()}, constants.size());
    if (isNew)
      constants.push_back(constantOf(op.getValue(), op.getShaped()));
    add(LoadConstantT{.slot = at(op.getResult()), .constant_index = entry->second});
  }

  void write(host::CheckOp op) {
    auto ports =
        portsOf(llvm::to_vector(op.getTypes().getAsValueRange<TypeAttr>()), op.getValues());
    CheckT check;
    check.kind = llvm::StringSwitch<CheckKind>(op.getKind())
                     .Case("true", CheckKind::True)
                     .Case("false", CheckKind::False)
                     .Case("equal", CheckKind::Equal)
                     .Default(CheckKind::AlmostEqual);
    check.actual = std::move(ports[0]);
    check.expected = ports.size() > 1 ? std::move(ports[1]) : nullptr;
    check.atol = op.getAtol().convertToDouble();
    check.rtol = op.getRtol().convertToDouble();
    add(std::move(check));
  }

  template <typename Action, typename Op>
  void accessGlobal(Op op) {
    Action action;
    action.global_index = op.getGlobal();
    action.port = std::move(portsOf(op.getShaped(), op.getValues())[0]);
    state.module.global_count = std::max(state.module.global_count, action.global_index + 1);
    add(std::move(action));
  }
  void write(host::LoadGlobalOp op) { accessGlobal<LoadGlobalT>(op); }
  void write(host::StoreGlobalOp op) { accessGlobal<StoreGlobalT>(op); }
  void write(host::OpaqueOp op) { assign(op.getResult(), op.getValue(), op); }

  void write(host::StoreArgumentOp op) {
    if (op.getArgument() >= function->arguments.size())
      throw Refusal(op.getLoc(), "the function has no argument " + Twine(op.getArgument()));
    function->arguments[op.getArgument()]->updated = true;
    add(StoreArgumentT{.argument_index = uint32_t(op.getArgument()), .slot = at(op.getBuffer())});
  }

  void write(host::ReadOp op) {
    add(ReadT{.result = at(op.getResult()),
              .slot = at(op.getBuffer()),
              .element = valueTypeOf(op.getType())->element});
  }

  void write(host::RequireOp op) {
    add(RequireT{.condition = at(op.getCondition()),
                 .message = withUserName(op.getMessage().str(), op.getLoc()),
                 .values = at(op.getValues())});
  }

  void write(arith::ConstantOp op) {
    add(SetT{.result = at(op.getResult()),
             .value = cast<IntegerAttr>(op.getValue()).getValue().getSExtValue()});
  }

  void write(arith::CmpIOp op) {
    using enum Arithmetic;
    // In the order of arith::CmpIPredicate; the greater-than forms swap their operands.
    constexpr std::pair<Arithmetic, bool> forms[] = {
        {Eq, false}, {Ne, false},  {LtS, false}, {LeS, false}, {LtS, true},
        {LeS, true}, {LtU, false}, {LeU, false}, {LtU, true},  {LeU, true}};
    auto [form, swap] = forms[unsigned(op.getPredicate())];
    add(ComputeT{.op = form,
                 .bits = uint8_t(op.getLhs().getType().getIntOrFloatBitWidth()),
                 .result = at(op.getResult()),
                 .a = at(op.getOperand(swap)),
                 .b = at(op.getOperand(!swap))});
  }

  void writeOp(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<scf::IfOp, scf::ForOp, scf::WhileOp, host::LaunchOp, host::ConstantOp, host::CheckOp,
              host::LoadGlobalOp, host::StoreGlobalOp, host::StoreArgumentOp, host::OpaqueOp,
              host::ReadOp, host::RequireOp, host::AssertionOp, arith::ConstantOp, arith::CmpIOp>(
            [&](auto known) { write(known); })
        .Case<host::StatusOp, host::KeepOp>([](Operation *) {})
        .Default([&](Operation *) {
          std::optional<Arithmetic> form = arithmeticOf(op);
          if (!form)
            throw Refusal(op->getLoc(), "the host cannot run '" + userNameOf(op) + "'");
          std::vector<uint32_t> operands = at(op->getOperands());
          operands.resize(3, operands[0]);
          Value sized = isa<arith::ExtUIOp>(op) ? op->getOperand(0) : op->getResult(0);
          add(ComputeT{.op = *form,
                       .bits = uint8_t(sized.getType().getIntOrFloatBitWidth()),
                       .result = at(op->getResult(0)),
                       .a = operands[0],
                       .b = operands[1],
                       .c = operands[2]});
        });
  }

  ModuleState &state;
  std::unique_ptr<FunctionT> function = std::make_unique<FunctionT>();
  DenseMap<Value, uint32_t> homes;
  DenseMap<Value, Destination> destinations;
  DenseMap<Value, Operation *> lastUses;
  DenseMap<Operation *, SmallVector<Value>> dying;
  uint32_t place = 0, arena = 0;
};

} // namespace

void writeHostProgram(ModuleOp module, ArrayRef<StringAttr> kernels, ModuleT &result) {
  ModuleState state(result);
  for (auto [i, name] : llvm::enumerate(kernels))
    state.kernels[name] = i;
  for (auto function : module.getOps<func::FuncOp>()) {
    std::unique_ptr<FunctionT> written = FunctionWriter(state).write(function);
    if (function->hasAttr(ir::initializerAttrName))
      result.initializer = std::move(written);
    else
      result.functions.push_back(std::move(written));
  }
}

} // namespace tw::graph
