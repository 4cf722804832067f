// tw-form-kernels: functions, control flow and globals. Lowering.h has the plan of the whole pass.
#include "compiler/graph/Passes.h"
#include "compiler/graph/form/LowerAssertions.h"
#include "compiler/graph/form/LowerOrder.h"
#include "compiler/graph/form/LowerUpdates.h"
#include "compiler/graph/form/Lowering.h"
#include "compiler/ir/Names.h"
#include "compiler/ir/SmallFloats.h"
#include "compiler/ir/Tw.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

SmallVector<Type> partTypes(TypeRange types) {
  SmallVector<Type> parts;
  for (Type type : types)
    llvm::append_range(parts, host::partsOf(type));
  return parts;
}

/// A global that nothing stores to is a constant. The others are numbered.
struct Globals {
  explicit Globals(ModuleOp module) {
    for (auto global : module.getOps<ir::GlobalOp>())
      declared[global.getSymName()] = global;
    module.walk(
        [&](ir::GlobalStoreOp store) { stored.insert({store.getGlobal(), stored.size()}); });
  }
  llvm::StringMap<ir::GlobalOp> declared;
  llvm::MapVector<StringRef, int64_t> stored;
};

class FunctionLowering {
public:
  FunctionLowering(func::FuncOp source, const Globals &globals)
      : source(source), globals(globals), pool(source.getContext()),
        lowering(pool, source.getLoc()), b(lowering.b) {}

  void lower() {
    if (!source.getBody().hasOneBlock())
      throw Refusal(source.getLoc(), "a function must have one block; run the input passes first");
    SmallVector<unsigned> updated = updatedArguments(source);
    FunctionType signature = b.getFunctionType(source.getArgumentTypes(),
                                               source.getResultTypes().drop_back(updated.size()));
    b.setInsertionPoint(source);
    auto function = func::FuncOp::create(
        b, source.getName(),
        b.getFunctionType(partTypes(signature.getInputs()), partTypes(signature.getResults())));
    function->setAttr(host::signatureAttrName, TypeAttr::get(asDeclared(signature)));
    keepNames(function, ir::argumentNamesAttrName, source.getArgAttrsAttr());
    keepNames(function, ir::resultNamesAttrName, source.getResAttrsAttr());
    b.setInsertionPointToEnd(function.addEntryBlock());
    if (source->hasAttr(ir::initializerAttrName)) {
      function->setAttr(ir::initializerAttrName, b.getUnitAttr());
      initializeGlobals();
    }
    lowering.take(source.getArguments(), function.getArguments());
    SmallVector<Value> results = lowerBlock(source.front());
    lowerUpdates(lowering, source, updated);
    func::ReturnOp::create(b, ArrayRef(results).take_front(function.getNumResults()));
    source.erase();
  }

private:
  void keepNames(func::FuncOp function, StringRef key, ArrayAttr ports) {
    SmallVector<StringRef> names;
    for (Attribute port : ports ? ports.getValue() : ArrayRef<Attribute>()) {
      auto name = cast<DictionaryAttr>(port).getAs<StringAttr>(ir::nameAttrName);
      names.push_back(name ? name.getValue() : "");
    }
    if (!llvm::all_of(names, std::mem_fn(&StringRef::empty)))
      function->setAttr(key, b.getStrArrayAttr(names));
  }

  FunctionType asDeclared(FunctionType signature) {
    auto mark = [&](Type type, DictionaryAttr marks) -> Type {
      Type element = getElementTypeOrSelf(type);
      if (!marks || !element.isInteger())
        return type;
      if (auto smallFloat = marks.getAs<TypeAttr>(ir::smallFloatAttrName);
          smallFloat && ir::isSmallFloat(smallFloat.getValue()) &&
          element.isInteger(smallFloat.getValue().getIntOrFloatBitWidth()))
        element = smallFloat.getValue();
      else if (marks.contains(ir::unsignedAttrName))
        element = b.getIntegerType(element.getIntOrFloatBitWidth(), false);
      return isa<ShapedType>(type) ? Type(cast<ShapedType>(type).clone(element)) : element;
    };
    SmallVector<Type> inputs, results;
    for (auto [i, type] : llvm::enumerate(signature.getInputs()))
      inputs.push_back(mark(type, source.getArgAttrDict(i)));
    for (auto [i, type] : llvm::enumerate(signature.getResults()))
      results.push_back(mark(type, source.getResultAttrDict(i)));
    return b.getFunctionType(inputs, results);
  }

  /// Gives `value` the initial value of `global`. Sizes that it does not state are zero.
  void defineInitial(Value value, ir::GlobalOp global) {
    Attribute initial = global.getInitialAttr();
    auto type = dyn_cast<RankedTensorType>(global.getType());
    if (auto elements = dyn_cast_if_present<DenseElementsAttr>(initial))
      type = cast<RankedTensorType>(elements.getType());
    if (type) {
      SmallVector<int64_t> shape(type.getShape());
      llvm::replace(shape, ShapedType::kDynamic, int64_t(0));
      return lowering.define(value, lowering.constant(initial, type.clone(shape)));
    }
    Type element = host::storedType(global.getType());
    if (auto integer = dyn_cast_if_present<IntegerAttr>(initial))
      return lowering.defineHost(value,
                                 arith::ConstantIntOp::create(b, element, integer.getValue()));
    if (auto real = dyn_cast_if_present<FloatAttr>(initial))
      lowering.scalars[value] = {pool.constant(real)};
    else
      lowering.scalars[value] = {
          lowering.load(lowering.constant(initial, RankedTensorType::get({}, element)), {})};
  }

  void initializeGlobals() {
    for (auto [name, number] : globals.stored) {
      ir::GlobalOp global = globals.declared.lookup(name);
      Value placeholder = placeholders.addArgument(global.getType(), global.getLoc());
      b.setLoc(global.getLoc());
      defineInitial(placeholder, global);
      host::StoreGlobalOp::create(b, number, global.getType(), lowering.partsOf(placeholder));
    }
  }

  /// Returns the parts of the terminator's operands.
  SmallVector<Value> lowerBlock(Block &block) {
    for (Operation &op : block) {
      b.setLoc(op.getLoc());
      if (&op != &block.back())
        lowerOp(&op);
    }
    return lowering.partsOf(block.back().getOperands());
  }

  /// Lowers `block` into a new block of `region`, which `finish` must end.
  void lowerRegion(Block &block, Region &region, function_ref<void(ValueRange)> finish,
                   function_ref<void(Block &)> prepare = nullptr) {
    region.getBlocks().clear();
    Block &lowered = region.emplaceBlock();
    for (Type type : partTypes(block.getArgumentTypes()))
      lowered.addArgument(type, b.getLoc());
    lowering.nested(lowered, [&] {
      lowering.take(block.getArguments(), lowered.getArguments());
      if (prepare)
        prepare(lowered);
      finish(lowerBlock(block));
    });
  }

  void yield(ValueRange parts) { scf::YieldOp::create(b, parts); }

  void lower(scf::ForOp loop) {
    SmallVector<Value> bounds =
        lowering.partsOf({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
    if (lowering.scalar(loop.getStep()).form.value_or(0).valueOr(0) <= 0) {
      Value zero = arith::ConstantIntOp::create(b, bounds[2].getType(), 0);
      Value advances = arith::CmpIOp::create(b, arith::CmpIPredicate::sgt, bounds[2], zero);
      host::RequireOp::create(b, advances, "the step of 'scf.for' must be positive", ValueRange());
    }
    auto lowered = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2],
                                      lowering.partsOf(loop.getInitArgs()));
    lowered.setUnsignedCmp(loop.getUnsignedCmp());
    Index start = lowering.scalar(loop.getLowerBound()).form.value_or(-1);
    bool countsUp =
        start.isNonNegative() && !loop.getUnsignedCmp() && lowering.sizes.proveNoWrap(start);
    lowerRegion(
        *loop.getBody(), lowered.getRegion(), [&](ValueRange parts) { yield(parts); },
        [&](Block &body) {
          Value counter = body.getArgument(0);
          if (!countsUp || !counter.getType().isInteger(64))
            return;
          lowering.defineHost(loop.getInductionVar(), counter, pool.symbol(counter));
          lowering.sizes.declareCounter(pool.symbol(counter),
                                        lowering.scalar(loop.getUpperBound()).form);
        });
    lowering.take(loop.getResults(), lowered.getResults());
  }

  void lower(scf::IfOp branch) {
    auto lowered = scf::IfOp::create(b, partTypes(branch.getResultTypes()),
                                     lowering.hostValue(branch.getCondition()), false, false);
    for (auto [from, to] : llvm::zip_equal(branch->getRegions(), lowered->getRegions()))
      if (!from.empty())
        lowerRegion(from.front(), to, [&](ValueRange parts) { yield(parts); });
    lowering.take(branch.getResults(), lowered.getResults());
  }

  void lower(scf::WhileOp loop) {
    auto lowered = scf::WhileOp::create(b, partTypes(loop.getResultTypes()),
                                        lowering.partsOf(loop.getInits()));
    lowerRegion(*loop.getBeforeBody(), lowered.getBefore(), [&](ValueRange parts) {
      scf::ConditionOp::create(b, parts[0], parts.drop_front());
    });
    lowerRegion(*loop.getAfterBody(), lowered.getAfter(), [&](ValueRange parts) { yield(parts); });
    lowering.take(loop.getResults(), lowered.getResults());
  }

  void lowerSelect(arith::SelectOp select) {
    auto lowered = scf::IfOp::create(b, host::partsOf(select.getType()),
                                     lowering.hostValue(select.getCondition()), true, true);
    lowering.nested(*lowered.thenBlock(), [&] { yield(lowering.partsOf(select.getTrueValue())); });
    lowering.nested(*lowered.elseBlock(), [&] { yield(lowering.partsOf(select.getFalseValue())); });
    lowering.take(select.getResult(), lowered.getResults());
  }

  void lower(ir::BarrierOp barrier) {
    SmallVector<Value> parts = lowering.partsOf(barrier.getValue());
    for (Value &part : parts)
      part = host::OpaqueOp::create(b, part.getType(), part);
    lowering.take(barrier.getResult(), parts);
  }

  void lower(ir::GlobalLoadOp load) {
    const auto *stored = globals.stored.find(load.getGlobal());
    if (stored == globals.stored.end())
      return defineInitial(load, globals.declared.lookup(load.getGlobal()));
    lowering.take(load.getResult(), host::LoadGlobalOp::create(b, host::partsOf(load.getType()),
                                                               stored->second, load.getType())
                                        .getResults());
  }

  void lower(ir::GlobalStoreOp store) {
    host::StoreGlobalOp::create(b, globals.stored.lookup(store.getGlobal()),
                                store.getValue().getType(), lowering.partsOf(store.getValue()));
  }

  void lower(ir::CheckOp check) {
    host::CheckOp::create(b, check.getKind(), lowering.partsOf(check.getOperands()),
                          b.getTypeArrayAttr(check->getOperandTypes()), check.getAtol(),
                          check.getRtol());
  }

  void lower(cf::AssertOp assertion) {
    host::RequireOp::create(b, lowering.hostValue(assertion.getArg()),
                            ("assertion failed: " + assertion.getMsg()).str(), ValueRange());
  }

  void lowerOp(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<scf::ForOp, scf::IfOp, scf::WhileOp, ir::BarrierOp, ir::GlobalLoadOp,
              ir::GlobalStoreOp, ir::CheckOp, cf::AssertOp>([&](auto known) { lower(known); })
        .Case([&](linalg::GenericOp generic) { lowerGeneric(lowering, generic); })
        .Case([&](ir::AssertZeroOp assertion) { lowerAssertZero(lowering, assertion); })
        .Case([&](ir::AttentionOp attention) { lowerAttention(lowering, attention); })
        .Default([&](Operation *) {
          auto select = dyn_cast<arith::SelectOp>(op);
          if (select && isa<TensorType>(select.getType()))
            lowerSelect(select);
          else if (!lowerOrderOp(lowering, op) && !lowerTensorOp(lowering, op))
            lowerScalarOp(lowering, op);
        });
  }

  func::FuncOp source;
  const Globals &globals;
  Pool pool;
  Lowering lowering;
  ImplicitLocOpBuilder &b;
  Block placeholders;
};

LogicalResult run(ModuleOp module) {
  Globals globals(module);
  auto functions = llvm::filter_to_vector(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
    return !function->hasAttr(host::signatureAttrName);
  });
  auto isInitializer = [](func::FuncOp f) { return f->hasAttr(ir::initializerAttrName); };
  if (!globals.stored.empty() && llvm::none_of(functions, isInitializer)) {
    auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
    auto initializer = func::FuncOp::create(b, ir::initializerAttrName, b.getFunctionType({}, {}));
    initializer->setAttr(ir::initializerAttrName, b.getUnitAttr());
    b.setInsertionPointToEnd(initializer.addEntryBlock());
    func::ReturnOp::create(b);
    functions.push_back(initializer);
  }
  for (func::FuncOp function : functions)
    FunctionLowering(function, globals).lower();
  for (auto &global : globals.declared)
    global.second.erase();
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo formKernels{
    "tw-form-kernels", "Turn each tensor op into a kernel, and the rest into a host program",
    uses<KernelDialect, host::HostDialect, scf::SCFDialect, func::FuncDialect>, run};

} // namespace tw::graph
