#include "compiler/driver/Launchers.h"

#include "compiler/graph/host/Values.h"
#include "compiler/ir/Pass.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace tw::format;

namespace tw::driver {
namespace {

uint32_t constantOf(Value value, Operation *user) {
  APInt number;
  if (!matchPattern(value, m_ConstantInt(&number)) || number.getActiveBits() > 31)
    throw Refusal(user->getLoc(), "a launch's workgroup size and shared memory, and the number of "
                                  "a dimension, must be small constants");
  return number.getZExtValue();
}

/// Straight-line code over memrefs, which kernels receive as bare pointers.
class LauncherWriter {
public:
  LauncherWriter(ModuleOp module, ModuleT &result) : module(module), result(result) {}

  std::unique_ptr<FunctionT> write(func::FuncOp source) {
    function->name = source.getName();
    locate(source);
    function->place_index = result.places.size() - 1;
    SmallVector<Value> returned(source.front().back().getOperands());
    for (Value argument : source.getArguments()) {
      Home &home = homes[argument] = newHome(argument.getType(), source);
      function->arguments.push_back(portOf(argument, source));
      if (isa<FloatType>(argument.getType())) {
        home.registers = {function->register_count++};
        add(ReadT{.result = home.registers[0],
                  .slot = home.slot,
                  .element =
                      valueTypeOf(IntegerType::get(source.getContext(),
                                                   argument.getType().getIntOrFloatBitWidth()),
                                  source)
                          ->element});
      } else if (isa<MemRefType>(argument.getType())) {
        add(OwnT{.slot = home.slot});
        if (source.getNumResults() == 0)
          returned.push_back(argument);
      }
    }
    for (Operation &op : source.getOps())
      if (!isa<func::ReturnOp>(op))
        writeOp(&op);
    for (Value value : returned) {
      if (isa<FloatType>(value.getType()))
        throw Refusal(value.getLoc(),
                      "a function that launches kernels returns memrefs and integers");
      function->results.push_back(portOf(value, source));
    }
    return std::move(function);
  }

private:
  /// A memref's slot and dynamic sizes, or a scalar's one register.
  struct Home {
    uint32_t slot = 0;
    std::vector<uint32_t> registers;
  };

  void locate(Operation *op) { result.places.push_back(placeOf(op->getLoc())); }

  template <typename Action>
  void add(Action action) {
    auto &instruction = function->code.emplace_back(std::make_unique<InstructionT>());
    instruction->action.Set(std::move(action));
    instruction->place_index = result.places.size() - 1;
  }

  uint32_t constant(int64_t value) {
    add(SetT{.result = function->register_count, .value = value});
    return function->register_count++;
  }
  uint32_t compute(Arithmetic op, unsigned bits, uint32_t a, uint32_t b) {
    add(ComputeT{.op = op,
                 .bits = uint8_t(bits),
                 .result = function->register_count,
                 .a = a,
                 .b = b,
                 .c = b});
    return function->register_count++;
  }
  uint32_t registerOf(Value value) { return homes[value].registers.front(); }

  static std::unique_ptr<ValueTypeT> valueTypeOf(Type type, Operation *user) {
    auto memref = dyn_cast<MemRefType>(type);
    if (memref ? !memref.getLayout().isIdentity() : !type.isIntOrIndexOrFloat())
      throw Refusal(
          user->getLoc(),
          llvm::formatv("a function that launches kernels takes dense memrefs and scalars, not {0}",
                        type));
    return graph::valueTypeOf(
        memref ? RankedTensorType::get(memref.getShape(), memref.getElementType()) : type);
  }

  Home newHome(Type type, Operation *user) {
    Home home{type.isIntOrIndex() ? 0 : function->slot_count++};
    for (size_t count = type.isIntOrIndex() + llvm::count(valueTypeOf(type, user)->dims, -1);
         count > 0; --count)
      home.registers.push_back(function->register_count++);
    return home;
  }

  std::unique_ptr<PortT> portOf(Value value, Operation *user) {
    auto port = std::make_unique<PortT>();
    port->type = valueTypeOf(value.getType(), user);
    port->slot = homes[value].slot;
    port->registers = homes[value].registers;
    return port;
  }

  uint32_t extentOf(Value memref, unsigned dimension) {
    auto type = cast<MemRefType>(memref.getType());
    return type.isDynamicDim(dimension)
               ? homes[memref].registers[type.getDynamicDimIndex(dimension)]
               : constant(type.getDimSize(dimension));
  }

  void allocate(Value memref, ValueRange sizes, Operation *op) {
    auto type = cast<MemRefType>(memref.getType());
    Home home = newHome(type, op);
    for (auto [own, size] : llvm::zip_equal(home.registers, sizes))
      own = registerOf(size);
    homes[memref] = home;
    Type element = type.getElementType();
    uint32_t bytes =
        constant(element.isIndex() ? 8 : llvm::divideCeil(element.getIntOrFloatBitWidth(), 8));
    for (unsigned i = 0; i < type.getRank(); ++i)
      bytes = compute(Arithmetic::CheckedMul, 64, bytes, extentOf(memref, i));
    add(AllocateT{.slot = home.slot, .bytes = bytes});
  }

  void writeLaunch(gpu::LaunchFuncOp launch) {
    auto callee =
        SymbolTable::lookupNearestSymbolFrom<LLVM::LLVMFuncOp>(launch, launch.getKernel());
    if (!callee || callee.getNumArguments() != launch.getNumKernelOperands())
      throw Refusal(launch.getLoc(), "a launch needs an 'llvm.func' with one argument for each of "
                                     "its own; a memref is passed as a bare pointer");
    auto &kernel = result.kernels.emplace_back(std::make_unique<KernelT>());
    kernel->name = callee.getName();
    auto containers = module.getOps<gpu::GPUModuleOp>();
    kernel->binary_index = std::distance(
        containers.begin(), llvm::find(containers, cast<gpu::GPUModuleOp>(callee->getParentOp())));
    kernel->workgroup_size = workgroupOf(launch);
    if (Value bytes = launch.getDynamicSharedMemorySize())
      kernel->shared_bytes = constantOf(bytes, launch);
    gpu::KernelDim3 grid = launch.getGridSizeOperandValues();
    LaunchT action{.kernel_index = uint32_t(result.kernels.size() - 1),
                   .grid = {registerOf(grid.x), registerOf(grid.y), registerOf(grid.z)}};
    for (auto [i, value, wanted] :
         llvm::enumerate(launch.getKernelOperands(), callee.getArgumentTypes())) {
      Type given = value.getType();
      bool isBuffer = isa<MemRefType>(given);
      if (isBuffer ? !isa<LLVM::LLVMPointerType>(wanted)
                   : given != wanted && !(given.isIndex() && wanted.isInteger()))
        throw Refusal(
            launch.getLoc(),
            llvm::formatv("argument {0} is {1}, but the kernel takes {2}", i, given, wanted));
      action.arguments.emplace_back(isBuffer ? ArgumentKind::Slot : ArgumentKind::Register,
                                    isBuffer ? homes[value].slot : registerOf(value));
    }
    add(std::move(action));
  }

  std::optional<uint32_t> writeScalar(Operation *op) {
    using enum Arithmetic;
    Type type = op->getNumResults() == 1 ? op->getResult(0).getType() : Type();
    if (!type || !type.isIntOrIndexOrFloat() ||
        (!type.isIndex() && type.getIntOrFloatBitWidth() > 64))
      return std::nullopt;
    if (APInt number; matchPattern(op, m_ConstantInt(&number)))
      return constant(number.getSExtValue());
    if (APFloat number(0.0); matchPattern(op, m_ConstantFloat(&number)))
      return constant(number.bitcastToAPInt().getZExtValue());
    if (auto size = dyn_cast<memref::DimOp>(op);
        size &&
        constantOf(size.getIndex(), op) < cast<MemRefType>(size.getSource().getType()).getRank())
      return extentOf(size.getSource(), constantOf(size.getIndex(), op));
    auto kind = llvm::StringSwitch<std::optional<Arithmetic>>(op->getName().getStringRef())
                    .Case("arith.addi", Add)
                    .Case("arith.subi", Sub)
                    .Case("arith.muli", Mul)
                    .Case("arith.divsi", DivS)
                    .Case("arith.divui", DivU)
                    .Case("arith.ceildivsi", CeilDivS)
                    .Case("arith.ceildivui", CeilDivU)
                    .Case("arith.minsi", MinS)
                    .Case("arith.maxsi", MaxS)
                    .Cases({"arith.index_cast", "arith.extsi", "arith.trunci"}, Truncate)
                    .Default(std::nullopt);
    if (!kind)
      return std::nullopt;
    return compute(*kind, type.isIndex() ? 64 : type.getIntOrFloatBitWidth(),
                   registerOf(op->getOperands().front()), registerOf(op->getOperands().back()));
  }

  void writeOp(Operation *op) {
    locate(op);
    if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op); launch && !launch.getAsyncToken())
      writeLaunch(launch);
    else if (auto host = dyn_cast<memref::AllocOp>(op))
      allocate(host, host.getDynamicSizes(), op);
    else if (auto device = dyn_cast<gpu::AllocOp>(op); device && !device.getAsyncToken())
      allocate(device.getMemref(), device.getDynamicSizes(), op);
    else if (std::optional<uint32_t> scalar = writeScalar(op))
      homes[op->getResult(0)].registers = {*scalar};
    else if (!isa<memref::DeallocOp, gpu::DeallocOp>(op))
      throw Refusal(op->getLoc(), "'" + op->getName().getStringRef() +
                                      "' is not supported in a function that launches kernels");
  }

  ModuleOp module;
  ModuleT &result;
  std::unique_ptr<FunctionT> function = std::make_unique<FunctionT>();
  DenseMap<Value, Home> homes;
};

} // namespace

std::vector<uint32_t> workgroupOf(gpu::LaunchFuncOp launch) {
  gpu::KernelDim3 block = launch.getBlockSizeOperandValues();
  return {constantOf(block.x, launch), constantOf(block.y, launch), constantOf(block.z, launch)};
}

void writeLaunchers(ModuleOp module, ModuleT &result) {
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && !function.isExternal())
      result.functions.push_back(LauncherWriter(module, result).write(function));
}

} // namespace tw::driver
