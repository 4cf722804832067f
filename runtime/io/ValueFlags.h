// The values of --input, --expected_output and --output; docs/reference/values.md lists their
// forms.
#pragma once

#include "runtime/measure/Random.h"

namespace tw::runtime {

/// The first arguments of `function`, each of which fits its type. Throws tw::Error.
std::vector<Tensor> readInputs(const format::FunctionT &function,
                               std::span<const std::string> flags, const RandomOptions &random);

/// One for each result, and nothing for `(ignored)`. Throws tw::Error.
std::vector<std::optional<Tensor>> readExpectedOutputs(const format::FunctionT &function,
                                                       std::span<const std::string> flags);

/// `flag` is `@FILE` or `+FILE`. A name that ends in `.npy` gets that format, any other raw bytes.
void writeOutput(const Tensor &tensor, const std::string &flag);

} // namespace tw::runtime
