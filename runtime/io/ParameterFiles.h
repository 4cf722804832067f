// The formats of parameter files. All throw tw::Error, naming the file.
#pragma once

#include "runtime/core/Parameters.h"
#include "support/Files.h"

namespace tw::runtime {

using ParameterList = std::vector<std::pair<std::string, StoredParameter>>;

/// Maps a file of any format, which its content tells, or the files of a checkpoint's folder.
ParameterList readParameterFile(const std::string &path);

/// Says what a file is that holds no parameters.
[[noreturn]] void refuseParameterFile(std::string_view bytes, const std::string &path);

ParameterList parseGguf(const MappedFile &file, const std::string &path);
ParameterList parseIrpa(const MappedFile &file, const std::string &path);
ParameterList parseSafetensors(const MappedFile &file, const std::string &path);

} // namespace tw::runtime
