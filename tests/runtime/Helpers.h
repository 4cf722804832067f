#pragma once

#include "runtime/core/Program.h"
#include "runtime/io/Literals.h"
#include "runtime/io/Printing.h"
#include "support/Files.h"
#include "tests/format/ModuleBuilder.h"
#include "tests/support/Expectations.h"

namespace tw::test {

using namespace runtime;

/// `literal("2xf32", "1 2")`
inline Tensor literal(std::string_view shape, std::string_view values = "") {
  return parseElements(parseShape(shape), values);
}

/// A builder whose module has the kernels of Kernels.cpp.
inline ModuleBuilder builderFor(const std::string &target) {
  ModuleBuilder builder(target);
  builder.binary(target == "cpu" ? readFile(TEST_KERNELS) : "ptx");
  return builder;
}

/// The results of the only function, as text.
inline std::string callText(Program &program, const std::vector<Tensor> &arguments = {}) {
  std::string text;
  for (const Tensor &result : program.call(program.function(""), arguments).results)
    text += (text.empty() ? "" : "; ") + tensorText(result);
  return text;
}

} // namespace tw::test
