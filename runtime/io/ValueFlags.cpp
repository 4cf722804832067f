#include "runtime/io/ValueFlags.h"

#include "runtime/core/Program.h"
#include "runtime/core/SmallFloats.h"
#include "runtime/io/Literals.h"
#include "runtime/io/Npy.h"
#include "runtime/io/Npz.h"
#include "runtime/io/Raw.h"
#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"

namespace tw::runtime {
namespace {

using format::typeText;
using Ports = std::vector<const format::PortT *>;

/// What one flag, or one array of a `*FILE`, stands for.
struct Item {
  std::string place;
  Type type;
  /// Nothing for `random` and `(ignored)`.
  std::optional<Tensor> tensor;
};

/// NumPy lacks the integers below 8 bits, and without ml_dtypes it lacks bf16 and the small floats.
/// Users hold the integers in bytes, and the floats' bits in unsigned integers.
Tensor narrowed(const Tensor &tensor, Element wanted) {
  Type type = tensor.type();
  type.element = wanted;
  type.is_unsigned = false;
  bool holdsBits = tensor.type().is_unsigned && (wanted == Element::BF16 || isSmallFloat(wanted));
  if (holdsBits && format::storageBits(tensor.element()) == format::storageBits(wanted))
    return tensor.withType(type);
  if (tensor.element() != Element::I8 || format::bitWidth(wanted) >= 8 ||
      (format::isFloat(wanted) && !holdsBits))
    return tensor;
  Tensor packed(type);
  for (int64_t index = 0; index < tensor.count(); ++index) {
    int64_t value = tensor.integer(index);
    if (!holdsInteger(type, value < 0, std::abs(value)))
      throw Error("", "the value " + std::to_string(value) + " is out of range for " +
                          std::string(format::elementName(wanted)));
    packed.setBits(index, value);
  }
  return packed;
}

/// A value without a name has the one that `numpy.savez` would give it.
std::string nameOf(const Ports &ports, size_t position) {
  return ports[position]->name.empty() ? "arr_" + std::to_string(position) : ports[position]->name;
}

std::string namesText(const Ports &ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (size_t position = 0; position < ports.size(); ++position)
    names.push_back(oneLine(nameOf(ports, position)));
  return names.empty() ? "there are none" : "the names are " + join(names, ", ");
}

/// Takes a leading `NAME=` off the flag, and gives that value's position.
std::optional<size_t> takeName(std::string_view &flag, const Ports &ports) {
  for (size_t position = 0; position < ports.size(); ++position)
    if (const std::string &name = ports[position]->name;
        !name.empty() && flag.starts_with(name + "=")) {
      flag.remove_prefix(name.size() + 1);
      return position;
    }
  return std::nullopt;
}

bool hasNames(const Ports &ports) {
  return std::ranges::any_of(ports, [](const auto *port) { return !port->name.empty(); });
}

class Reader {
public:
  /// `word` is the one value that stands for no tensor.
  Reader(std::string name, std::string word, const Ports &ports)
      : name(std::move(name)), word(std::move(word)), ports(ports) {}

  /// By position. A value that has no name follows the one before it.
  std::map<size_t, Item> read(std::span<const std::string> flags) {
    for (const std::string &flag : flags) {
      place = name + "=" + (flag.find('@') == std::string::npos ? excerpt(flag) : flag);
      try {
        readFlag(trim(flag));
      } catch (const Error &error) {
        if (error.hasPlace())
          throw;
        throw Error(place, error.cause());
      }
    }
    for (const auto &[path, cursor] : cursors)
      if (size_t size = cursor.file.bytes.size(); cursor.mustEnd && cursor.furthest < size)
        throw Error(path, "the file is too long: it has " + counted(size, "byte") + ", and " +
                              name + " takes " + std::to_string(cursor.furthest) +
                              "; check the type, or write + for @ to read only its start");
    return std::move(items);
  }

  bool sawNames = false;

private:
  struct Cursor {
    MappedFile file;
    std::string_view rest;
    /// Raw elements have no type of their own, so bytes that are left over mean a wrong one.
    bool mustEnd = false;
    size_t furthest = 0;
  };

  /// The type that the next item is for. Surplus items are only counted.
  const Type &wanted() const {
    static const Type surplus = format::scalarType(Element::F64);
    return next < ports.size() ? *ports[next]->type : surplus;
  }

  void put(Item item) {
    if (!items.emplace(next, std::move(item)).second)
      throw Error("", excerpt(nameOf(ports, std::min(next, ports.size() - 1))) + " is given twice");
    ++next;
  }

  void add(const Tensor &tensor) {
    Tensor fitted = narrowed(tensor, wanted().element);
    put({place, fitted.type(), fitted});
  }

  /// `+` goes on where the last read of the same file stopped.
  std::string_view &open(char sign, const std::string &path) {
    if (path.empty())
      throw Error("", "the file's name is missing");
    auto [entry, isNew] = cursors.try_emplace(path);
    Cursor &cursor = entry->second;
    if (isNew)
      cursor.file = mapFile(path);
    if (isNew || sign != '+')
      cursor.rest = cursor.file.bytes;
    return cursor.rest;
  }

  /// A `+` may also be a number's sign.
  static bool namesFile(std::string_view text) {
    if (!text.starts_with('+'))
      return text.starts_with('@');
    std::string number(text.substr(0, text.find_first_of(" ,")));
    char *end = nullptr;
    std::strtod(number.c_str(), &end);
    return *end != '\0';
  }

  void readFlag(std::string_view text) {
    if (std::optional<size_t> position = takeName(text, ports)) {
      next = *position;
      sawNames = true;
    } else if (namesArchive(text)) {
      return readArchive(std::string(text.substr(1)));
    }
    if (text.empty())
      throw Error("", "the value is empty");
    if (text == word)
      return put({place, wanted()});
    if (text.starts_with('*'))
      return readEveryArray(std::string(text.substr(1)));
    if (namesFile(text))
      return readArray(text.front(), std::string(text.substr(1)));
    if ((text.ends_with(".npy") || text.ends_with(".npz")) &&
        text.find('=') == std::string_view::npos)
      throw Error("", "a file's name needs an @ before it");

    size_t equals = text.find('=');
    if (equals == std::string_view::npos && isScalar(text))
      return add(parseElements(wanted(), text));
    Type type = parseTypeOrName(trim(text.substr(0, equals)));
    std::string_view values = equals == std::string_view::npos ? "" : trim(text.substr(equals + 1));
    if (values == word)
      return put({place, type});
    if (format::dynamicSizeCount(type) != 0)
      throw Error("", "write the actual size in place of each '?'");
    add(namesFile(values) ? readTyped(type, values.front(), std::string(values.substr(1)))
                          : parseElements(type, values));
  }

  Type parseTypeOrName(std::string_view text) const {
    try {
      return parseShape(text);
    } catch (const Error &) {
      if (!hasNames(ports) || text.empty() || std::isdigit(static_cast<unsigned char>(text[0])))
        throw;
      throw Error("", "'" + excerpt(text) + "' is neither a type nor a name; " + namesText(ports));
    }
  }

  /// `0xf32` is a number for a scalar, and an empty tensor otherwise.
  bool isScalar(std::string_view text) const {
    if (!wanted().dims.empty())
      return false;
    try {
      parseShape(text);
      return text.starts_with("0x") && text.find('x', 2) == std::string_view::npos;
    } catch (const Error &) {
      return true;
    }
  }

  /// An array's dtype says what its numbers are, so a negative one is no unsigned value.
  Tensor takeArray(std::string_view &rest, const std::string &path) const {
    return checked(readNpy(rest, path), path);
  }

  Tensor checked(Tensor array, const std::string &path) const {
    if (wanted().is_unsigned && !format::isFloat(array.element()) && !array.type().is_unsigned)
      for (int64_t index = 0; index < array.count(); ++index)
        if (int64_t value = array.integer(index); value < 0)
          throw Error(path, "the value " + std::to_string(value) + " is out of range for " +
                                typeText(wanted()));
    return array;
  }

  /// Arrays go by their names, or in their order if the function's values have none.
  void readArchive(const std::string &path) {
    for (const auto &[key, array] : readNpz(mapFile(path).bytes, path)) {
      size_t position = 0;
      while (position < ports.size() && key != nameOf(ports, position) &&
             key != "arr_" + std::to_string(position))
        ++position;
      if (position < ports.size())
        next = position;
      else if (hasNames(ports))
        throw Error(path, "nothing is called \"" + excerpt(key) + "\"; " + namesText(ports));
      sawNames |= hasNames(ports);
      add(checked(array, path));
    }
  }

  void readEveryArray(const std::string &path) {
    std::string_view &rest = open('@', path);
    do
      add(takeArray(rest, path));
    while (!rest.empty());
  }

  void readArray(char sign, const std::string &path) {
    std::string_view &rest = open(sign, path);
    if (rest.empty() && !cursors[path].file.bytes.empty())
      throw Error(path, "the file has no more arrays");
    add(takeArray(rest, path));
  }

  Tensor readTyped(const Type &type, char sign, const std::string &path) {
    std::string_view &rest = open(sign, path);
    if (looksLikeNpy(rest)) {
      Tensor array = narrowed(takeArray(rest, path), type.element);
      if (!fits(array.type(), type))
        throw Error(path,
                    "the file holds a " + typeText(array.type()) + ", not a " + typeText(type));
      return array;
    }
    Cursor &cursor = cursors[path];
    Tensor tensor = readRaw(type, cursor.file.bytes, rest, path);
    cursor.mustEnd |= sign == '@';
    cursor.furthest = std::max(cursor.furthest, cursor.file.bytes.size() - rest.size());
    return tensor;
  }

  std::string name, word, place;
  const Ports &ports;
  std::map<std::string, Cursor> cursors;
  std::map<size_t, Item> items;
  size_t next = 0;
};

} // namespace

std::vector<Tensor> readInputs(const format::FunctionT &function,
                               std::span<const std::string> flags, const RandomOptions &random) {
  Ports ports;
  for (const auto &argument : function.arguments)
    ports.push_back(argument.get());
  Reader reader("--input", "random", ports);
  std::map<size_t, Item> given = reader.read(flags);
  size_t needed = given.empty() ? 0 : given.rbegin()->first + 1;
  std::vector<Item> items;
  for (size_t index = 0; index < std::max(needed, reader.sawNames ? ports.size() : 0); ++index) {
    if (!given.contains(index))
      throw Error("--input", "the input \"" + excerpt(nameOf(ports, index)) + "\" is missing");
    items.push_back(std::move(given.at(index)));
  }
  if (size_t count = function.arguments.size(); items.size() > count)
    throw Error(items[count].place, signatureText(function) + " takes " + counted(count, "input") +
                                        ", but got " + std::to_string(items.size()));
  std::vector<Type> types;
  types.reserve(items.size());
  for (const Item &item : items)
    types.push_back(item.type);
  types = chooseInputTypes(function, types, random.dynamicSize);

  std::vector<Tensor> inputs;
  for (size_t index = 0; index < items.size(); ++index) {
    Item &item = items[index];
    const Type &wanted = *function.arguments[index]->type;
    Type filled = item.type;
    for (size_t axis = 0; axis < std::min(filled.dims.size(), wanted.dims.size()); ++axis)
      if (filled.dims[axis] == format::dynamicSize)
        filled.dims[axis] = types[index].dims[axis];
    if (!fits(filled, wanted))
      throw Error(item.place,
                  "input " +
                      (ports[index]->name.empty() ? std::to_string(index)
                                                  : '"' + excerpt(ports[index]->name) + '"') +
                      " of @" + function.name + " must be " + typeText(wanted) + ", but is " +
                      typeText(item.type));
    inputs.push_back(item.tensor ? *item.tensor : randomTensor(types[index], random.seed, index));
  }
  return inputs;
}

std::vector<std::optional<Tensor>> readExpectedOutputs(const format::FunctionT &function,
                                                       std::span<const std::string> flags) {
  Ports ports = outputsOf(function);
  Reader reader("--expected_output", "(ignored)", ports);
  std::map<size_t, Item> items = reader.read(flags);
  bool isComplete = items.size() == function.results.size() || items.size() == ports.size();
  if ((!isComplete && !reader.sawNames) || items.lower_bound(ports.size()) != items.end())
    throw Error("--expected_output", outputsText(function) + ", but got " +
                                         counted(items.size(), "expected value") +
                                         "; write (ignored) for one that does not matter");
  std::vector<std::optional<Tensor>> tensors(ports.size());
  for (auto &[position, item] : items)
    tensors[position] = std::move(item.tensor);
  return tensors;
}

std::string outputsText(const format::FunctionT &function) {
  size_t updated = outputsOf(function).size() - function.results.size();
  return "@" + function.name + " has " + counted(function.results.size(), "result") +
         (updated != 0 ? " and updates " + counted(updated, "input") : "");
}

bool namesArchive(std::string_view flag) { return flag.starts_with('@') && flag.ends_with(".npz"); }

std::vector<std::string> orderOutputs(const format::FunctionT &function,
                                      std::span<const std::string> flags) {
  Ports ports = outputsOf(function);
  std::vector<std::string> ordered;
  size_t next = 0;
  for (std::string_view flag : flags) {
    if (std::optional<size_t> position = takeName(flag, ports)) {
      next = *position;
      ordered.resize(std::max(ordered.size(), ports.size()));
    }
    if (!flag.empty() && flag != "-" && !flag.starts_with('@') && !flag.starts_with('+'))
      throw Error("--output=" + excerpt(flag),
                  "this is neither -, @FILE nor +FILE, nor a result's name before one" +
                      (hasNames(ports) ? "; " + namesText(ports) : ""));
    if (flag.ends_with(".npz"))
      throw Error("--output=" + excerpt(flag), "an .npz file takes every result: give @FILE alone");
    ordered.resize(std::max(ordered.size(), next + 1));
    if (!std::exchange(ordered[next++], flag).empty())
      throw Error("--output=" + excerpt(flag), "that result is given twice");
  }
  return ordered;
}

void writeArchive(const format::FunctionT &function, std::span<const Tensor> values,
                  const std::string &flag) {
  Ports ports = outputsOf(function);
  NamedArrays arrays;
  for (size_t position = 0; position < ports.size(); ++position)
    arrays.emplace_back(nameOf(ports, position), values[position]);
  writeFile(flag.substr(1), npzBytes(arrays));
}

void writeOutput(const Tensor &tensor, const std::string &flag) {
  std::string path = flag.substr(1);
  auto *write = flag.starts_with('+') ? appendFile : writeFile;
  if (path.ends_with(".npy"))
    write(path, npyBytes(tensor));
  else
    write(path, {reinterpret_cast<const char *>(tensor.bytes().data()), tensor.bytes().size()});
}

} // namespace tw::runtime
