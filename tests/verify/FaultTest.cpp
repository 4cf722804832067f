// verify from end to end, with a compiler that gets one line of the program wrong.
#include "support/Files.h"
#include "tests/verify/Faults.h"
#include "verify/Verify.h"

#include <filesystem>
#include <gtest/gtest.h>
#include <unistd.h>

using namespace mlir;

namespace {

using Condition = std::function<bool(const tw::driver::Options &)>;

/// Options under which every arith.addf on `line`, a named op's own included, subtracts.
tw::verify::Options faultAt(unsigned line, const Condition &when = nullptr,
                            bool atOneElement = false) {
  tw::verify::Options options;
  options.bisect = true;
  options.compile.dumpDir = testing::TempDir() + "tilewright-fault-" + std::to_string(getpid());
  options.compiler = [=](const tw::driver::Source &source, const tw::driver::Options &how) {
    return tw::driver::compile(
        tw::test::withFault(source, !when || when(how) ? line : 0, atOneElement), how);
  };
  return options;
}

bool isOptimised(const tw::driver::Options &how) { return how.codegenOpt >= 2; }

class Fault : public testing::Test {
protected:
  void TearDown() override { std::filesystem::remove_all(folder); }
  const std::string folder = faultAt(0).compile.dumpDir;
};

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

TEST_F(Fault, NoneIsFoundInARightProgram) {
  tw::verify::Report report = tw::verify::verify(layers, faultAt(0));
  EXPECT_TRUE(report.passed);
  EXPECT_TRUE(report.errors.empty());
  EXPECT_TRUE(mentions(report.lines, "compared all 1600 elements"));
}

TEST_F(Fault, BisectionNamesTheOpAndItsKernel) {
  for (unsigned line : {3, 5, 10}) {
    tw::verify::Report report = tw::verify::verify(layers, faultAt(line, isOptimised));
    ASSERT_FALSE(report.passed);
    ASSERT_GE(report.errors.size(), 2);
    StringRef blame = report.errors[1];
    EXPECT_TRUE(blame.contains("the first wrong kernel is")) << report.errors[1];
    EXPECT_TRUE(blame.contains("' at f:" + std::to_string(line) + ":")) << report.errors[1];
    // The addition may be fused into the matmul before it.
    EXPECT_TRUE(blame.starts_with("f:" + std::to_string(line) + ":") ||
                (line == 5 && blame.starts_with("f:4:")))
        << report.errors[1];
  }
}

TEST_F(Fault, ADeepProgramIsCheckedInStages) {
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

TEST_F(Fault, WrongStateShowsInASecondCall) {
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

TEST_F(Fault, OneKernelOfTwentyIsNamedWithWhatMendsIt) {
  // Line N + 1 holds the Nth layer. Their widths differ, so each is a kernel of its own.
  auto type = [](int rows, int columns) {
    return llvm::formatv("tensor<{0}x{1}xf32>", rows, columns).str();
  };
  std::string text = "func.func @f(%v0: " + type(8, 8), body;
  for (int n = 1; n <= 20; ++n) {
    text += llvm::formatv(", %w{0}: {1}, %b{0}: {2}", n, type(7 + n, 8 + n), type(8, 8 + n));
    body += llvm::formatv(
        "%v{0} = linalg.matmul ins(%v{1}, %w{0} : {2}, {3}) outs(%b{0} : {4}) -> {4}\n", n, n - 1,
        type(8, 7 + n), type(7 + n, 8 + n), type(8, 8 + n));
  }
  tw::driver::Source program{"f", text + ") -> " + type(8, 28) + " {\n" + body +
                                      "return %v20 : " + type(8, 28) + "}"};
  tw::verify::Options options = faultAt(14, isOptimised);
  options.compile.optLevel = 1;
  tw::format::ModuleT module = tw::driver::compile(program, options.compile);
  ASSERT_EQ(module.kernels.size(), 20);

  tw::verify::Report report = tw::verify::verify(program, options);
  ASSERT_EQ(report.errors.size(), 6) << llvm::join(report.errors, "\n");
  EXPECT_TRUE(report.errors[1].starts_with("f:14:8: error: the first wrong kernel is " +
                                           module.kernels[12]->name + " ("))
      << report.errors[1];
  EXPECT_EQ(report.errors[2], "note: it is right with --codegen-opt=1");
  EXPECT_TRUE(mentions({report.errors[3]}, "still wrong with --codegen-opt=2; "));
  EXPECT_TRUE(mentions({report.errors[3]}, "with -O0"));
  EXPECT_TRUE(mentions({report.errors[4]}, "the whole of @f is right"));
  EXPECT_TRUE(mentions({report.errors[5]}, "a reproducer of 1 op"));

  std::string small = folder + "/reproducer/";
  auto assemblyOf = [&](const std::string &version) {
    std::string all;
    for (const auto &entry : std::filesystem::directory_iterator(small + version))
      all += entry.path().extension() == ".s" ? tw::readFile(entry.path()) : "";
    return all;
  };
  EXPECT_NE(assemblyOf("right"), "");
  EXPECT_NE(assemblyOf("wrong"), assemblyOf("right"));
  tw::driver::Source reproducer{"r", tw::readFile(small + "reproducer.mlir")};
  EXPECT_TRUE(
      StringRef(reproducer.bytes).starts_with("// Cut out around 'linalg.matmul' at f:14:8"));
  EXPECT_TRUE(StringRef(reproducer.bytes).contains("-> " + type(8, 21) + " {"));
  EXPECT_EQ(tw::driver::compile(reproducer, options.compile).kernels.size(), 1);
}

const tw::driver::Source twoMatmuls{"f", R"(!m = tensor<100x100xf32>
func.func @f(%x: !m, %w: !m) -> (!m, !m) {
  %a = linalg.matmul ins(%x, %w : !m, !m) outs(%x : !m) -> !m
  %b = linalg.matmul ins(%w, %w : !m, !m) outs(%x : !m) -> !m
  return %a, %b : !m, !m
})"};

TEST_F(Fault, BisectionFindsOneWrongElementThatASampleMisses) {
  tw::verify::Options options = faultAt(4, nullptr, true);
  options.budget = 2e4;
  options.bisect = false;
  EXPECT_TRUE(tw::verify::verify(twoMatmuls, options).passed);
  options.bisect = true;
  tw::verify::Report report = tw::verify::verify(twoMatmuls, options);
  EXPECT_TRUE(mentions(report.errors, "'linalg.matmul' at f:4:8, element [41, 42] is"));
}

TEST_F(Fault, ASweepNamesTheKernelAndThePlan) {
  const tw::driver::Source sums{
      "f",
      R"(func.func @f(%x: tensor<3x64xf32>, %y: tensor<3x32xf32>, %s: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %a = linalg.reduce { arith.addf } ins(%x : tensor<3x64xf32>) outs(%s : tensor<3xf32>) dimensions = [1]
  %b = linalg.reduce { arith.addf } ins(%y : tensor<3x32xf32>) outs(%s : tensor<3xf32>) dimensions = [1]
  return %a, %b : tensor<3xf32>, tensor<3xf32>
})"};
  std::vector<tw::driver::KernelPlans> kernels = tw::driver::listPlans(sums, {.target = "gfx942"});
  ASSERT_EQ(kernels.size(), 2);
  std::string bad = kernels[1].key + ":team=64";
  tw::verify::Options options =
      faultAt(3, [&](auto &how) { return StringRef(how.plan).contains(bad); });
  options.compile.target = "gfx942";
  options.device = {.name = "emulator", .emulatorPath = EMULATOR};
  options.bisect = false;
  EXPECT_TRUE(tw::verify::verify(sums, options).passed);
  options.sweep = true;
  tw::verify::Report report = tw::verify::verify(sums, options);
  ASSERT_EQ(report.errors.size(), 1);
  EXPECT_TRUE(mentions(report.errors, "f:3:8: error: @f is wrong with --plan=" + bad + " ("));
  EXPECT_TRUE(mentions({report.sweeps[0]}, "all right"));
  EXPECT_TRUE(mentions({report.sweeps[1]}, ", 1 wrong"));
}

} // namespace
