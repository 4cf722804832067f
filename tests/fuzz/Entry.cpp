#include "support/Error.h"
#include "tests/fuzz/Fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try {
    tw::fuzz::consume({reinterpret_cast<const char *>(data), size});
  } catch (const tw::Error &error) {
    tw::fuzz::expect(!error.cause().empty(), "an error names its cause");
  } catch (const tw::UsageError &) {
    return 0;
  }
  return 0;
}
