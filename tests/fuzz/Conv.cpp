// A file of MIOpenDriver's command lines, as far as the source that they would compile.
#include "conv/CommandFile.h"
#include "conv/Flags.h"
#include "conv/Source.h"
#include "tests/fuzz/Fuzz.h"

#include <utility>

void tw::fuzz::consume(std::string_view input) {
  // A filter of 2^20 taps takes milliseconds, and seconds under the fuzzer: one source is enough.
  bool written = false;
  for (const conv::CommandLine &command : conv::parseCommandFile(input, "conv")) {
    if (command.words.empty())
      continue;
    conv::Request request = conv::parseRequest(command.words);
    if (!std::exchange(written, true))
      conv::sourceText(request.problem, request.directions);
    for (conv::Direction direction : request.directions)
      expect(request.problem.sumLength(direction) > 0 &&
                 format::byteCount(resultType(request.problem, direction)) > 0,
             "a result has elements, each a sum of some terms");
  }
}
