// IREE's parameter archive: a chain of headers, each with a table of entries, a segment of names
// and a segment of data. Fields are little-endian and unaligned; a range is an offset and a length.
#include "runtime/io/ParameterFiles.h"
#include "runtime/io/ParseJson.h"
#include "runtime/io/StatedJson.h"
#include "support/Error.h"
#include "support/Text.h"

namespace tw::runtime {
namespace {

namespace header {
constexpr size_t major = 4, minor = 6, next = 16, entryCount = 32, table = 40, names = 56,
                 storage = 72;
} // namespace header

namespace entry {
constexpr size_t size = 0, kind = 8, name = 20, metadata = 36, payload = 60, pattern = 68,
                 patternLength = 84;
constexpr size_t smallest = 60, alignment = 16;
enum Kind : uint32_t { Erased, Splat, Data, External };
} // namespace entry

/// Part of the file, read with bounds checks.
struct Region {
  Region part(uint64_t offset, uint64_t length) const {
    if (offset > bytes.size() || length > bytes.size() - offset)
      throw Error(*path, "the archive is cut short or corrupt: it refers to bytes outside itself");
    return {bytes.substr(offset, length), path};
  }
  Region from(uint64_t offset) const {
    return part(offset, bytes.size() - std::min<uint64_t>(offset, bytes.size()));
  }

  template <typename Number = uint64_t>
  Number number(size_t offset) const {
    Number value;
    part(offset, sizeof value).bytes.copy(reinterpret_cast<char *>(&value), sizeof value);
    return value;
  }
  /// The part of `segment` that the range at `offset` names.
  Region range(size_t offset, const Region &segment) const {
    return segment.part(number(offset), number(offset + 8));
  }

  std::string_view bytes;
  const std::string *path;
};

/// The format has no types, but PyTorch's exporters note them in an entry's metadata.
StatedType statedIn(std::string_view metadata, const std::string &path) {
  constexpr std::string_view prefix = "PYTORCH:";
  if (!metadata.starts_with(prefix))
    return {};
  metadata.remove_prefix(prefix.size());
  return statedTypeOf(parseJson(metadata, path, /*allowExceptions=*/false));
}

/// `room` is what earlier entries and their names and metadata have left of the file. Were they
/// allowed to share bytes, a small file could hold billions.
void readArchive(const Region &archive, const MappedFile &file, Region &room, ParameterList &list) {
  const std::string &path = *archive.path;
  if (!archive.bytes.starts_with("IRPA"))
    throw Error(path, "the archive is corrupt: a chained header is missing");
  if (archive.number<uint16_t>(header::major) != 0 || archive.number<uint16_t>(header::minor) != 0)
    throw Error(path, "the archive is of a version after 0.0, which is the one we read");
  Region table = archive.range(header::table, archive);
  Region names = archive.range(header::names, archive);

  uint64_t offset = 0;
  for (uint64_t left = archive.number(header::entryCount); left > 0; --left) {
    Region row = table.part(offset, table.from(offset).number(entry::size));
    if (row.bytes.size() < entry::smallest)
      throw Error(path, "the archive is corrupt: an entry is too short");
    room = room.from(row.bytes.size());
    offset += format::alignTo(row.bytes.size(), entry::alignment);
    auto kind = row.number<uint32_t>(entry::kind);
    if (kind == entry::Erased)
      continue;
    std::string name(row.range(entry::name, names).bytes);
    room = room.from(name.size());
    StoredParameter stored{path};
    if (row.number(entry::metadata + 8) != 0) {
      std::string_view metadata = row.range(entry::metadata, names).bytes;
      room = room.from(metadata.size());
      stored.stated = statedIn(metadata, path);
    }
    if (kind == entry::Data) {
      // An archive without data may give its storage any range, so it is checked only here.
      Region data = row.range(entry::payload, archive.range(header::storage, archive));
      stored.bytes = data.bytes.size();
      stored.data = {file.owner, data.bytes.data()};
    } else if (kind == entry::Splat) {
      auto length = row.number<uint8_t>(entry::patternLength);
      stored.bytes = row.number(entry::payload);
      if (length == 0 || length > entry::patternLength - entry::pattern ||
          stored.bytes % length != 0)
        throw Error(path, "the archive is corrupt: the splat \"" + excerpt(name) +
                              "\" has a bad pattern");
      stored.pattern = row.part(entry::pattern, length).bytes;
    } else {
      throw Error(path,
                  "the entry \"" + excerpt(name) + "\" " +
                      (kind == entry::External ? "lies in another file" : "is of a new kind") +
                      ", which is not supported");
    }
    list.emplace_back(std::move(name), std::move(stored));
  }
}

} // namespace

ParameterList parseIrpa(const MappedFile &file, const std::string &path) {
  ParameterList list;
  Region archive{file.bytes, &path};
  Region room = archive;
  while (true) {
    readArchive(archive, file, room, list);
    uint64_t next = archive.number(header::next);
    if (next == 0)
      return list;
    archive = archive.from(next);
  }
}

} // namespace tw::runtime
