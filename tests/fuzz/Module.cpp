// A .twm file, under a fresh length and checksum so that damage reaches the verifier. Its code
// never runs.
#include "format/Module.h"

#include "runtime/core/Program.h"
#include "runtime/measure/Random.h"
#include "support/Error.h"
#include "tests/fuzz/Fuzz.h"

#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace {

constexpr size_t tableBytesAt = 12, fileBytesAt = 16, checksumAt = 24, headerBytes = 32;

std::string sealed(std::string file) {
  uint32_t tableBytes = 0;
  std::memcpy(&tableBytes, &file[tableBytesAt], sizeof tableBytes);
  uint64_t fileBytes = file.size();
  uint64_t checksum = XXH3_64bits_withSeed(&file[headerBytes], fileBytes - headerBytes, tableBytes);
  std::memcpy(&file[fileBytesAt], &fileBytes, sizeof fileBytes);
  std::memcpy(&file[checksumAt], &checksum, sizeof checksum);
  return file;
}

} // namespace

void tw::fuzz::consume(std::string_view input) {
  format::ModuleT module;
  try {
    module = format::decode(input, "m.twm");
  } catch (const Error &) {
    if (input.size() < headerBytes)
      throw;
    module = format::decode(sealed(std::string(input)), "m.twm");
  }
  std::string bytes = format::encode(module);
  expect(format::encode(format::decode(bytes, "m.twm")) == bytes, "a module is written as read");
  for (const auto &function : module.functions) {
    runtime::signatureText(*function);
    // The most registers that a function may have would only make the fuzzer slow.
    if (function->register_count < 1 << 16)
      runtime::chooseInputTypes(*function, {});
  }
}
