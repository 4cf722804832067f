// Writes modules by hand, so that the format and the runtime are tested without the compiler.
#pragma once

#include "format/Module.h"

namespace tw::test {

using namespace format;

inline Argument slotArgument(uint32_t slot) { return {ArgumentKind::Slot, slot}; }
inline Argument registerArgument(uint32_t reg) { return {ArgumentKind::Register, reg}; }

/// Appends to the function that was begun last. Instruction N of the module is at line N + 1.
class ModuleBuilder {
public:
  explicit ModuleBuilder(const std::string &target = "cpu") {
    module.target = std::make_unique<TargetT>();
    module.target->name = target;
    module.places = {"test.mlir:1:1"};
  }

  void binary(std::string_view bytes) {
    module.binaries.push_back(std::make_unique<BinaryT>());
    module.binaries.back()->data.assign(bytes.begin(), bytes.end());
  }

  void begin(const std::string &name) {
    function = module.functions.emplace_back(std::make_unique<FunctionT>()).get();
    function->name = name;
  }
  void beginInitializer() {
    module.initializer = std::make_unique<FunctionT>();
    function = module.initializer.get();
  }

  uint32_t newRegister() { return function->register_count++; }
  uint32_t newSlot() { return function->slot_count++; }
  uint32_t position() const { return function->code.size(); }

  PortT newPort(const ValueTypeT &type) {
    PortT port = portOf(type, livesInRegister(type) ? 0 : newSlot());
    for (size_t left = livesInRegister(type) ? 1 : dynamicSizeCount(type); left > 0; --left)
      port.registers.push_back(newRegister());
    return port;
  }
  static PortT portOf(const ValueTypeT &type, uint32_t slot, std::vector<uint32_t> registers = {}) {
    PortT port;
    port.type = std::make_unique<ValueTypeT>(type);
    port.slot = slot;
    port.registers = std::move(registers);
    return port;
  }
  PortT argument(const ValueTypeT &type) {
    return *function->arguments.emplace_back(std::make_unique<PortT>(newPort(type)));
  }
  void result(const PortT &port) { function->results.push_back(std::make_unique<PortT>(port)); }

  template <typename Op>
  Op &add() {
    InstructionT &instruction = *function->code.emplace_back(std::make_unique<InstructionT>());
    instruction.place_index = module.places.size();
    module.places.push_back("test.mlir:" + std::to_string(module.places.size() + 1) + ":1");
    instruction.action.Set(Op());
    return *static_cast<Op *>(instruction.action.value);
  }

  uint32_t set(int64_t value) {
    auto &op = add<SetT>();
    op.value = value;
    return op.result = newRegister();
  }
  uint32_t compute(Arithmetic kind, uint32_t a, uint32_t b, std::optional<uint32_t> into = {}) {
    auto &op = add<ComputeT>();
    op.op = kind;
    op.a = a;
    op.b = b;
    return op.result = into ? *into : newRegister();
  }
  uint32_t allocate(uint32_t bytes) {
    auto &op = add<AllocateT>();
    op.bytes = bytes;
    return op.slot = newSlot();
  }
  void require(uint32_t condition, const std::string &message, std::vector<uint32_t> values) {
    auto &op = add<RequireT>();
    op.condition = condition;
    op.message = message;
    op.values = std::move(values);
  }
  KernelT &launch(const std::string &kernel, uint32_t tasks, std::vector<Argument> arguments) {
    auto &op = add<LaunchT>();
    op.kernel_index = module.kernels.size();
    op.grid = {tasks};
    op.arguments = std::move(arguments);
    module.kernels.emplace_back(std::make_unique<KernelT>())->name = kernel;
    return *module.kernels.back();
  }
  /// A parameter, if `key` is given.
  PortT constant(const ValueTypeT &type, std::vector<float> values, const std::string &key = "") {
    auto &op = add<LoadConstantT>();
    op.constant_index = module.constants.size();
    ConstantT &entry = *module.constants.emplace_back(std::make_unique<ConstantT>());
    entry.type = std::make_unique<ValueTypeT>(type);
    entry.scope = key.empty() ? "" : "model";
    entry.key = key;
    const auto *bytes = reinterpret_cast<const uint8_t *>(values.data());
    entry.data.assign(bytes, bytes + values.size() * sizeof(float));
    return portOf(type, op.slot = newSlot());
  }
  template <typename Op>
  void global(const PortT &port) {
    module.global_count = 1;
    add<Op>().port = std::make_unique<PortT>(port);
  }
  CheckT &check(CheckKind kind, const PortT &actual, const PortT &expected) {
    auto &op = add<CheckT>();
    op.kind = kind;
    op.actual = std::make_unique<PortT>(actual);
    op.expected = std::make_unique<PortT>(expected);
    return op;
  }

  /// `name(a: tensor<?xf32>, b: tensor<?xf32>) -> tensor<?xf32>`, with a task for each element.
  KernelT &binaryFunction(const std::string &name, const std::string &kernel) {
    ValueTypeT type = tensorType(Element::F32, {dynamicSize});
    begin(name);
    PortT a = argument(type), b = argument(type);
    uint32_t size = a.registers[0];
    require(compute(Arithmetic::Eq, size, b.registers[0]), "sizes {} and {} differ",
            {size, b.registers[0]});
    uint32_t out = allocate(compute(Arithmetic::CheckedMul, size, set(4)));
    result(portOf(type, out, {size}));
    return launch(kernel, size, {slotArgument(a.slot), slotArgument(b.slot), slotArgument(out)});
  }

  ModuleT module;
  FunctionT *function = nullptr;
};

} // namespace tw::test
