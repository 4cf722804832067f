// A fuzz target is one file that defines `consume`. Entry.cpp hands it libFuzzer's inputs, and in a
// build without libFuzzer, Replay.cpp hands it files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

namespace tw::fuzz {

/// May throw tw::Error and tw::UsageError. Anything else that ends it is a finding.
void consume(std::string_view input);

/// For what must hold of every input that a parser accepts.
inline void expect(bool holds, const char *claim) {
  if (!holds)
    throw std::logic_error(claim);
}

} // namespace tw::fuzz
