// Writes modules into the current folder for the tools' tests, among them some that no compiler
// would make. Those for sm_80 run on the mock of the CUDA driver.
#include "runtime/io/Literals.h"
#include "support/Files.h"
#include "tests/format/ModuleBuilder.h"

#include <functional>
#include <iostream>

namespace tw::test {
namespace {

using runtime::parseShape;

void write(const std::string &name, const std::function<void(ModuleBuilder &)> &define,
           const std::string &target = "cpu") {
  ModuleBuilder builder(target);
  builder.binary(readFile(target == "gfx90a" ? TEST_CODE_OBJECT : TEST_KERNELS));
  define(builder);
  writeFile(name + ".twm", encode(builder.module));
}

/// A function named for each type, which returns its argument.
void defineIdentities(ModuleBuilder &builder) {
  std::vector<std::string> elements{"ui4", "ui8", "ui16", "ui32", "ui64"};
  for (Element element : EnumValuesElement())
    elements.emplace_back(elementName(element));
  for (const std::string &element : elements)
    for (const char *sizes : {"scalar_", "", "?x", "?x?x", "?x?x?x"}) {
      bool scalar = *sizes == 's';
      ValueTypeT type = parseShape((scalar ? "" : sizes) + element);
      type.scalar = scalar;
      builder.begin(sizes + element);
      builder.result(builder.argument(type));
    }
}

void defineChecks(ModuleBuilder &builder) {
  ValueTypeT type = parseShape("1xf32");
  builder.beginInitializer();
  builder.global<StoreGlobalT>(builder.constant(type, {1}));
  for (const char *name : {"sets_global", "sees_fresh_global", "fails"}) {
    builder.begin(name);
    PortT state = builder.newPort(type), two = builder.constant(type, {2});
    builder.global<LoadGlobalT>(state);
    builder.check(CheckKind::Equal, state, *name == 'f' ? two : builder.constant(type, {1}));
    builder.global<StoreGlobalT>(two);
  }
  builder.begin("stops");
  builder.compute(Arithmetic::DivS, builder.set(1), builder.set(0));
  builder.binaryFunction("helper", "add");
}

void writeAll() {
  for (const char *kernel : {"add", "addFloor", "crash", "overflowStack"}) {
    auto define = [&](ModuleBuilder &builder) { builder.binaryFunction("main", kernel); };
    write(kernel, define);
    write(std::string(kernel) + "-gpu", define, "sm_80");
  }
  write("add-amd", [](ModuleBuilder &builder) { builder.binaryFunction("main", "add"); }, "gfx90a");
  write(
      "overrun-amd",
      [](ModuleBuilder &builder) {
        builder.begin("main");
        builder.launch(
            "add", builder.set(65),
            std::vector(
                3,
                slotArgument(builder.constant(parseShape("64xf32"), std::vector(64, 1.0F)).slot)));
      },
      "gfx90a");
  write("identity", defineIdentities);
  write("checks", defineChecks);
  write("swap", [](ModuleBuilder &builder) {
    builder.begin("main");
    PortT first = builder.argument(parseShape("?xi32"));
    builder.result(builder.argument(parseShape("?xi32")));
    builder.result(first);
  });
  write("weights", [](ModuleBuilder &builder) {
    builder.begin("main");
    builder.result(builder.constant(parseShape("2x2xf32"), {}, "weight"));
    builder.result(builder.constant(parseShape("3xf16"), {}, "bias"));
  });
  write("emptySlot", [](ModuleBuilder &builder) {
    builder.begin("main");
    builder.result(builder.newPort(parseShape("f32")));
  });
}

} // namespace
} // namespace tw::test

int main() {
  try {
    tw::test::writeAll();
  } catch (const std::exception &error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
