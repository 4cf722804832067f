// The translator's walk over ops, and control flow. Every loop becomes a do-while.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/translate/Translator.h"
#include "compiler/ir/Pass.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

/// A loop is unrolled, wholly or in part, as far as that gives no more ops than this.
constexpr int64_t kUnrolledOps = 320;
constexpr int64_t kMostCopies = 4;

/// A rough count of what a loop's body costs to copy. One with a loop in it is not worth that.
int64_t weightOf(Block &body) {
  int64_t ops = 0;
  body.walk([&](Operation *op) {
    auto vector = op->getNumResults() ? dyn_cast<VectorType>(op->getResult(0).getType()) : nullptr;
    ops += isa<LoopLikeOpInterface>(op) ? kUnrolledOps
           : vector                     ? 1 + vector.getNumElements() / 8
                                        : 1;
  });
  return ops;
}

bool isCarriedPacked(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  unsigned width = vector ? widthOf(vector.getElementType()) : 0;
  return width > 1 && width < 32;
}

} // namespace

const Handlers &handlers() {
  static const Handlers all = [] {
    Handlers made;
    for (auto add :
         {addIntegerOps, addFloatOps, addMathFunctions, addFloatConversions, addVectorOps,
          addPointerOps, addMemoryOps, addAtomicOps, addWaveOps, addInlineAssembly})
      add(made);
    return made;
  }();
  return all;
}

void refuse(Operation *op, const Twine &why) {
  StringRef name = op->getName().getStringRef();
  if (auto call = dyn_cast<LLVM::CallIntrinsicOp>(op))
    name = call.getIntrin();
  std::string reason = why.str();
  throw Refusal(op->getLoc(), "the direct backend does not support '" + name + "'" +
                                  (reason.empty() ? "" : " " + reason));
}

Operation *symbolOf(Translator &translator, StringRef name) {
  return SymbolTable::lookupSymbolIn(translator.kernel->getParentOp(), name);
}

unsigned Lane::width() const { return widthOf(type); }

Operand Call::at(unsigned i) const {
  if (i >= in.size() || in[i].empty())
    refuse(op, "with so few operands");
  return in[i][0];
}

uint32_t Call::immediate(unsigned i) const {
  if (!at(i).isConst())
    refuse(op, "unless operand " + Twine(i) + " is a constant");
  return at(i).bits;
}

Operand Call::words(unsigned i) const {
  (void)at(i);
  return builder.pack(builder.toDwords(in[i], op->getOperand(i).getType()));
}

SmallVector<Type> Translator::leavesOf(Type type, Operation *user) {
  SmallVector<Type> leaves;
  if (!appendLeaves(type, leaves))
    refuse(user, llvm::formatv("on the type {0}", type));
  return leaves;
}

void Translator::require(Opcode op, Operation *user) const {
  if (!existsOn(op, chip))
    refuse(user, "on " + nameOf(chip));
}

Block &Translator::bodyOf(LLVM::LLVMFuncOp function) {
  if (function.getBody().hasOneBlock())
    return function.getBody().front();
  OwningOpRef<LLVM::LLVMFuncOp> &copy = structured[function];
  if (!copy) {
    copy = function.clone();
    structurize(*copy);
  }
  return copy->getBody().front();
}

void Translator::define(ValueRange results, ArrayRef<Operand> leaves, Operation *user) {
  for (Value result : results) {
    size_t count = leavesOf(result.getType(), user).size();
    if (count > leaves.size())
      refuse(user, llvm::formatv("with the result type {0}", result.getType()));
    values[result] = Values(leaves.take_front(count));
    leaves = leaves.drop_front(count);
  }
}

Values Translator::translateBlock(Block &block) {
  for (Operation &op : block.without_terminator())
    translate(&op);
  Values leaves;
  for (Value operand : block.getTerminator()->getOperands())
    leaves.append((*this)[operand]);
  return leaves;
}

void Translator::translate(Operation *op) {
  StringRef name = op->getName().getStringRef();
  const Handlers &known = handlers();
  Values leaves;
  if (auto whole = known.whole.lookup(name))
    leaves = whole(*this, op);
  else if (auto lane = known.lanewise.lookup(name))
    leaves = translateLanewise(op, lane);
  else if (name.consume_front("rocdl."))
    leaves = translateIntrinsic(op, name);
  else if (auto intrinsic = dyn_cast<LLVM::CallIntrinsicOp>(op))
    leaves = translateIntrinsic(op, intrinsic.getIntrin());
  else if (auto call = dyn_cast<LLVM::CallOp>(op))
    leaves = translateCall(call);
  else if (isa<scf::IfOp>(op))
    leaves = translateIf(op);
  else if (isa<scf::ForOp>(op))
    leaves = translateFor(op);
  else if (isa<scf::WhileOp>(op))
    leaves = translateWhile(op);
  else if (isa<scf::IndexSwitchOp>(op))
    leaves = uncarry(translateSwitch(op, 0), op->getResultTypes(), op);
  else
    refuse(op);
  define(op->getResults(), leaves, op);
}

Values Translator::translateLanewise(Operation *op, Operand (*lane)(const Lane &)) {
  Type type = getElementTypeOrSelf(op->getOperand(0)),
       result = getElementTypeOrSelf(op->getResult(0));
  if (widthOf(type) > 64 || widthOf(result) > 64)
    return translateWide(*this, op);
  for (Type leaf : {type, result})
    if (leavesOf(leaf, op).size() != 1)
      refuse(op, llvm::formatv("on the type {0}", leaf));
  Values leaves, in;
  for (size_t i = 0, count = (*this)[op->getOperand(0)].size(); i < count; ++i) {
    in.clear();
    for (Value operand : op->getOperands()) {
      const Values &all = (*this)[operand];
      in.push_back(all[all.size() > 1 ? i : 0]);
    }
    leaves.push_back(lane({*this, op, type, result, in}));
  }
  return leaves;
}

Values Translator::translateIntrinsic(Operation *op, StringRef name) {
  name.consume_front("llvm.amdgcn.");
  // An intrinsic's name may end in the types that it is overloaded on.
  StringRef stem = name;
  while (!handlers().calls.contains(stem) && stem.contains('.')) {
    StringRef last;
    std::tie(stem, last) = stem.rsplit('.');
    if (!name.starts_with("mfma.") && last.find_first_of("0123456789") > 2)
      refuse(op);
  }
  auto handler = handlers().calls.lookup(stem);
  if (!handler)
    refuse(op);
  Call call{*this, op, stem == "mfma" ? name : stem, {}};
  for (Value operand : op->getOperands())
    call.in.push_back((*this)[operand]);
  for (StringRef key :
       {"bitfield", "count", "priority", "mask", "size", "groupId", "offset", "aux", "dppCtrl",
        "rowMask", "bankMask", "boundCtrl", "fi", "boundControl", "byteSel", "wordSel"})
    if (auto attribute = op->getAttrOfType<IntegerAttr>(key))
      call.in.push_back({dword(attribute.getValue().getZExtValue())});
  Operand result = handler(call);
  if (op->getNumResults() == 0)
    return {};
  Type type = op->getResult(0).getType();
  auto record = dyn_cast<LLVM::LLVMStructType>(type);
  bool isPairOfDwords =
      record && result.size == 2 && record.getBody().size() == 2 &&
      llvm::all_of(record.getBody(), [](Type field) { return field.isInteger(32); });
  if ((isa<LLVM::LLVMStructType, LLVM::LLVMArrayType>(type) && !isPairOfDwords) ||
      leavesOf(type, op).empty())
    refuse(op, llvm::formatv("with the result type {0}", type));
  if (auto range = op->getAttrOfType<LLVM::ConstantRangeAttr>("range");
      range && type.isInteger(32) && range.getLower().isNonNegative() &&
      range.getLower().slt(range.getUpper()))
    result =
        bounded(result, {range.getLower().getSExtValue(), range.getUpper().getSExtValue() - 1});
  return fromDwords(result, type);
}

Values Translator::translateCall(LLVM::CallOp call) {
  if (!call.getCallee())
    refuse(call, "through a pointer");
  StringRef name = *call.getCallee();
  if (name.starts_with("llvm."))
    return translateIntrinsic(call, name);
  auto callee = dyn_cast_or_null<LLVM::LLVMFuncOp>(symbolOf(*this, name));
  if (callee && callee.isVarArg())
    refuse(call, "of @" + name + ", which takes any number of arguments");
  if (!callee || callee.isExternal())
    refuse(call, "of @" + name + ", which has no body in this module or in the device library");
  if (llvm::is_contained(callStack, callee))
    refuse(call, "of @" + name + ", which is recursive");
  for (unsigned i = 0; i < callee.getNumArguments(); ++i)
    if (callee.getArgAttr(i, LLVM::LLVMDialect::getByValAttrName()))
      refuse(call, "with a byval argument");
  Block &body = bodyOf(callee);
  for (auto [argument, operand] : llvm::zip_equal(body.getArguments(), call.getArgOperands()))
    define(argument, Values((*this)[operand]), call);
  callStack.push_back(callee);
  Values results = translateBlock(body);
  callStack.pop_back();
  return results;
}

Values Translator::carry(ArrayRef<Operand> leaves, TypeRange types, Operation *user) {
  Values carried;
  for (Type type : types) {
    ArrayRef<Operand> own = leaves.take_front(leavesOf(type, user).size());
    leaves = leaves.drop_front(own.size());
    carried.append(isCarriedPacked(type) ? toDwords(own, type) : Values(own));
  }
  return carried;
}

Values Translator::uncarry(ArrayRef<Operand> carried, TypeRange types, Operation *user) {
  Values leaves;
  for (Type type : types) {
    ArrayRef<Operand> own = carried.take_front(carriedBanks(type, user).size());
    carried = carried.drop_front(own.size());
    leaves.append(isCarriedPacked(type) ? fromDwords(own, type) : Values(own));
  }
  return leaves;
}

SmallVector<Bank> Translator::carriedBanks(TypeRange types, Operation *user) {
  SmallVector<Bank> banks;
  for (Type type : types) {
    SmallVector<Type> leaves = leavesOf(type, user);
    if (isCarriedPacked(type))
      banks.append(llvm::divideCeil(leaves.size() * widthOf(leaves[0]), 32), Bank::Any);
    else
      for (Type leaf : leaves)
        banks.push_back(leaf.isInteger(1) ? Bank::Mask : Bank::Any);
  }
  return banks;
}

Values Translator::undefined(TypeRange types, Operation *user) {
  Values leaves;
  for (Type type : types)
    for (Type leaf : leavesOf(type, user))
      leaves.push_back(Operand::undef(leaf.isInteger(1) ? 2 : llvm::divideCeil(widthOf(leaf), 32)));
  return carry(leaves, types, user);
}

Values Translator::translateIf(Operation *op) {
  TypeRange types = op->getResultTypes();
  auto side = [&](mlir::Region &code) {
    return code.empty() ? Values() : carry(translateBlock(code.front()), types, op);
  };
  return uncarry(branch(
                     scalar(op->getOperand(0)), [&] { return side(op->getRegion(0)); },
                     [&] { return side(op->getRegion(1)); }, carriedBanks(types, op)),
                 types, op);
}

Values Translator::translateSwitch(Operation *op, unsigned firstCase) {
  auto choice = cast<scf::IndexSwitchOp>(op);
  TypeRange types = op->getResultTypes();
  if (firstCase == choice.getNumCases())
    return carry(translateBlock(choice.getDefaultBlock()), types, op);
  return branch(
      compare(Predicate::Eq, scalar(choice.getArg()), qword(choice.getCases()[firstCase])),
      [&] { return carry(translateBlock(choice.getCaseBlock(firstCase)), types, op); },
      [&] { return translateSwitch(op, firstCase + 1); }, carriedBanks(types, op));
}

Values Translator::translateFor(Operation *op) {
  auto source = cast<scf::ForOp>(op);
  TypeRange types = op->getResultTypes();
  unsigned width = widthOf(source.getInductionVar().getType());
  if (width == 1 || width > 64)
    refuse(op, "with a counter of " + Twine(width) + " bits");
  bool isSigned = !source.getUnsignedCmp();
  Operand lower = extend(scalar(source.getLowerBound()), width, isSigned);
  Operand upper = extend(scalar(source.getUpperBound()), width, isSigned);
  Operand step = extend(scalar(source.getStep()), width, isSigned);
  Values initial;
  for (Value value : source.getInitArgs())
    initial.append((*this)[value]);
  auto iterate = [&](Operand counter, ArrayRef<Operand> leaves) {
    define(source.getInductionVar(), counter, op);
    define(source.getRegionIterArgs(), leaves, op);
    return translateBlock(*source.getBody());
  };

  Facts from = facts[lower], to = facts[upper], by = facts[step];
  bool isOrdered = isSigned || (from.isNatural() && to.isNatural());
  int64_t greatest = Facts::anything(lower.size).max;
  // The counter stays between its bounds, unless a step can carry it round.
  if (op->hasAttr(mayWrapAttrName) && __int128(to.max) - 1 + by.max > greatest)
    isOrdered = false;
  // The iterations in each turn of the loop that we make.
  int64_t copies = 1;
  if (isOrdered && lower.isConst() && upper.isConst() && step.isConst() && by.min > 0) {
    __int128 trips = (__int128(to.min) - from.min + by.min - 1) / by.min;
    int64_t ops = weightOf(*source.getBody());
    if (trips <= 1 || (unrolls && trips * ops <= kUnrolledOps)) {
      for (int64_t trip = 0; trip < trips; ++trip)
        initial = iterate(Operand::constant(lower.bits + trip * step.bits, lower.size), initial);
      return initial;
    }
    while (unrolls && copies < kMostCopies && trips % (2 * copies) == 0 &&
           2 * copies * ops <= kUnrolledOps && __int128(2 * copies) * by.max <= greatest)
      copies *= 2;
    to.max = from.min + (trips - copies) * by.min + 1;
  }

  Predicate less = isSigned ? Predicate::Lt : Predicate::Ult;
  Operand enters = compare(less, lower, upper);
  bool narrowed = lower.size == 2 && isOrdered && from.fitsSigned(32) && to.fitsSigned(32) &&
                  by.fitsSigned(32) && facts[upper].fitsSigned(32) &&
                  to.max + copies * by.max <= INT32_MAX;
  if (narrowed) {
    lower = narrow(lower);
    upper = narrow(upper);
    step = narrow(step);
  }
  Facts range = Facts::anything(lower.size);
  if (isOrdered && to.max > from.min)
    range = {from.min, to.max - 1};
  range.ones = ~0ull << std::min(llvm::countr_zero(from.ones | by.ones * copies), 63);

  initial = carry(initial, types, op);
  SmallVector<Bank> banks = carriedBanks(types, op);
  auto run = [&] {
    Values start = initial;
    start.push_back(lower);
    SmallVector<Bank> all = banks;
    all.push_back(Bank::Any);
    auto body = [&](ArrayRef<Operand> carried) {
      Operand counter = bounded(carried.back(), range);
      Values leaves = uncarry(carried.drop_back(), types, op);
      auto steps = [&](int64_t count) { return mul(step, Operand::constant(count, step.size)); };
      for (int64_t copy = 0; copy < copies; ++copy) {
        Operand own = add(counter, steps(copy));
        leaves = iterate(narrowed ? widen(own, true) : own, leaves);
      }
      Values next = carry(leaves, types, op);
      next.push_back(add(carried.back(), steps(copies)));
      next.push_back(compare(less, next.back(), upper));
      return next;
    };
    Values results = loop(start, body, all);
    results.pop_back();
    return results;
  };
  return uncarry(branch(enters, run, [&] { return initial; }, banks), types, op);
}

/// Carries both the next iteration's arguments and the values that would leave the loop.
Values Translator::translateWhile(Operation *op) {
  auto source = cast<scf::WhileOp>(op);
  TypeRange inner = source.getInits().getTypes(), outer = op->getResultTypes();
  Values initial;
  for (Value value : source.getInits())
    initial.append((*this)[value]);
  initial = carry(initial, inner, op);
  size_t count = initial.size();
  initial.append(undefined(outer, op));
  SmallVector<Bank> innerBanks = carriedBanks(inner, op), banks = innerBanks;
  banks.append(carriedBanks(outer, op));

  Values next, leaving;
  auto body = [&](ArrayRef<Operand> carried) {
    define(source.getBeforeArguments(), uncarry(carried.take_front(count), inner, op), op);
    Values passed = translateBlock(*source.getBeforeBody());
    Operand goesOn = passed.front();
    passed.erase(passed.begin());
    leaving = carry(passed, outer, op);
    define(source.getAfterArguments(), passed, op);
    next = branch(
        goesOn, [&] { return carry(translateBlock(*source.getAfterBody()), inner, op); },
        [&] { return undefined(inner, op); }, innerBanks);
    Values all = next;
    all.append(leaving);
    all.push_back(goesOn);
    return all;
  };
  Values results = loop(initial, body, banks), picked;
  // A value that is carried anyway needs no second register to leave in.
  for (auto [i, value] : llvm::enumerate(leaving)) {
    size_t twin = llvm::find(next, value) - next.begin();
    picked.push_back(results[twin < count && value.isTemp() ? twin : count + i]);
  }
  return uncarry(picked, outer, op);
}

void Translator::run() {
  readLimits();
  layOutMemory();
  program.top = region([&](Region &) {
    loadArguments();
    callStack.push_back(kernel);
    translateBlock(bodyOf(kernel));
  });
  removeDeadCode(program);
  listOptionalHiddenArguments();
}

void translate(Program &program, Operation *kernel, bool unroll) {
  Translator(program, cast<LLVM::LLVMFuncOp>(kernel), unroll).run();
}

} // namespace tw::amdgcn
