// A file is a Header, the FlatBuffer, and then the constants' bytes. The FlatBuffer and each
// constant are padded to the buffer alignment, counted from the start of the file.
#include "format/Module.h"

#include "support/Error.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tw::format {
namespace {

static_assert(std::endian::native == std::endian::little);

// No text or MLIR bytecode starts with this byte, and a change of line ends spoils the last two.
constexpr std::string_view magic = "\x89TWMOD\r\n";

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t tableBytes;
  uint64_t fileBytes;
  uint64_t checksum;
};
static_assert(sizeof(Header) == 32);

uint64_t checksumOf(std::string_view file, uint32_t tableBytes) {
  file.remove_prefix(sizeof(Header));
  return XXH3_64bits_withSeed(file.data(), file.size(), tableBytes);
}

uint64_t constantsStart(uint64_t tableBytes) {
  return alignTo(sizeof(Header) + tableBytes, bufferAlignment);
}

template <typename Table>
auto packAll(flatbuffers::FlatBufferBuilder &builder,
             const std::vector<std::unique_ptr<typename Table::NativeTableType>> &items) {
  std::vector<flatbuffers::Offset<Table>> offsets;
  offsets.reserve(items.size());
  for (const auto &item : items)
    offsets.push_back(Table::Pack(builder, item.get()));
  return builder.CreateVector(offsets);
}

/// Packs everything but the constants' bytes, and returns the room that those need.
uint64_t packTables(flatbuffers::FlatBufferBuilder &builder, const ModuleT &module) {
  uint64_t stored = 0;
  std::vector<flatbuffers::Offset<Constant>> constantList;
  for (const auto &constant : module.constants) {
    ConstantT entry;
    entry.type = std::make_unique<ValueTypeT>(*constant->type);
    entry.scope = constant->scope;
    entry.key = constant->key;
    entry.source_elements = constant->source_elements;
    entry.stored_offset = stored;
    entry.stored_bytes = constant->data.size();
    stored += alignTo(entry.stored_bytes, bufferAlignment);
    constantList.push_back(Constant::Pack(builder, &entry));
  }
  auto constants = builder.CreateVector(constantList);
  auto target = Target::Pack(builder, module.target.get());
  auto binaries = packAll<Binary>(builder, module.binaries);
  auto kernels = packAll<Kernel>(builder, module.kernels);
  flatbuffers::Offset<Function> initializer;
  if (module.initializer)
    initializer = Function::Pack(builder, module.initializer.get());
  auto functions = packAll<Function>(builder, module.functions);
  auto places = builder.CreateVectorOfStrings(module.places);
  auto assertions = packAll<Assertion>(builder, module.assertions);
  builder.Finish(CreateModule(builder, target, binaries, kernels, constants, module.global_count,
                              initializer, functions, places, assertions));
  return stored;
}

Header checkedHeader(std::string_view bytes, const std::string &place) {
  if (!looksLikeModule(bytes))
    throw Error(place, bytes.empty() ? "the file is empty" : "this is not a Tilewright module");
  if (bytes.size() < sizeof(Header))
    throw Error(place, "the module is cut short: it ends inside its header");
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  if (std::string_view(header.magic, sizeof header.magic) != magic)
    throw Error(place, "the module is corrupt: its header is damaged; was it copied as text?");
  if (header.version == 0 || header.version > formatVersion)
    throw Error(place, "the module has format version " + std::to_string(header.version) +
                           ", and this Tilewright reads up to version " +
                           std::to_string(formatVersion));
  if (header.fileBytes != bytes.size())
    throw Error(place, std::string("the module is ") +
                           (bytes.size() < header.fileBytes ? "cut short" : "corrupt") +
                           ": it has " + std::to_string(bytes.size()) + " bytes and should have " +
                           std::to_string(header.fileBytes));
  if (checksumOf(bytes, header.tableBytes) != header.checksum)
    throw Error(place, "the module is corrupt: its checksum does not match");
  return header;
}

// FlatBuffers' verifier aligns a vector's length, but not its elements if they are wider. The only
// such vectors are the sizes of types.

template <typename Table>
bool isAligned(const flatbuffers::Vector<flatbuffers::Offset<Table>> *tables);

bool isAligned(const ValueType *type) {
  return !type->dims() || type->dims()->size() == 0 ||
         reinterpret_cast<uintptr_t>(type->dims()->Data()) % sizeof(int64_t) == 0;
}

bool isAligned(const Port *port) { return !port || isAligned(port->type()); }
bool isAligned(const Constant *constant) { return isAligned(constant->type()); }

bool isAligned(const Instruction *instruction) {
  if (const LoadGlobal *load = instruction->action_as_LoadGlobal())
    return isAligned(load->port());
  if (const StoreGlobal *store = instruction->action_as_StoreGlobal())
    return isAligned(store->port());
  const Check *check = instruction->action_as_Check();
  return !check || (isAligned(check->actual()) && isAligned(check->expected()));
}

bool isAligned(const Function *function) {
  return !function || (isAligned(function->arguments()) && isAligned(function->results()) &&
                       isAligned(function->code()));
}

template <typename Table>
bool isAligned(const flatbuffers::Vector<flatbuffers::Offset<Table>> *tables) {
  return !tables || std::all_of(tables->begin(), tables->end(),
                                [](const Table *table) { return isAligned(table); });
}

bool isAligned(const Module *module) {
  return isAligned(module->constants()) && isAligned(module->initializer()) &&
         isAligned(module->functions());
}

} // namespace

bool looksLikeModule(std::string_view bytes) {
  constexpr size_t letters = 6;
  return !bytes.empty() && magic.starts_with(bytes.substr(0, letters));
}

std::string encode(const ModuleT &module) {
  if (std::optional<std::string> flaw = findFlaw(module))
    throw InternalError("the compiled module is not valid: " + *flaw);
  flatbuffers::FlatBufferBuilder builder;
  uint64_t stored = packTables(builder, module);

  Header header{.version = formatVersion, .tableBytes = builder.GetSize()};
  magic.copy(header.magic, sizeof header.magic);
  header.fileBytes = constantsStart(header.tableBytes) + stored;
  std::string file(sizeof header, '\0');
  file.reserve(header.fileBytes);
  auto appendPadded = [&](const uint8_t *data, size_t count) {
    file.append(reinterpret_cast<const char *>(data), count);
    file.resize(alignTo(file.size(), bufferAlignment));
  };
  appendPadded(builder.GetBufferPointer(), builder.GetSize());
  for (const auto &constant : module.constants)
    appendPadded(constant->data.data(), constant->data.size());
  header.checksum = checksumOf(file, header.tableBytes);
  std::memcpy(file.data(), &header, sizeof header);
  return file;
}

ModuleT decode(std::string_view bytes, const std::string &place) {
  Header header = checkedHeader(bytes, place);
  auto corrupt = [&](const std::string &cause) {
    return Error(place, "the module is corrupt: " + cause);
  };
  uint64_t start = constantsStart(header.tableBytes);
  if (start > bytes.size() || header.tableBytes >= FLATBUFFERS_MAX_BUFFER_SIZE)
    throw corrupt("its tables do not fit in the file");

  // The copy gives the tables the alignment that the caller's bytes may lack.
  const auto *file = reinterpret_cast<const uint8_t *>(bytes.data());
  std::vector<uint8_t> tables(file + sizeof header, file + sizeof header + header.tableBytes);
  constexpr int maxDepth = 16;
  flatbuffers::Verifier verifier(tables.data(), tables.size(), maxDepth, tables.size());
  if (!VerifyModuleBuffer(verifier) || !isAligned(GetModule(tables.data())))
    throw corrupt("its tables are malformed");
  ModuleT module;
  GetModule(tables.data())->UnPackTo(&module);

  uint64_t room = bytes.size() - start;
  for (const auto &constant : module.constants) {
    uint64_t offset = std::exchange(constant->stored_offset, 0);
    uint64_t count = std::exchange(constant->stored_bytes, 0);
    if (offset > room || count > room - offset)
      throw corrupt("a constant lies outside the file");
    constant->data.assign(file + start + offset, file + start + offset + count);
  }
  if (std::optional<std::string> flaw = findFlaw(module))
    throw corrupt(*flaw);
  return module;
}

} // namespace tw::format
