// The values of --input, --expected_output and --output; docs/reference/values.md lists their
// forms.
#pragma once

#include "runtime/measure/Random.h"

namespace tw::runtime {

/// The first arguments of `function`, each of which fits its type. Throws tw::Error.
std::vector<Tensor> readInputs(const format::FunctionT &function,
                               std::span<const std::string> flags, const RandomOptions &random);

/// One for each of `outputsOf`, and nothing for `(ignored)`. The flags may stop after the results.
/// Throws tw::Error.
std::vector<std::optional<Tensor>> readExpectedOutputs(const format::FunctionT &function,
                                                       std::span<const std::string> flags);

/// `@main has 2 results and updates 1 input`
std::string outputsText(const format::FunctionT &function);

/// Whether the flag is `@FILE.npz`, which stands for every value.
bool namesArchive(std::string_view flag);

/// The flags of --output in the order of `outputsOf`, without the names that they may start with.
std::vector<std::string> orderOutputs(const format::FunctionT &function,
                                      std::span<const std::string> flags);

/// Writes the values of `outputsOf` to the archive that `flag` names.
void writeArchive(const format::FunctionT &function, std::span<const Tensor> values,
                  const std::string &flag);

/// `flag` is `@FILE` or `+FILE`. A name that ends in `.npy` gets that format, any other raw bytes.
void writeOutput(const Tensor &tensor, const std::string &flag);

} // namespace tw::runtime
