// Runs a fuzz target on each file that is named, as libFuzzer does.
#include "support/Files.h"
#include "tests/fuzz/Fuzz.h"

#include <cstdio>

// NOLINTNEXTLINE(bugprone-exception-escape): that is how a finding is reported.
int main(int argc, char **argv) {
  for (int index = 1; index < argc; ++index) {
    std::string bytes = tw::readFile(argv[index]);
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t *>(bytes.data()), bytes.size());
    std::fprintf(stderr, "Executed %s\n", argv[index]);
  }
}
