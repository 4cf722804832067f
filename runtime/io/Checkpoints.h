// Weights as Hugging Face publishes them: a folder of safetensors files, perhaps with an index.
#pragma once

#include "runtime/io/ParameterFiles.h"

namespace tw::runtime {

/// Both throw tw::Error. Tied weights, which are saved once, are listed under each of their names.
ParameterList readCheckpointFolder(const std::string &folder);
ParameterList readCheckpointIndex(std::string_view json, const std::string &path);

} // namespace tw::runtime
