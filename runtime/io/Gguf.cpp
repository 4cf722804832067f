// A GGUF file is a header, metadata as typed keys and values, a list of tensors, and then from an
// aligned place their data. Numbers are little-endian, and a shape lists its fastest dimension
// first.
#include "runtime/io/GgufBlocks.h"
#include "runtime/io/ParameterFiles.h"
#include "support/Error.h"
#include "support/Text.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tw::runtime {
namespace {

/// By their numbers. Those without a name have been withdrawn.
constexpr std::string_view typeNames[] = {
    "F32",     "F16",   "Q4_0",   "Q4_1",  "",      "",       "Q5_0", "Q5_1",    "Q8_0",
    "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",  "Q6_K",   "Q8_K", "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8",   "I16",     "I32",
    "I64",     "F64",   "IQ1_M",  "BF16",  "",      "",       "",     "TQ1_0",   "TQ2_0",
    "",        "",      "",       "MXFP4", "NVFP4", "Q1_0"};

constexpr std::pair<std::string_view, Element> plainTypes[] = {
    {"F16", Element::F16}, {"BF16", Element::BF16}, {"F32", Element::F32}, {"F64", Element::F64},
    {"I8", Element::I8},   {"I16", Element::I16},   {"I32", Element::I32}, {"I64", Element::I64}};

std::string nameOfType(uint32_t id) {
  bool isNamed = id < std::size(typeNames) && !typeNames[id].empty();
  return isNamed ? std::string(typeNames[id]) : "number " + std::to_string(id);
}

struct TensorInfo {
  std::string name;
  /// Row-major.
  std::vector<int64_t> dims;
  uint32_t type;
  uint64_t offset;
};

class Parser {
public:
  Parser(const MappedFile &file, const std::string &path)
      : file(file), path(path), rest(file.bytes) {}

  ParameterList parse() {
    take(4);
    if (auto version = number<uint32_t>(); version != 2 && version != 3)
      throw Error(path, "only little-endian GGUF files of versions 2 and 3 can be read");
    auto tensorCount = number<uint64_t>(), keyCount = number<uint64_t>();
    for (uint64_t i = 0; i < keyCount; ++i)
      readMetadata();
    std::vector<TensorInfo> tensors;
    // Nothing is reserved, because a damaged file may claim any count.
    while (tensors.size() < tensorCount)
      tensors.push_back(readTensorInfo());
    uint64_t start = format::alignTo(file.bytes.size() - rest.size(), alignment);
    data = file.bytes.substr(std::min<uint64_t>(start, file.bytes.size()));
    for (const TensorInfo &tensor : tensors)
      add(tensor);
    return std::move(list);
  }

private:
  enum ValueType : uint8_t { U32 = 4, String = 8, Array = 9 };

  [[noreturn]] void corrupt(const std::string &cause) const {
    throw Error(path, "the GGUF file is cut short or corrupt: " + cause);
  }

  std::string_view take(uint64_t count, uint64_t size = 1) {
    if (count > rest.size() / size)
      corrupt("its header runs past its end");
    std::string_view taken = rest.substr(0, count * size);
    rest.remove_prefix(taken.size());
    return taken;
  }

  template <typename Number>
  Number number() {
    Number value;
    std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string_view string() { return take(number<uint64_t>()); }

  void skipValues(uint32_t type, uint64_t count, int depth) {
    constexpr uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    constexpr int deepestArray = 16;
    if (type >= std::size(sizes) || depth > deepestArray)
      corrupt("its metadata has a value of no known type");
    if (sizes[type] != 0) {
      take(count, sizes[type]);
      return;
    }
    for (uint64_t i = 0; i < count; ++i) {
      if (type == String) {
        string();
        continue;
      }
      auto inner = number<uint32_t>();
      skipValues(inner, number<uint64_t>(), depth + 1);
    }
  }

  void readMetadata() {
    std::string_view key = string();
    auto type = number<uint32_t>();
    if (key != "general.alignment")
      return skipValues(type, 1, 0);
    alignment = type == U32 ? number<uint32_t>() : 0;
    if (!std::has_single_bit(alignment))
      corrupt("its alignment is no power of two");
  }

  TensorInfo readTensorInfo() {
    TensorInfo tensor{.name = std::string(string())};
    auto rank = number<uint32_t>();
    if (rank > format::maxRank)
      corrupt("\"" + excerpt(tensor.name) + "\" has " + counted(rank, "dimension"));
    tensor.dims.resize(rank);
    for (uint32_t axis = rank; axis-- > 0;)
      tensor.dims[axis] = number<int64_t>();
    tensor.type = number<uint32_t>();
    tensor.offset = number<uint64_t>();
    return tensor;
  }

  /// An entry without its data.
  StoredParameter entryFor(const TensorInfo &tensor, Element element,
                           const std::vector<int64_t> &dims) const {
    std::optional<int64_t> bytes = format::byteCount(format::tensorType(element, dims));
    if (!bytes)
      corrupt("\"" + excerpt(tensor.name) + "\" has an impossible shape");
    return {.file = path,
            .bytes = static_cast<uint64_t>(*bytes),
            .stated = {std::string(format::elementName(element)), dims}};
  }

  StoredParameter asStored(const TensorInfo &tensor, Element element,
                           const std::vector<int64_t> &dims) const {
    StoredParameter entry = entryFor(tensor, element, dims);
    if (tensor.offset > data.size() || entry.bytes > data.size() - tensor.offset)
      corrupt("\"" + excerpt(tensor.name) + "\" lies outside the file");
    entry.data = {file.owner, data.data() + tensor.offset};
    return entry;
  }

  void add(const TensorInfo &tensor) {
    std::string type = nameOfType(tensor.type);
    if (const BlockType *blocks = findBlockType(tensor.type))
      return addBlocks(tensor, *blocks);
    for (auto [name, element] : plainTypes)
      if (name == type) {
        StoredParameter &entry =
            list.emplace_back(tensor.name, asStored(tensor, element, tensor.dims)).second;
        entry.stated.element = elementOfDtype(type);
        return;
      }
    // The file's other tensors are still of use.
    StoredParameter refused{.file = path,
                            .refusal = "has the GGUF type " + type +
                                       ", and the block types that "
                                       "can be read are Q8_0, Q4_0, Q4_K, Q6_K and MXFP4"};
    for (const char *part : {"", ":values", ":scales", ":minimums"})
      list.emplace_back(tensor.name + part, refused);
  }

  void addBlocks(const TensorInfo &tensor, const BlockType &type) {
    if (tensor.dims.empty() || tensor.dims.back() % type.elements != 0 ||
        !format::elementCount(format::tensorType(type.value, tensor.dims)))
      corrupt("the rows of \"" + excerpt(tensor.name) + "\" are not whole blocks");
    auto withRowsOf = [&](int64_t length) {
      std::vector<int64_t> dims = tensor.dims;
      dims.back() = length;
      return dims;
    };
    int64_t length = tensor.dims.back();
    StoredParameter whole =
        asStored(tensor, Element::I8, withRowsOf(length / type.elements * type.bytes));
    whole.stated.element = elementOfDtype("U8");

    auto partOf = [&](BlockPart part, Element element, int64_t rowLength) {
      StoredParameter entry = entryFor(tensor, element, withRowsOf(rowLength));
      entry.fill = [&type, part, element, blocks = whole.data,
                    count = whole.bytes / type.bytes](std::span<std::byte> to) {
        readBlocks(type, blocks, static_cast<int64_t>(count), part, element, to);
      };
      // Only the values that go with minimums have no sign.
      if (!format::isFloat(element))
        entry.stated.element.insert(0, type.hasMinimums ? "u" : "s");
      return entry;
    };
    int64_t groups = length / type.groupElements;
    list.emplace_back(tensor.name + ":values", partOf(BlockPart::Values, type.value, length));
    list.emplace_back(tensor.name + ":scales", partOf(BlockPart::Scales, type.scale, groups));
    if (type.hasMinimums)
      list.emplace_back(tensor.name + ":minimums", partOf(BlockPart::Minimums, type.scale, groups));
    for (Element element : {Element::F16, Element::BF16, Element::F32})
      whole.otherForms.push_back(partOf(BlockPart::Dequantised, element, length));
    list.emplace_back(tensor.name, std::move(whole));
  }

  const MappedFile &file;
  const std::string &path;
  std::string_view rest, data;
  uint32_t alignment = 32;
  ParameterList list;
};

} // namespace

ParameterList parseGguf(const MappedFile &file, const std::string &path) {
  return Parser(file, path).parse();
}

} // namespace tw::runtime
