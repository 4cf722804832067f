// What must hold of the entries of a parameter file.
#pragma once

#include "runtime/io/ParameterFiles.h"
#include "tests/fuzz/Fuzz.h"

namespace tw::fuzz {

inline void checkEntries(const runtime::ParameterList &list, std::string_view file) {
  for (const auto &[name, entry] : list) {
    if (!entry.pattern.empty()) {
      expect(entry.bytes % entry.pattern.size() == 0, "a splat is whole patterns");
      continue;
    }
    uint64_t offset = static_cast<const char *>(entry.data.get()) - file.data();
    expect(offset <= file.size() && entry.bytes <= file.size() - offset, "data lies in the file");
  }
}

} // namespace tw::fuzz
