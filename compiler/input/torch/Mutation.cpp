#include "compiler/input/torch/Mutation.h"

#include "compiler/input/Rewriting.h"
#include "compiler/ir/Updates.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

constexpr StringLiteral mutableMark = "torch.mutable";

bool isMutable(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  auto mark = tensor ? dyn_cast_if_present<StringAttr>(tensor.getEncoding()) : nullptr;
  return mark && mark.getValue() == mutableMark;
}

Type valueType(Type type) {
  return isMutable(type) ? cast<RankedTensorType>(type).dropEncoding() : type;
}

/// `torch.aten.add.Tensor` for `torch.aten.add_.Tensor`, and nothing for an op that writes nothing.
std::optional<std::string> functionalName(StringRef name) {
  if (!name.consume_front("torch.aten."))
    return std::nullopt;
  StringRef stem = name.split('.').first, overload = name.drop_front(stem.size());
  if (stem.ends_with("__") || !stem.consume_back("_"))
    return std::nullopt;
  return ("torch.aten." + stem + overload).str();
}

class MutationRemover {
public:
  explicit MutationRemover(func::FuncOp function) : function(function) {}

  void run() {
    std::vector<Operation *> ops = opsIn(function);
    for (BlockArgument argument : function.getArguments())
      if (isMutable(argument.getType()))
        declareArgument(argument);
    for (Operation *op : ops)
      visit(op);
    if (!contents.empty())
      rewriteSignature();
    for (Operation *op : llvm::reverse(finished))
      op->erase();
  }

private:
  void declare(Value tensor, Value value) {
    tensors[tensor] = tensor;
    contents[tensor] = value;
  }

  /// The argument becomes the value that the tensor starts with, so the tensor needs another name.
  void declareArgument(BlockArgument argument) {
    auto builder = OpBuilder::atBlockBegin(argument.getOwner());
    auto name = UnrealizedConversionCastOp::create(builder, argument.getLoc(), argument.getType(),
                                                   ValueRange());
    argument.replaceAllUsesWith(name.getResult(0));
    argument.setType(valueType(argument.getType()));
    declare(name.getResult(0), argument);
    arguments.emplace_back(argument, name.getResult(0));
    finished.push_back(name);
  }

  Value converted(Operation *op, Value value, Type type) {
    if (value.getType() == type)
      return value;
    if (!tensor::CastOp::areCastCompatible(value.getType(), type))
      refuse(op,
             "has a " + describe(value.getType()) + " where a " + describe(type) + " is needed");
    auto builder = before(op);
    return tensor::CastOp::create(builder, type, value);
  }

  /// What the operand holds now.
  Value read(Operation *op, Value operand) {
    Value tensor = tensors.lookup(operand);
    return tensor ? converted(op, contents[tensor], valueType(operand.getType())) : operand;
  }

  void write(Operation *op, Value target, Value value) {
    Value tensor = tensors.lookup(target);
    if (!tensor)
      refuse(op, "can write only to a '!torch.tensor'");
    if (op->getBlock() != tensor.getParentBlock() || !function.getBody().hasOneBlock())
      refuse(op, "cannot write to a '!torch.tensor' inside a branch or a loop");
    contents[tensor] = converted(op, value, valueType(tensor.getType()));
  }

  void visit(Operation *op) {
    StringRef name = op->getName().getStringRef();
    bool takesMutable = op->getNumOperands() > 0 && tensors.contains(op->getOperand(0));
    bool givesMutable = op->getNumResults() == 1 && isMutable(op->getResult(0).getType());
    bool isUnary = op->getNumOperands() == 1 && op->getNumResults() == 1;
    std::optional<std::string> functional = functionalName(name);
    if (name == "torch.overwrite.tensor.contents" && op->getNumOperands() == 2 &&
        op->getNumResults() == 0) {
      write(op, op->getOperand(1), read(op, op->getOperand(0)));
    } else if (name == "torch.copy.to_vtensor" && isUnary && !givesMutable) {
      Value result = op->getResult(0);
      result.replaceAllUsesWith(converted(op, read(op, op->getOperand(0)), result.getType()));
    } else if (name == "torch.copy.to_tensor" && isUnary && givesMutable) {
      declare(op->getResult(0), read(op, op->getOperand(0)));
    } else if (name == "torch.tensor_static_info_cast" && isUnary && takesMutable && givesMutable) {
      alias(op);
    } else if (functional && takesMutable && givesMutable) {
      OperationState state(op->getLoc(), *functional);
      for (Value operand : op->getOperands())
        state.addOperands(read(op, operand));
      state.addTypes(state.operands[0].getType());
      write(op, op->getOperand(0), OpBuilder(op).create(state)->getResult(0));
      alias(op);
    } else {
      return readOperands(op);
    }
    finished.push_back(op);
  }

  /// The op's result is its first operand.
  void alias(Operation *op) {
    Value tensor = tensors.lookup(op->getOperand(0));
    tensors[op->getResult(0)] = tensor;
  }

  void readOperands(Operation *op) {
    bool takesMutable = llvm::any_of(op->getOperands(), [&](Value v) { return tensors.count(v); });
    bool onlyReads = isa<func::ReturnOp>(op) || op->getName().getDialectNamespace() == "torch";
    // A list or a view would have to follow later writes.
    bool keeps = llvm::any_of(op->getResultTypes(), llvm::IsaPred<OpaqueType>);
    if (llvm::any_of(op->getResultTypes(), isMutable) || (takesMutable && (!onlyReads || keeps)))
      refuse(op, "is not supported on a mutable '!torch.tensor'; use 'torch.copy.to_vtensor' and "
                 "'torch.overwrite.tensor.contents' around it");
    for (OpOperand &operand : op->getOpOperands())
      operand.set(read(op, operand.get()));
  }

  void rewriteSignature() {
    Builder builder(function.getContext());
    function.setType(
        builder.getFunctionType(function.front().getArgumentTypes(),
                                llvm::map_to_vector(function.getResultTypes(), valueType)));
    Operation &end = function.front().back();
    for (auto [argument, tensor] : arguments) {
      Value last = contents[tensor];
      if (last == argument)
        continue;
      if (!isa<func::ReturnOp>(end))
        refuse(function, "must end with a return");
      end.insertOperands(end.getNumOperands(), last);
      NamedAttribute mark(ir::updatesAttrName, builder.getI64IntegerAttr(argument.getArgNumber()));
      if (failed(function.insertResult(function.getNumResults(), last.getType(),
                                       builder.getDictionaryAttr(mark))))
        refuse(function, "cannot be given a result for the argument that it changes");
    }
  }

  func::FuncOp function;
  /// The tensor that each mutable value names, and what each tensor holds at this point.
  DenseMap<Value, Value> tensors, contents;
  SmallVector<std::pair<BlockArgument, Value>> arguments;
  SmallVector<Operation *> finished;
};

} // namespace

RankedTensorType mutableType(RankedTensorType type) {
  return type.cloneWithEncoding(StringAttr::get(type.getContext(), mutableMark));
}

void removeMutation(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (!function.empty())
      MutationRemover(function).run();
}

} // namespace tw::input::torch
