// The rules that let the interpreter index registers, slots and tables without checking.
#include "format/Module.h"

#include <set>

namespace tw::format {
namespace {

/// Registers, slots and globals are allocated before a function runs, so their counts are bounded.
constexpr uint32_t countLimit = 1U << 24;

class Validator {
public:
  explicit Validator(const ModuleT &module) : module(module) {}

  std::optional<std::string> run() {
    require(module.target != nullptr, "it has no target");
    require(module.global_count <= countLimit, "it has too many globals");
    for (const auto &kernel : module.kernels)
      visit(*kernel);
    for (const auto &constant : module.constants)
      visit(*constant);
    for (const auto &assertion : module.assertions)
      place(assertion->place_index);
    if (module.initializer) {
      visit(*module.initializer);
      require(module.initializer->arguments.empty(), "the initializer takes arguments");
    }
    std::set<std::string_view> names;
    for (const auto &exported : module.functions) {
      visit(*exported);
      require(names.insert(exported->name).second, "two functions have one name");
    }
    return flaw;
  }

private:
  bool require(bool condition, std::string_view cause) {
    if (!condition && !flaw) {
      flaw = cause;
      if (function)
        *flaw += " in @" + function->name;
      if (position)
        *flaw += " at instruction " + std::to_string(*position);
    }
    return condition;
  }

  void index(uint64_t value, uint64_t count, const char *what) {
    if (value >= count)
      require(false, std::string(what) + " " + std::to_string(value) + " is out of range");
  }
  void slot(uint32_t value) { index(value, function->slot_count, "slot"); }
  void reg(uint32_t value) { index(value, function->register_count, "register"); }
  void regs(const std::vector<uint32_t> &values) {
    for (uint32_t value : values)
      reg(value);
  }
  void updatedArgument(int64_t value) {
    const auto &ports = function->arguments;
    require(value >= 0 && value < std::ssize(ports) && ports[value]->updated,
            "an argument that is not updated is written");
  }
  void target(uint32_t value) { index(value, function->code.size() + 1, "jump target"); }
  void place(uint32_t value) {
    // A module may go without places altogether.
    index(value, std::max<size_t>(module.places.size(), 1), "place");
  }

  bool visit(const ValueTypeT *type) {
    if (!require(type != nullptr, "a type is missing") ||
        !require(type->element <= Element::MAX, "an element type is unknown"))
      return false;
    require(type->dims.size() <= (type->scalar ? 0 : maxRank), "a type has too many dimensions");
    for (int64_t size : type->dims)
      require(size >= dynamicSize, "a type has a negative size");
    return !flaw;
  }

  void visit(const PortT *port) {
    if (!require(port != nullptr, "a port is missing") || !visit(port->type.get()))
      return;
    bool inRegister = livesInRegister(*port->type);
    require(port->registers.size() == (inRegister ? 1 : dynamicSizeCount(*port->type)),
            "a port's registers do not match its type");
    require(!port->updated || !port->type->scalar, "a scalar is updated");
    regs(port->registers);
    if (!inRegister)
      slot(port->slot);
  }

  void visit(const KernelT &kernel) {
    index(kernel.binary_index, module.binaries.size(), "binary");
    require(kernel.workgroup_size.size() <= 3, "a workgroup has more than three dimensions");
  }

  void visit(const ConstantT &constant) {
    if (!visit(constant.type.get()))
      return;
    std::optional<int64_t> bytes = byteCount(*constant.type);
    if (require(bytes.has_value(), "a constant has a dynamic or enormous type"))
      require(constant.data.size() == (constant.key.empty() ? *bytes : 0),
              "a constant's bytes do not match its type");
  }

  void visit(const FunctionT &next) {
    function = &next;
    require(next.register_count <= countLimit && next.slot_count <= countLimit,
            "there are too many registers or slots");
    place(next.place_index);
    for (const auto &port : next.arguments)
      visit(port.get());
    for (const auto &port : next.results)
      visit(port.get());
    for (position = 0; *position < next.code.size() && !flaw; ++*position) {
      place(next.code[*position]->place_index);
      visit(next.code[*position]->action);
    }
    position.reset();
  }

  void visit(const ComputeT &compute) {
    require(compute.op <= Arithmetic::MAX, "an arithmetic operation is unknown");
    require(compute.bits >= 1 && compute.bits <= 64, "an integer width is out of range");
    regs({compute.result, compute.a, compute.b, compute.c});
  }

  void visit(const LaunchT &launch) {
    index(launch.kernel_index, module.kernels.size(), "kernel");
    require(!launch.grid.empty() && launch.grid.size() <= 3, "a grid needs one to three sizes");
    regs(launch.grid);
    if (flaw)
      return;
    size_t own = launch.arguments.size();
    const auto &maps = module.kernels[launch.kernel_index]->tensor_maps;
    for (const auto &map : maps) {
      size_t rank = map->box.size();
      require(rank >= 1 && rank <= 5 && map->steps.size() == rank && own >= 2 * rank - 1,
              "a tensor map is malformed");
      own -= 2 * rank - 1;
    }
    for (const auto &map : maps)
      index(map->argument, own, "argument");
    for (const Argument &argument : launch.arguments) {
      require(argument.kind() <= ArgumentKind::MAX, "a kind of argument is unknown");
      if (argument.kind() == ArgumentKind::Slot)
        slot(argument.index());
      else if (argument.kind() == ArgumentKind::Register)
        reg(argument.index());
    }
  }

  void visit(const CheckT &check) {
    require(check.kind <= CheckKind::MAX, "a kind of check is unknown");
    visit(check.actual.get());
    if (check.kind == CheckKind::Equal || check.kind == CheckKind::AlmostEqual)
      visit(check.expected.get());
  }

  void visit(const ActionUnion &action) {
    if (!require(action.value != nullptr, "an instruction is empty or unknown"))
      return;
    switch (action.type) {
    case Action::Set:
      return reg(action.AsSet()->result);
    case Action::Compute:
      return visit(*action.AsCompute());
    case Action::Read:
      require(action.AsRead()->element <= Element::MAX && !isFloat(action.AsRead()->element),
              "a read is not of an integer");
      reg(action.AsRead()->result);
      return slot(action.AsRead()->slot);
    case Action::Allocate:
      if (action.AsAllocate()->argument_index >= 0)
        updatedArgument(action.AsAllocate()->argument_index);
      reg(action.AsAllocate()->bytes);
      return slot(action.AsAllocate()->slot);
    case Action::View:
      slot(action.AsView()->source_slot);
      return slot(action.AsView()->slot);
    case Action::Share:
      slot(action.AsShare()->source_slot);
      return slot(action.AsShare()->slot);
    case Action::Own:
      if (action.AsOwn()->argument_index >= 0)
        updatedArgument(action.AsOwn()->argument_index);
      if (action.AsOwn()->global_index >= 0)
        index(action.AsOwn()->global_index, module.global_count, "global");
      return slot(action.AsOwn()->slot);
    case Action::Release:
      return slot(action.AsRelease()->slot);
    case Action::LoadConstant:
      index(action.AsLoadConstant()->constant_index, module.constants.size(), "constant");
      return slot(action.AsLoadConstant()->slot);
    case Action::LoadGlobal:
      index(action.AsLoadGlobal()->global_index, module.global_count, "global");
      return visit(action.AsLoadGlobal()->port.get());
    case Action::StoreGlobal:
      index(action.AsStoreGlobal()->global_index, module.global_count, "global");
      return visit(action.AsStoreGlobal()->port.get());
    case Action::StoreArgument:
      updatedArgument(action.AsStoreArgument()->argument_index);
      return slot(action.AsStoreArgument()->slot);
    case Action::Launch:
      return visit(*action.AsLaunch());
    case Action::Jump:
      return target(action.AsJump()->target);
    case Action::JumpIfZero:
      reg(action.AsJumpIfZero()->condition);
      return target(action.AsJumpIfZero()->target);
    case Action::Require:
      reg(action.AsRequire()->condition);
      return regs(action.AsRequire()->values);
    case Action::Check:
      return visit(*action.AsCheck());
    case Action::NONE:
      break;
    }
    require(false, "an instruction is empty or unknown");
  }

  const ModuleT &module;
  const FunctionT *function = nullptr;
  std::optional<size_t> position;
  std::optional<std::string> flaw;
};

} // namespace

std::optional<std::string> findFlaw(const ModuleT &module) { return Validator(module).run(); }

} // namespace tw::format
