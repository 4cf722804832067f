// A .safetensors file.
#include "tests/fuzz/Entries.h"

void tw::fuzz::consume(std::string_view input) {
  checkEntries(runtime::parseSafetensors({nullptr, input}, "weights"), input);
}
