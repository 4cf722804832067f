// Plants a fault in a program, as a wrong compiler would.
#pragma once

#include "verify/Source.h"

#include "mlir/Bytecode/BytecodeWriter.h"

#include <gtest/gtest.h>

namespace tw::test {

/// Every arith.addf on `line`, a named op's own included, subtracts: everywhere, or at one element.
inline driver::Source withFault(const driver::Source &source, unsigned line, bool atOneElement) {
  using namespace mlir;
  auto context = verify::createContext();
  auto module = verify::load(*context, source);
  verify::runStockPasses(*module, "linalg-generalize-named-ops");
  for (arith::AddFOp add : verify::collect<arith::AddFOp>(*module)) {
    if (add.getLoc()->findInstanceOf<FileLineColLoc>().getLine() != line)
      continue;
    ImplicitLocOpBuilder b(add.getLoc(), add);
    Value wrong = arith::NegFOp::create(b, add.getRhs());
    for (int64_t dim = 0; atOneElement && dim < 2; ++dim) {
      Value isThere =
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, linalg::IndexOp::create(b, dim),
                                arith::ConstantIndexOp::create(b, 41 + dim));
      wrong = arith::SelectOp::create(b, isThere, wrong, add.getRhs());
    }
    add.getRhsMutable().set(wrong);
  }
  driver::Source faulty{source.name, ""};
  llvm::raw_string_ostream stream(faulty.bytes);
  EXPECT_TRUE(succeeded(writeBytecodeToFile(*module, stream)));
  return faulty;
}

} // namespace tw::test
