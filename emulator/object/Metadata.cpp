#include "emulator/object/Metadata.h"

#include "llvm/BinaryFormat/MsgPackReader.h"
#include "llvm/Support/AMDHSAKernelDescriptor.h"

#include <algorithm>

namespace tw::emulator {
namespace {

namespace msgpack = llvm::msgpack;

/// Walks MessagePack as a stream. LLVM's document class is not used because it aborts on some
/// malformed input, such as a map used as a key.
class Parser {
public:
  explicit Parser(std::string_view bytes) : reader(llvm::StringRef(bytes)) {}

  template <typename Visit>
  void map(Visit visit) {
    for (size_t left = expect(msgpack::Type::Map, "a map").Length; left; --left)
      visit(string());
  }

  template <typename Visit>
  void array(Visit visit) {
    for (size_t left = expect(msgpack::Type::Array, "a list").Length; left; --left)
      visit();
  }

  std::string string() { return expect(msgpack::Type::String, "a string").Raw.str(); }

  u32 number() {
    msgpack::Object item = next();
    if ((item.Kind != msgpack::Type::UInt && item.Kind != msgpack::Type::Int) || item.UInt >> 32)
      throw LoadError("the metadata has something else where a 32-bit number belongs");
    return item.UInt;
  }

  void skip() {
    for (u64 left = 1; left; --left) {
      msgpack::Object item = next();
      if (item.Kind == msgpack::Type::Array || item.Kind == msgpack::Type::Map)
        left += item.Length * (item.Kind == msgpack::Type::Map ? 2 : 1);
    }
  }

private:
  msgpack::Object next() {
    msgpack::Object item;
    llvm::Expected<bool> read = reader.read(item);
    if (!read)
      throw LoadError("the metadata is not MessagePack: " + llvm::toString(read.takeError()));
    if (!*read)
      throw LoadError("the metadata ends early");
    return item;
  }

  msgpack::Object expect(msgpack::Type type, const std::string &what) {
    msgpack::Object item = next();
    if (item.Kind != type)
      throw LoadError("the metadata has something else where " + what + " belongs");
    return item;
  }

  msgpack::Reader reader;
};

Argument readArgument(Parser &parser) {
  Argument argument{};
  parser.map([&](const std::string &key) {
    if (key == ".offset")
      argument.offset = parser.number();
    else if (key == ".size")
      argument.size = parser.number();
    else if (key == ".value_kind")
      argument.kind = parser.string();
    else
      parser.skip();
  });
  return argument;
}

/// The fields are those of "Kernel Descriptor" in LLVM's AMDGPUUsage.
void readDescriptor(const CodeObject &object, Kernel &kernel) {
  auto descriptor =
      loadAs<llvm::amdhsa::kernel_descriptor_t>(object.image.get() + kernel.descriptor);
  kernel.entry = kernel.descriptor + descriptor.kernel_code_entry_byte_offset;
  kernel.ldsBytes = descriptor.group_segment_fixed_size;
  kernel.scratchBytes = descriptor.private_segment_fixed_size;
  kernel.argumentBytes = std::max(kernel.argumentBytes, descriptor.kernarg_size);

  u32 rsrc1 = descriptor.compute_pgm_rsrc1;
  kernel.vectorRegisters = (field(rsrc1, 5, 0) + 1) * 8;
  kernel.scalarRegisters = roundUp((field(rsrc1, 9, 6) + 1) * 8, 16);
  kernel.accumulatorOffset = (field(descriptor.compute_pgm_rsrc3, 5, 0) + 1) * 4;
  kernel.mode =
      field(rsrc1, 19, 12) | bit(rsrc1, 21) << 8 | bit(rsrc1, 23) << 9 | bit(rsrc1, 26) << 23;

  u32 rsrc2 = descriptor.compute_pgm_rsrc2;
  kernel.scratchEnabled = bit(rsrc2, 0);
  kernel.userSgprs = field(rsrc2, 5, 1);
  for (unsigned axis = 0; axis < 3; ++axis)
    kernel.workgroupId[axis] = bit(rsrc2, 7 + axis);
  kernel.workgroupInfo = bit(rsrc2, 10);
  kernel.workItemDimensions = std::min(field(rsrc2, 12, 11) + 1, 3u);

  kernel.userSgprGroups = field(descriptor.kernel_code_properties, 6, 0);
  kernel.dynamicStack = bit(descriptor.kernel_code_properties, 11);
  kernel.preloadDwords = field(descriptor.kernarg_preload, 6, 0);
  kernel.preloadOffset = field(descriptor.kernarg_preload, 15, 7);
}

void validate(const CodeObject &object, const Kernel &kernel) {
  auto require = [&](bool holds, const std::string &otherwise) {
    if (!holds)
      throw LoadError("kernel " + kernel.name + " " + otherwise);
  };
  require(
      kernel.entry % 4 == 0 &&
          std::ranges::any_of(object.code, [&](auto code) { return code.holds(kernel.entry, 4); }),
      "has its entry point outside the code");
  require(kernel.ldsBytes <= object.chip->ldsBytes,
          "declares " + std::to_string(kernel.ldsBytes) + " bytes of LDS, and " +
              object.chip->name + " has " + std::to_string(object.chip->ldsBytes));
  require(kernel.scratchBytes <= kMaxScratchBytes, "declares more scratch than a lane can have");
  require(kernel.argumentBytes <= 1 << 20, "declares more than 1 MiB of arguments");
  // A launch reads as many arguments from its caller as this list has, so it is checked closely.
  constexpr std::string_view kExplicitKinds[] = {
      "by_value", "global_buffer", "dynamic_shared_pointer", "sampler", "image", "pipe", "queue"};
  u64 end = 0;
  for (const Argument &argument : kernel.arguments) {
    require(argument.hidden() || std::ranges::count(kExplicitKinds, argument.kind),
            "has an argument of the unknown kind '" + argument.kind + "'");
    require(argument.offset >= end, "has arguments that overlap");
    end = u64{argument.offset} + argument.size;
    require(end <= kernel.argumentBytes, "has an argument outside its argument segment");
  }
  unsigned enabled = kernel.preloadDwords;
  for (unsigned group : SetBits{kernel.userSgprGroups})
    enabled += kUserSgprGroupSizes[group];
  require(enabled <= kernel.userSgprs && kernel.userSgprs <= 16,
          "enables " + std::to_string(enabled) + " user SGPRs and declares " +
              std::to_string(kernel.userSgprs) + "; at most 16 exist");
  require(!kernel.preloadDwords ||
              (kernel.preloadOffset + kernel.preloadDwords) * 4 <= roundUp(kernel.argumentBytes, 4),
          "preloads more arguments than it has");
}

Kernel readKernel(Parser &parser, const CodeObject &object) {
  Kernel kernel;
  std::string symbol;
  const std::map<std::string, u32 *> numbers = {
      {".kernarg_segment_size", &kernel.argumentBytes},
      {".max_flat_workgroup_size", &kernel.maxWorkgroupSize},
      {".sgpr_count", &kernel.usedSgprs},
      {".vgpr_count", &kernel.usedVgprs},
      {".agpr_count", &kernel.usedAgprs}};
  parser.map([&](const std::string &key) {
    if (key == ".name")
      kernel.name = parser.string();
    else if (key == ".symbol")
      symbol = parser.string();
    else if (key == ".args")
      parser.array([&] { kernel.arguments.push_back(readArgument(parser)); });
    else if (auto found = numbers.find(key); found != numbers.end())
      *found->second = parser.number();
    else
      parser.skip();
  });
  auto descriptor = object.variables.find(symbol);
  if (descriptor == object.variables.end() || descriptor->second.size < 64)
    throw LoadError("kernel " + kernel.name + " has no descriptor named '" + symbol + "'");
  kernel.descriptor = descriptor->second.offset;
  readDescriptor(object, kernel);
  validate(object, kernel);
  // The metadata's VGPR count covers both files.
  if (kernel.usedVgprs > kernel.usedAgprs)
    kernel.usedVgprs -= kernel.usedAgprs;
  return kernel;
}

} // namespace

void readKernels(std::string_view note, CodeObject &object) {
  Parser parser(note);
  parser.map([&](const std::string &key) {
    if (key == "amdhsa.kernels")
      parser.array([&] { object.kernels.push_back(readKernel(parser, object)); });
    else
      parser.skip();
  });
}

} // namespace tw::emulator
