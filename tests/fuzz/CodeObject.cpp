// An AMD code object or offload bundle, as far as its decoded kernels. They never run.
#include "emulator/exec/Program.h"
#include "emulator/object/Image.h"
#include "support/Error.h"
#include "tests/fuzz/Fuzz.h"

void tw::fuzz::consume(std::string_view input) {
  using namespace emulator;
  for (const Chip &chip : kChips) {
    try {
      CodeObject object =
          loadImage({reinterpret_cast<const u8 *>(input.data()), input.size()}, chip);
      for (const Kernel &kernel : object.kernels)
        expect(Program(object, kernel).at(kernel.entry) != kNoInstruction, "a kernel has an entry");
    } catch (const LoadError &error) {
      if (!error.wrongChip)
        throw Error("", error.what());
    }
  }
}
