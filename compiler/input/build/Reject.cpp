#include "compiler/input/build/Reject.h"

#include "compiler/input/Rewriting.h"

using namespace mlir;

namespace tw::input {
namespace {

struct Rejection : std::runtime_error {
  using runtime_error::runtime_error;
};

} // namespace

void reject(const Twine &cause) { throw Rejection(cause.str()); }

void runRule(Operation *op, function_ref<void()> rule) {
  try {
    rule();
  } catch (const Rejection &rejection) {
    refuse(op, rejection.what());
  }
}

} // namespace tw::input
