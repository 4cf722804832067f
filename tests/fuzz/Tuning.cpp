// A tuning file.
#include "support/Files.h"
#include "tests/fuzz/Fuzz.h"
#include "tools/cli/commands/TuningFiles.h"

#include <sys/mman.h>
#include <unistd.h>

void tw::fuzz::consume(std::string_view input) {
  static int file = ::memfd_create("tuning", MFD_CLOEXEC);
  driver::Options options{.tuningFile = "/proc/self/fd/" + std::to_string(file)};
  expect(::ftruncate(file, 0) == 0, "the file can be emptied");
  appendFile(options.tuningFile, input);
  tools::readTuning(options);
}
