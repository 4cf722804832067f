// An .irpa file.
#include "tests/fuzz/Entries.h"

void tw::fuzz::consume(std::string_view input) {
  checkEntries(runtime::parseIrpa({nullptr, input}, "weights"), input);
}
