#include "verify/compare/Inputs.h"

#include "runtime/measure/Random.h"
#include "support/Error.h"

#include <random>

namespace tw::verify {
namespace {

using runtime::Tensor;
using runtime::Type;

/// Types for all arguments, in which each size that is free to choose comes from `choose`.
std::vector<Type> withSizes(const format::FunctionT &function, std::span<const Tensor> given,
                            llvm::function_ref<int64_t(size_t dynamicCount)> choose) {
  std::vector<Type> types;
  types.reserve(function.arguments.size());
  for (const auto &argument : function.arguments)
    types.push_back(types.size() < given.size() ? given[types.size()].type() : *argument->type);
  for (size_t i = given.size(); i < types.size(); ++i)
    for (size_t axis = 0; axis < types[i].dims.size(); ++axis) {
      if (types[i].dims[axis] != format::dynamicSize)
        continue;
      // A size that the function dictates comes out the same whatever is offered.
      int64_t size = runtime::chooseInputTypes(function, types, 1)[i].dims[axis];
      if (size != runtime::chooseInputTypes(function, types, 2)[i].dims[axis])
        size = choose(format::dynamicSizeCount(*function.arguments[i]->type));
      types[i].dims[axis] = size;
    }
  return types;
}

/// Odd, unlike one another, and past a tile's edge where a tensor's rank leaves room for that.
int64_t oddSize(size_t dynamicCount, size_t number) {
  static constexpr int64_t sizes[][5] = {{131, 67, 37, 101, 77}, {67, 131, 37, 101, 77},
                                         {19, 37, 67, 23, 29},   {7, 19, 13, 11, 17},
                                         {5, 3, 7, 3, 9},        {3, 1, 3, 5, 1}};
  return sizes[dynamicCount > 7 ? 5 : std::min<size_t>(dynamicCount, 5) - 1][number % 5];
}

} // namespace

Execution executeOnSomeInputs(const Checker &checker, const format::ModuleT &module,
                              const format::FunctionT &function, const Options &options,
                              std::vector<Tensor> &arguments) {
  std::vector<Tensor> given = std::move(arguments);
  if (options.dynamicSize > 0 || given.size() >= function.arguments.size()) {
    arguments = runtime::randomInputs(function, {options.seed, options.dynamicSize}, given);
    return checker.execute(module, function.name, arguments);
  }
  constexpr int attempts = 400;
  std::mt19937_64 random(options.seed);
  std::exception_ptr firstRefusal;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    size_t chosen = 0;
    auto choose = [&](size_t dynamicCount) -> int64_t {
      size_t number = options.seed + chosen++;
      if (attempt < 2)
        return oddSize(dynamicCount, attempt == 0 ? number : options.seed);
      if (attempt == 2)
        return dynamicCount <= 3 ? 64 : 4;
      // Earlier sizes are mostly an input's, which a convolution needs larger than later ones.
      return 1 + static_cast<int64_t>(random() % (dynamicCount > 5 ? 4 : chosen <= 4 ? 16 : 6));
    };
    std::vector<Type> types = withSizes(function, given, choose);
    arguments = given;
    for (size_t i = given.size(); i < types.size(); ++i)
      arguments.push_back(runtime::randomTensor(types[i], options.seed, i));
    try {
      return checker.execute(module, function.name, arguments);
    } catch (const Error &error) {
      if (chosen == 0 || !isRefusal(function, error))
        throw;
      if (!firstRefusal)
        firstRefusal = std::current_exception();
    }
  }
  std::rethrow_exception(firstRefusal);
}

} // namespace tw::verify
