// The container is that of PKWARE's APPNOTE: each entry after a header of its own, then a directory
// of them all, then a record that says where that is. A number that is too large for its field is
// all ones there, and stands in a Zip64 record. What we write always uses those.
#include "runtime/io/Npz.h"

#include "runtime/io/Npy.h"
#include "support/Error.h"
#include "support/FileKinds.h"
#include "support/Machine.h"
#include "support/Text.h"

#define ZLIB_CONST
#include <zlib.h>

#include <cstring>

namespace tw::runtime {
namespace {

constexpr std::string_view entryMark = "PK\3\4", listingMark = "PK\1\2", endMark = "PK\5\6",
                           end64Mark = "PK\6\6", locatorMark = "PK\6\7", suffix = ".npy";
constexpr uint64_t elsewhere = UINT32_MAX, zip64Tag = 1, stored = 0;

uint64_t checksumOf(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef *>(bytes.data()), bytes.size());
}

class Archive {
public:
  Archive(std::string_view bytes, const std::string &place) : bytes(bytes), place(place) {}

  NamedArrays read() const {
    size_t end = bytes.rfind(endMark);
    uint64_t count = number(end, 10, 2), at = number(end, 16, 4);
    if (constexpr size_t locator = 20; end >= locator && range(end - locator, 4) == locatorMark) {
      uint64_t end64 = number(end - locator, 8, 8);
      count = number(end64, 32, 8);
      at = number(end64, 48, 8);
    }
    NamedArrays arrays;
    for (uint64_t i = 0; i < count; ++i) {
      arrays.push_back(readEntry(at));
      at += 46 + number(at, 28, 2) + number(at, 30, 2) + number(at, 32, 2);
    }
    return arrays;
  }

private:
  [[noreturn]] void fail() const { throw Error(place, "the .npz file is cut short or corrupt"); }

  std::string_view range(uint64_t start, uint64_t size) const {
    if (start > bytes.size() || size > bytes.size() - start)
      fail();
    return bytes.substr(start, size);
  }

  uint64_t number(uint64_t record, uint64_t offset, size_t size) const {
    uint64_t value = 0;
    std::memcpy(&value, range(record, offset + size).data() + offset, size);
    return value;
  }

  std::pair<std::string, Tensor> readEntry(uint64_t listing) const {
    if (range(listing, 4) != listingMark)
      fail();
    std::string_view name = range(listing + 46, number(listing, 28, 2));
    if (!name.ends_with(suffix))
      throw Error(
          place,
          recognise(bytes, place).value_or(FileKind{"a zip archive"}).refusal("an .npz file"));
    uint64_t size = number(listing, 24, 4), packedSize = number(listing, 20, 4);
    uint64_t header = number(listing, 42, 4), extra = listing + 46 + name.size();
    for (uint64_t end = extra + number(listing, 30, 2); extra + 4 <= end;
         extra += 4 + number(extra, 2, 2)) {
      uint64_t offset = 4;
      for (uint64_t *field : {&size, &packedSize, &header})
        if (number(extra, 0, 2) == zip64Tag && *field == elsewhere)
          *field = number(extra, std::exchange(offset, offset + 8), 8);
    }
    if (range(header, 4) != entryMark || range(header + 30, name.size()) != name)
      fail();
    std::string_view content =
        range(header + 30 + number(header, 26, 2) + number(header, 28, 2), packedSize);
    std::string unpacked;
    if (uint64_t method = number(listing, 10, 2); method == Z_DEFLATED)
      content = unpacked = inflated(content, size);
    else if (method != stored)
      throw Error(place, "the .npz file is compressed by a method that NumPy does not write");
    if (checksumOf(content) != number(listing, 16, 4))
      fail();
    name.remove_suffix(suffix.size());
    return {std::string(name), readNpy(content, place + "[" + excerpt(name) + "]")};
  }

  std::string inflated(std::string_view packed, uint64_t size) const {
    constexpr uint64_t bestRatio = 1032;
    if (size / bestRatio > packed.size())
      fail();
    if (size > availableMemory())
      throw Error(place, "an array of the .npz file does not fit in memory");
    std::string plain(size, '\0');
    z_stream stream{.next_in = reinterpret_cast<const Bytef *>(packed.data()),
                    .next_out = reinterpret_cast<Bytef *>(plain.data())};
    int status = inflateInit2(&stream, -MAX_WBITS);
    while (status == Z_OK) {
      stream.avail_in = std::min<uint64_t>(packed.size() - stream.total_in, UINT_MAX);
      stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT_MAX);
      status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    if (status != Z_STREAM_END)
      fail();
    return plain;
  }

  std::string_view bytes;
  const std::string &place;
};

/// Each is a value and its size in bytes.
std::string fields(std::initializer_list<std::pair<uint64_t, size_t>> all) {
  std::string bytes;
  for (auto [value, size] : all)
    bytes.append(reinterpret_cast<const char *>(&value), size);
  return bytes;
}

} // namespace

bool looksLikeNpz(std::string_view bytes) {
  return bytes.starts_with(entryMark) || bytes.starts_with(endMark);
}

NamedArrays readNpz(std::string_view bytes, const std::string &place) {
  return Archive(bytes, place).read();
}

std::string npzBytes(const NamedArrays &arrays) {
  constexpr uint64_t version = 45, namesAreUtf8 = 0x800, firstDay = 0x21;
  std::string file, directory;
  for (const auto &[stem, tensor] : arrays) {
    std::string name = stem + std::string(suffix), content = npyBytes(tensor);
    std::string common =
        fields({{version, 2}, {namesAreUtf8, 2}, {stored, 2}, {0, 2}, {firstDay, 2}}) +
        fields({{checksumOf(content), 4}, {elsewhere, 4}, {elsewhere, 4}, {name.size(), 2}});
    std::string sizes = fields({{content.size(), 8}, {content.size(), 8}});
    directory.append(listingMark).append(fields({{version, 2}})).append(common);
    directory.append(fields({{28, 2}, {0, 6}, {0, 4}, {elsewhere, 4}})).append(name);
    directory.append(fields({{zip64Tag, 2}, {24, 2}})).append(sizes);
    directory.append(fields({{file.size(), 8}}));
    file.append(entryMark).append(common).append(fields({{20, 2}})).append(name);
    file.append(fields({{zip64Tag, 2}, {16, 2}})).append(sizes).append(content);
  }
  uint64_t start = file.size(), count = arrays.size();
  file.append(directory);
  // NumPy knows an empty archive by its first bytes.
  if (count == 0)
    return std::string(endMark) + std::string(18, '\0');
  file.append(end64Mark).append(fields({{44, 8}, {version, 2}, {version, 2}, {0, 8}}));
  file.append(fields({{count, 8}, {count, 8}, {directory.size(), 8}, {start, 8}}));
  file.append(locatorMark).append(fields({{0, 4}, {start + directory.size(), 8}, {1, 4}}));
  file.append(endMark).append(fields({{0, 4}, {UINT32_MAX, 4}, {UINT64_MAX, 8}, {0, 2}}));
  return file;
}

} // namespace tw::runtime
