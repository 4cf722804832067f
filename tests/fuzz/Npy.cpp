// A .npy file of one or more arrays.
#include "runtime/io/Npy.h"

#include "runtime/io/Printing.h"
#include "tests/fuzz/Fuzz.h"

#include <algorithm>

void tw::fuzz::consume(std::string_view input) {
  do {
    runtime::Tensor tensor = runtime::readNpy(input, "a.npy");
    runtime::tensorText(tensor, 16);
    std::string written = runtime::npyBytes(tensor);
    std::string_view rest = written;
    runtime::Tensor again = runtime::readNpy(rest, "b.npy");
    expect(rest.empty() && again.dims() == tensor.dims() && again.element() == tensor.element() &&
               std::ranges::equal(again.bytes(), tensor.bytes()),
           "an array is written as read");
  } while (!input.empty());
}
