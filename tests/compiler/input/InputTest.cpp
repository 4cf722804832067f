// Sources that lit cannot hold: generated, binary, or in an odd encoding.
#include "compiler/input/Input.h"
#include "support/Error.h"

#include "mlir/Bytecode/BytecodeWriter.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace {

class InputTest : public testing::Test {
protected:
  InputTest() {
    DialectRegistry registry;
    tw::input::registerDialects(registry);
    context.appendDialectRegistry(registry);
  }

  /// The error line, or nothing if `source` reaches the core form, which is left in `module`.
  std::string errorOf(const std::string &source) {
    try {
      module = tw::input::parse(context, "f", source);
    } catch (const tw::Error &error) {
      return error.what();
    }
    std::string line;
    ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
      line += tw::placeOf(diagnostic.getLocation()) + ": error: " + diagnostic.str();
    });
    PassManager manager(&context);
    for (const tw::PassInfo *pass : tw::input::passes())
      manager.addPass(tw::createPass(*pass));
    EXPECT_EQ(failed(manager.run(*module)), !line.empty());
    return line;
  }

  void expectRefusal(const std::string &source, StringRef place, StringRef cause) {
    std::string line = errorOf(source);
    EXPECT_TRUE(StringRef(line).starts_with(place) && StringRef(line).contains(cause)) << line;
    EXPECT_EQ(line.find('\n'), std::string::npos) << line;
  }

  std::string bytecodeOf(const std::string &source) {
    std::string bytes;
    llvm::raw_string_ostream stream(bytes);
    EXPECT_TRUE(succeeded(writeBytecodeToFile(*tw::input::parse(context, "f", source), stream)));
    return bytes;
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

std::string repeat(const std::string &piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i)
    text += piece;
  return text;
}

/// `piece` for each i below `count`, with `{0}` for i and `{1}` for i + 1.
std::string chain(const char *piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i)
    text += llvm::formatv(/*Validate=*/false, piece, i, i + 1);
  return text;
}

std::string identityOn(const std::string &type) {
  return "func.func @f(%a: " + type + ") -> " + type + " { return %a : " + type + " }";
}

const std::string matmul = R"(func.func @f(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %c = arith.constant dense<1.0> : tensor<4x4xf32>
  %r = linalg.matmul_transpose_b ins(%a, %a : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xf32>) -> tensor<4x4xf32> loc("model.py":70:1)
  return %r : tensor<4x4xf32>
})";

TEST_F(InputTest, LocatesOpsInThisFileByTheUsersName) {
  std::string windows = "\xEF\xBB\xBF";
  for (char c : matmul)
    windows += c == '\n' ? std::string("\r\n") : std::string(1, c);
  for (const std::string &source : {matmul, windows}) {
    ASSERT_EQ(errorOf(source), "");
    int count = 0;
    module->walk([&](arith::MulFOp op) {
      ++count;
      EXPECT_EQ(tw::userNameOf(op), "linalg.matmul_transpose_b");
      EXPECT_EQ(tw::placeOf(op->getParentOp()->getLoc()), "f:3:8");
    });
    EXPECT_EQ(count, 1);
  }
}

TEST_F(InputTest, KeepsColumnsAfterAnOlderExpandShape) {
  expectRefusal("func.func @f(%a: tensor<4xf32>) {\n"
                "%e = tensor.expand_shape %a [[0, 1]] : tensor<4xf32> into tensor<2x2xf32> x.y }",
                "f:2:75: ", "'x.y' is not supported");
}

TEST_F(InputTest, RefusesWhatIsNoProgram) {
  expectRefusal("", "f: ", "no exported function");
  expectRefusal(std::string("\xFF\xFE"
                            "f\0u\0",
                            6),
                "f:1:1: ", "UTF-16");
  expectRefusal("\x7F"
                "ELF\x02",
                "f: ", "this is an ELF binary");
  expectRefusal(matmul.substr(0, 100), "f:2:", "expected");
  expectRefusal(identityOn("!stablehlo.token"), "f:1:", "dialect 'stablehlo' is not supported");
}

TEST_F(InputTest, SurvivesAParserThatCrashes) {
  expectRefusal("!a = tensor<1x2x2xi32> !c = vector<1x2x2xi8>\n"
                "func.func @f(%a: !a, %c: !c) {\n"
                "  %r = linalg.batch_matmul ins(%c, %a : !c, !a) outs(%a : !a) -> !a\n"
                "  return\n}",
                "f:3:3: ", "MLIR cannot read the op");
}

TEST_F(InputTest, LimitsNestingInText) {
  expectRefusal("#a = " + repeat("[", 100000), "f:1:262: ", "brackets nest more than 256");
  expectRefusal("#m = affine_map<(d) -> (" + repeat("- ", 100000) + "d)>", "f:1:", "256 operators");
  expectRefusal("#m = affine_map<(d) -> (d" + repeat(" floordiv 3 + d", 100000) + ")>",
                "f:1:", "256 operators");
  expectRefusal("#m = affine_map<(" + chain("d{0}, ", 100000), "f:1:", "1024 entries");
  expectRefusal("#a0 = 1\n" + chain("#a{1} = [#a{0}]\n", 100000), "f:258:", "aliases");
  expectRefusal("!t0 = i1\n" + chain("!t{1} = tuple<!t{0}, !t{0}>\n", 60), "f:", "alias expands");
  expectRefusal("#n = " + repeat("9", 100000), "f:1:6: ", "longer than");
  EXPECT_EQ(errorOf("// " + repeat("(", 1000) + "\n#s = \"" + repeat("<", 1000) + "\"\n" + matmul),
            "");
}

TEST_F(InputTest, LimitsRegions) {
  auto nest = [](int depth) {
    return "func.func @f(%c: i1) {\n" + repeat("scf.if %c {\n", depth) + repeat("}", depth) +
           " return }";
  };
  EXPECT_EQ(errorOf(nest(63)), "");
  expectRefusal(nest(64), "f:", "regions nest more than 64");
  expectRefusal("func.func private @g0(%c: i1) { return }\n" +
                    chain("func.func private @g{1}(%c: i1) {{ scf.if %c {{"
                          " func.call @g{0}(%c) : (i1) -> () } return }\n",
                          100) +
                    "func.func @f(%c: i1) { call @g100(%c) : (i1) -> () return }",
                "f:", "regions nest more than 64");
}

TEST_F(InputTest, LimitsShapes) {
  EXPECT_EQ(errorOf(identityOn("tensor<" + repeat("1x", 32) + "f32>")), "");
  expectRefusal(identityOn("tensor<" + repeat("1x", 33) + "f32>"), "f:1:1: ", "rank 33");
  expectRefusal(identityOn("tensor<4294967296x4294967296xf32>"), "f:1:1: ", "2^56 elements");
  expectRefusal(identityOn("tensor<0x?x4294967296x4294967296xf32>"), "f:1:1: ", "2^56 elements");
}

TEST_F(InputTest, LimitsCalls) {
  auto program = [](const char *link, int count) {
    return "func.func private @g0() { return }\n" + chain(link, count) +
           "func.func @f() { call @g" + std::to_string(count) + "() : () -> () return }";
  };
  const char *once = "func.func private @g{1}() {{ call @g{0}() : () -> () return }\n";
  EXPECT_EQ(errorOf(program(once, 1000)), "");
  expectRefusal(program(once, 5000), "f:", "nests calls more than 1024");
  expectRefusal(program("func.func private @g{1}() {{ call @g{0}() : () -> ()"
                        " call @g{0}() : () -> () return }\n",
                        100),
                "f:102:18: ", "inlining add more than");
}

TEST_F(InputTest, ReadsBytecode) {
  ASSERT_EQ(errorOf(bytecodeOf(matmul)), "");
  auto generics = (*module->getOps<func::FuncOp>().begin()).getOps<linalg::GenericOp>();
  ASSERT_TRUE(llvm::hasSingleElement(generics));
  EXPECT_EQ(tw::placeOf((*generics.begin()).getLoc()), "f:3:8");
}

TEST_F(InputTest, SurvivesCorruptBytecode) {
  std::string whole = bytecodeOf(matmul);
  for (size_t size = 4; size < whole.size(); size += 37)
    expectRefusal(whole.substr(0, size), "f: error: ", "bytecode");
  int refused = 0;
  for (size_t at = 4; at < whole.size(); at += 7) {
    std::string bytes = whole;
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << at % 8));
    std::string line = errorOf(bytes);
    EXPECT_EQ(line.find('\n'), std::string::npos) << line;
    refused += !line.empty();
  }
  EXPECT_GT(refused, 20);
}

} // namespace
