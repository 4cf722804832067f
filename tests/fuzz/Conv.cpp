// A file of MIOpenDriver's command lines, as far as the source that each would compile.
#include "conv/CommandFile.h"
#include "conv/Flags.h"
#include "conv/Source.h"
#include "tests/fuzz/Fuzz.h"

void tw::fuzz::consume(std::string_view input) {
  for (const conv::CommandLine &command : conv::parseCommandFile(input, "conv")) {
    if (command.words.empty())
      continue;
    conv::Request request = conv::parseRequest(command.words);
    conv::sourceText(request.problem, request.directions);
    for (conv::Direction direction : request.directions)
      expect(request.problem.sumLength(direction) > 0 &&
                 format::byteCount(resultType(request.problem, direction)) > 0,
             "a result has elements, each a sum of some terms");
  }
}
