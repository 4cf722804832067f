// verify from end to end, with a compiler that gets one line of the program wrong.
#include "compiler/input/Input.h"
#include "verify/Source.h"
#include "verify/Verify.h"

#include "mlir/Bytecode/BytecodeWriter.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace {

/// Options under which every arith.addf on `line`, a named op's own included, ignores an operand.
tw::verify::Options faultAt(unsigned line) {
  tw::verify::Options options;
  options.bisect = true;
  options.compiler = [line](const tw::driver::Source &source, const tw::driver::Options &how) {
    auto context = tw::verify::createContext();
    auto module = tw::verify::load(*context, source);
    tw::verify::runStockPasses(*module, "linalg-generalize-named-ops");
    for (arith::AddFOp add : tw::verify::collect<arith::AddFOp>(*module))
      if (add.getLoc()->findInstanceOf<FileLineColLoc>().getLine() == line)
        add.getRhsMutable().set(add.getLhs());
    tw::driver::Source faulty{source.name, ""};
    llvm::raw_string_ostream stream(faulty.bytes);
    EXPECT_TRUE(succeeded(writeBytecodeToFile(*module, stream)));
    return tw::driver::compile(faulty, how);
  };
  return options;
}

bool mentions(const std::vector<std::string> &lines, StringRef text) {
  return llvm::any_of(lines, [&](StringRef line) { return line.contains(text); });
}

const tw::driver::Source layers{"f", R"(!m = tensor<40x40xf32>
func.func @f(%x: !m, %w: !m) -> !m {
  %a = linalg.matmul ins(%x, %w : !m, !m) outs(%x : !m) -> !m
  %b = linalg.matmul ins(%a, %w : !m, !m) outs(%x : !m) -> !m
  %c = arith.addf %b, %w : !m
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %d = scf.for %i = %c0 to %c2 step %c1 iter_args(%s = %c) -> !m {
    %t = linalg.matmul ins(%w, %s : !m, !m) outs(%x : !m) -> !m
    %u = linalg.matmul ins(%t, %w : !m, !m) outs(%x : !m) -> !m
    scf.yield %u : !m
  }
  return %d : !m
})"};

TEST(Fault, NoneIsFoundInARightProgram) {
  tw::verify::Report report = tw::verify::verify(layers, faultAt(0));
  EXPECT_TRUE(report.passed);
  EXPECT_TRUE(report.errors.empty());
  EXPECT_TRUE(mentions(report.lines, "compared all 1600 elements"));
}

TEST(Fault, BisectionNamesTheOpAndItsKernel) {
  for (unsigned line : {3, 5, 10}) {
    tw::verify::Report report = tw::verify::verify(layers, faultAt(line));
    ASSERT_FALSE(report.passed);
    ASSERT_EQ(report.errors.size(), 2);
    StringRef blame = report.errors[1];
    EXPECT_TRUE(blame.contains("the first wrong kernel is")) << report.errors[1];
    EXPECT_TRUE(blame.contains("' at f:" + std::to_string(line) + ":")) << report.errors[1];
    // The addition may be fused into the product before it.
    EXPECT_TRUE(blame.starts_with("f:" + std::to_string(line) + ":") ||
                (line == 5 && blame.starts_with("f:4:")))
        << report.errors[1];
  }
}

TEST(Fault, ADeepProgramIsCheckedInStages) {
  const tw::driver::Source deep{"f", R"(!m = tensor<100x100xf32>
func.func @f(%x: !m, %w: !m) -> !m {
  %a = linalg.matmul ins(%x, %w : !m, !m) outs(%x : !m) -> !m
  %b = linalg.matmul ins(%a, %a : !m, !m) outs(%x : !m) -> !m
  %c = linalg.matmul ins(%b, %b : !m, !m) outs(%x : !m) -> !m
  return %c : !m
})"};
  for (unsigned line : {0, 3}) {
    tw::verify::Options options = faultAt(line);
    options.budget = 1e5;
    options.bisect = false;
    tw::verify::Report report = tw::verify::verify(deep, options);
    EXPECT_TRUE(mentions(report.lines, "checked in stages"));
    EXPECT_EQ(report.passed, line == 0);
    EXPECT_EQ(mentions(report.errors, "the value from 'linalg.matmul' at f:3:8"), line == 3);
  }
}

TEST(Fault, WrongStateShowsInASecondCall) {
  const tw::driver::Source stateful{"f", R"(util.global mutable @g = dense<1.0> : tensor<3xf32>
func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
  %old = util.global.load @g : tensor<3xf32>
  %new = arith.addf %old, %x : tensor<3xf32>
  util.global.store %new, @g : tensor<3xf32>
  return %old : tensor<3xf32>
})"};
  EXPECT_TRUE(tw::verify::verify(stateful, faultAt(0)).passed);
  EXPECT_TRUE(mentions(tw::verify::verify(stateful, faultAt(4)).errors, "of a second call"));
}

} // namespace
