#include "runtime/core/EmbedParameters.h"

#include "runtime/core/Parameters.h"

namespace tw::runtime {

void embedParameters(format::ModuleT &module, const std::string &path) {
  Parameters parameters;
  parameters.addFile("", path);
  for (const auto &constant : module.constants) {
    if (constant->key.empty())
      continue;
    Tensor tensor = parameters.get(*constant);
    const auto *first = reinterpret_cast<const uint8_t *>(tensor.bytes().data());
    constant->data.assign(first, first + tensor.bytes().size());
    constant->key.clear();
    constant->scope.clear();
    constant->source_elements.clear();
  }
}

} // namespace tw::runtime
