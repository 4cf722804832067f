// Both formats of parameter file describe an entry in the same words.
#pragma once

#include "runtime/io/ParameterTypes.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace tw::runtime {

/// From `{"dtype": ..., "shape": [...]}`. What is missing or malformed is left unstated.
inline StatedType statedTypeOf(const nlohmann::json &entry) {
  StatedType stated;
  if (auto dtype = entry.find("dtype"); dtype != entry.end() && dtype->is_string())
    stated.element = elementOfDtype(dtype->get<std::string>());
  auto isSize = [](const nlohmann::json &size) {
    return size.is_number_unsigned() && size.get<int64_t>() >= 0;
  };
  if (auto shape = entry.find("shape"); shape != entry.end() && shape->is_array() &&
                                        shape->size() <= format::maxRank &&
                                        std::all_of(shape->begin(), shape->end(), isSize))
    stated.dims = shape->get<std::vector<int64_t>>();
  return stated;
}

} // namespace tw::runtime
