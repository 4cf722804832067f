// Verification must pass what the compiler computes, and fail the smallest faults planted in it.
#include "conv/Check.h"
#include "conv/Driver.h"
#include "conv/Flags.h"
#include "conv/Source.h"
#include "runtime/core/Program.h"
#include "tests/verify/Faults.h"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <sstream>
#include <unistd.h>

namespace tw::conv {
namespace {

std::vector<std::string> wordsOf(const std::string &command) {
  std::istringstream stream(command);
  return {std::istream_iterator<std::string>(stream), {}};
}

/// The first direction of a command, compiled for the CPU.
struct Case {
  explicit Case(const std::string &command)
      : request(parseRequest(wordsOf(command))), direction(request.directions.front()),
        program(driver::compile({"conv.mlir", sourceText(request.problem, {direction})}, {})) {}

  std::vector<Tensor> arguments(Data data) const {
    std::vector<Tensor> tensors;
    for (Operand operand : operandsOf(request.problem, direction))
      tensors.push_back(makeOperand(request.problem, operand, data, 1));
    return tensors;
  }

  Tensor run(const std::vector<Tensor> &tensors) {
    return program.call(program.function(functionName(direction)), tensors).results.front();
  }

  Verdict judge(Data data, const Tensor &result) const {
    return check(request.problem, direction, arguments(data), data, result, 2);
  }

  Request request;
  Direction direction;
  runtime::Program program;
};

TEST(Fault, OneBitOfOneElementFailsExactData) {
  for (const char *command : {"conv -F 1", "convfp16 -F 2", "convbfp16 -F 4", "convint8"}) {
    Case one(command + std::string(" -n 3 -c 8 -k 6 -H 12 -W 13 -p 1 -O NHWC"));
    Tensor result = one.run(one.arguments(Data::Exact));
    ASSERT_EQ(one.judge(Data::Exact, result).mismatch, "") << command;
    for (int64_t offset : {int64_t(0), result.count() / 3, result.count() - 1}) {
      Tensor spoiled = result;
      spoiled.setBits(offset, result.bits(offset) ^ 1);
      Verdict verdict = one.judge(Data::Exact, spoiled);
      EXPECT_EQ(verdict.wrong, 1) << command;
      EXPECT_GT(verdict.error, verdict.tolerance) << command;
    }
  }
}

TEST(Fault, OneElementFailsRandomAndGivenData) {
  for (auto [base, change] : {std::pair{"conv", 2e-4}, {"convfp16", 2e-3}, {"convbfp16", 2e-2}}) {
    Case one(base + std::string(" -F 1 -n 2 -c 8 -k 6 -H 7 -W 5"));
    for (Data data : {Data::Random, Data::Given}) {
      Tensor result = one.run(one.arguments(data));
      Verdict good = one.judge(data, result);
      ASSERT_EQ(good.mismatch, "") << base;
      EXPECT_LT(good.error, good.tolerance);
      double right = result.number(17);
      for (double wrong : {right + change * (1 + std::abs(right)), double(NAN), double(INFINITY)}) {
        result.setFloat(17, wrong);
        EXPECT_NE(one.judge(data, result).mismatch.find("1 of 180 elements is wrong; [0, 1, 0, 2]"),
                  std::string::npos)
            << base << " " << wrong;
      }
    }
  }
}

void expectDroppedTileToFail(const std::string &command, std::initializer_list<Data> kinds) {
  Case one(command + " -F 4 -c 2 -k 4 -H 64 -W 64 -y 1 -x 1 -O NHWC");
  for (Data data : kinds) {
    std::vector<Tensor> arguments = one.arguments(data);
    ASSERT_EQ(one.judge(data, one.run(arguments)).mismatch, "") << command;
    constexpr int64_t start = 10000, tile = 16, channels = 4;
    for (int64_t i = start * channels; i < (start + tile) * channels; ++i)
      arguments[1].setBits(i, 0);
    EXPECT_GT(one.judge(data, one.run(arguments)).wrong, 0) << command;
  }
}

TEST(Fault, OneDroppedTileOfALongSumFails) {
  for (const std::string base : {"conv", "convfp16", "convbfp16"}) {
    // Each weight's gradient sums 4096 terms for each image.
    expectDroppedTileToFail(base + " -n 64", {Data::Exact, Data::Random});
    expectDroppedTileToFail(base + " -n 8", {Data::Given});
  }
}

TEST(Fault, OperandsRoundedToTenBitsFailRandomF32) {
  Case one("conv -F 1 -n 1 -c 64 -k 8 -H 6 -W 6");
  std::vector<Tensor> arguments = one.arguments(Data::Random);
  for (int64_t i = 0; i < arguments[0].count(); ++i)
    arguments[0].setBits(i, (arguments[0].bits(i) + 0x1000) & ~uint64_t(0x1FFF));
  Tensor result = one.run(arguments);
  EXPECT_GT(one.judge(Data::Random, result).wrong, result.count() / 2);
}

TEST(Fault, TheDriverFailsOnlyTheMiscompiledDirection) {
  std::string printed, reported;
  Options options;
  options.compiler = [](driver::Source source, const driver::Options &compile) {
    size_t sum = source.bytes.find("arith.addf", source.bytes.find("@backward_data"));
    source.bytes.replace(sum, 10, "arith.subf");
    return driver::compile(source, compile);
  };
  options.print = [&](const std::string &line) { printed += line + "\n"; };
  options.report = [&](const std::string &line) { reported += line + "\n"; };
  EXPECT_FALSE(runDriver(wordsOf("convfp16 -n 1 -c 4 -k 4 -H 5 -W 5"), options));
  for (const char *line : {"Forward Convolution Verifies OK", "Backward Convolution Data FAILED: ",
                           "Backward Convolution Weights Verifies OK"})
    EXPECT_NE(printed.find(line), std::string::npos) << printed;
  EXPECT_TRUE(reported.starts_with("error: in backward_data, ")) << reported;
}

TEST(Fault, BisectionNamesTheWrongKernelOfAStridedGradient) {
  std::vector<std::string> words = wordsOf("conv -F 3 -n 1 -c 8 -k 8 -H 9 -W 9 -u 2 -v 2");
  Request request = parseRequest(words);
  // The third of the gradient's four phases. The emitted text starts with a line of comment.
  std::string text = sourceText(request.problem, request.directions);
  size_t sum = text.find("@backward_data");
  for (int phase = 0; phase < 3; ++phase)
    sum = text.find("arith.addf", sum + 1);
  auto lineAt = [&](size_t at) {
    return unsigned(2 + llvm::StringRef(text).take_front(at).count('\n'));
  };
  unsigned line = lineAt(sum);

  std::string reported;
  Options options;
  options.verifier.bisect = true;
  options.compile.dumpDir = testing::TempDir() + "tilewright-conv-" + std::to_string(getpid());
  options.compiler = [&](const driver::Source &source, const driver::Options &how) {
    return driver::compile(test::withFault(source, how.codegenOpt >= 2 ? line : 0, false), how);
  };
  options.print = [](const std::string &) {};
  options.report = [&](const std::string &said) { reported += said + "\n"; };
  EXPECT_FALSE(runDriver(words, options));
  std::string blame =
      "conv.mlir:" + std::to_string(lineAt(text.rfind("linalg.generic", sum))) + ":";
  for (const std::string &wanted :
       {"\n" + blame, "'linalg.generic' at " + blame, std::string("the first wrong kernel is k"),
        std::string("it is right with --codegen-opt=1"),
        std::string("the whole of @backward_data is right")})
    EXPECT_NE(reported.find(wanted), std::string::npos) << wanted << " in\n" << reported;
  EXPECT_EQ(reported.find("@forward"), std::string::npos) << reported;
  EXPECT_TRUE(std::filesystem::exists(options.compile.dumpDir + "/reproducer/run.sh"));
  std::filesystem::remove_all(options.compile.dumpDir);
}

} // namespace
} // namespace tw::conv
