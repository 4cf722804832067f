// Chooses dynamic sizes that a function will accept, by reading the equalities that it requires:
// for (tensor<?x?xf32>, tensor<48x?xf32>) into a matmul, the first argument gets 48 columns.
#include "runtime/measure/Random.h"

#include <map>
#include <numeric>
#include <utility>

namespace tw::runtime {
namespace {

using namespace format;

/// Registers that must be equal, and the number that each such set must be, if any.
class Equalities {
public:
  explicit Equalities(const FunctionT &function) : parents(function.register_count) {
    std::iota(parents.begin(), parents.end(), 0);
    std::vector<const ComputeT *> definitions(function.register_count);
    // Past the first branch a requirement may not apply, and registers may be set again.
    for (const auto &instruction : function.code) {
      const ActionUnion &action = instruction->action;
      if (action.AsJump() || action.AsJumpIfZero())
        break;
      if (const SetT *set = action.AsSet())
        suggest(set->result, set->value);
      else if (const ComputeT *compute = action.AsCompute())
        definitions[compute->result] = compute;
      else if (const RequireT *require = action.AsRequire())
        assume(require->condition, definitions);
    }
  }

  /// The first number suggested for a set stands.
  void suggest(uint32_t reg, int64_t value) { numbers.emplace(root(reg), value); }

  std::optional<int64_t> numberOf(uint32_t reg) {
    auto found = numbers.find(root(reg));
    return found == numbers.end() ? std::nullopt : std::optional(found->second);
  }

private:
  uint32_t root(uint32_t reg) {
    while (parents[reg] != reg)
      reg = parents[reg] = parents[parents[reg]];
    return reg;
  }

  void assume(uint32_t condition, std::vector<const ComputeT *> &definitions) {
    for (std::vector<uint32_t> truths{condition}; !truths.empty();) {
      const ComputeT *compute = std::exchange(definitions[truths.back()], nullptr);
      truths.pop_back();
      if (compute && compute->op == Arithmetic::And)
        truths.insert(truths.end(), {compute->a, compute->b});
      if (compute && compute->op == Arithmetic::Eq) {
        std::optional<int64_t> number = numberOf(compute->a);
        uint32_t target = root(compute->b);
        parents[root(compute->a)] = target;
        if (number)
          suggest(target, *number);
      }
    }
  }

  std::vector<uint32_t> parents;
  std::map<uint32_t, int64_t> numbers;
};

/// Calls `visit(axis, register)` for each dynamic size of a port.
template <typename Visit>
void forEachDynamicSize(const PortT &port, Visit visit) {
  auto reg = port.registers.begin();
  for (size_t axis = 0; axis < port.type->dims.size(); ++axis)
    if (port.type->dims[axis] == dynamicSize)
      visit(axis, *reg++);
}

} // namespace

std::vector<Type> chooseInputTypes(const FunctionT &function, std::span<const Type> given,
                                   int64_t size) {
  Equalities equalities(function);
  auto givenSize = [&](size_t index, size_t axis) {
    bool known = index < given.size() &&
                 given[index].dims.size() == function.arguments[index]->type->dims.size();
    return known ? given[index].dims[axis] : dynamicSize;
  };
  for (size_t index = 0; index < function.arguments.size(); ++index)
    forEachDynamicSize(*function.arguments[index], [&](size_t axis, uint32_t reg) {
      if (givenSize(index, axis) != dynamicSize)
        equalities.suggest(reg, givenSize(index, axis));
    });

  auto typesFor = [&](int64_t freeSize) {
    std::vector<Type> types;
    for (size_t index = 0; index < function.arguments.size(); ++index) {
      Type &type = types.emplace_back(*function.arguments[index]->type);
      forEachDynamicSize(*function.arguments[index], [&](size_t axis, uint32_t reg) {
        type.dims[axis] = givenSize(index, axis);
        if (type.dims[axis] == dynamicSize)
          type.dims[axis] = std::max<int64_t>(equalities.numberOf(reg).value_or(freeSize), 0);
      });
    }
    return types;
  };
  if (size > 0)
    return typesFor(size);

  // Powers of two pass most requirements that a size be divisible.
  constexpr int64_t smallest = 2, comfortableCount = 1 << 24;
  std::vector<Type> least = typesFor(smallest);
  for (size = 64; size > smallest; size /= 2) {
    std::vector<Type> types = typesFor(size);
    if (std::ranges::equal(types, least, [](const Type &type, const Type &small) {
          return type.dims == small.dims ||
                 elementCount(type).value_or(comfortableCount + 1) <= comfortableCount;
        }))
      return types;
  }
  return least;
}

} // namespace tw::runtime
