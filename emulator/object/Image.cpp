#include "emulator/object/Image.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/Compression.h"
#include "llvm/Support/Error.h"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <unistd.h>

namespace tw::emulator {
namespace {

using namespace llvm::ELF;

constexpr u64 kUnknownLength = ~u64{0};
constexpr u64 kMaxImageBytes = u64{1} << 32;

/// Copies through a pipe, where an unreadable page is an error from the kernel and not a signal.
bool copyIfReadable(const u8 *from, u64 bytes, std::vector<u8> &to) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
    throw LoadError(std::string("cannot make a pipe: ") + std::strerror(errno));
  while (to.size() < bytes) {
    u64 done = to.size();
    ssize_t count = write(ends[1], from + done, std::min<u64>(bytes - done, 1 << 16));
    if (count <= 0)
      break;
    to.resize(done + count);
    if (read(ends[0], to.data() + done, count) != count) {
      to.resize(done);
      break;
    }
  }
  close(ends[0]);
  close(ends[1]);
  return to.size() == bytes;
}

struct Source {
  const u8 *begin;
  u64 length;

  std::vector<u8> bytes(u64 offset, u64 count) const {
    std::vector<u8> copy;
    if (offset <= length && count <= length - offset && count <= kMaxImageBytes) {
      if (length != kUnknownLength)
        return {begin + offset, begin + offset + count};
      if (copyIfReadable(reinterpret_cast<const u8 *>(reinterpret_cast<u64>(begin) + offset), count,
                         copy))
        return copy;
    }
    throw LoadError("the image is cut short: its headers point past its end");
  }

  template <typename T>
  T at(u64 offset) const {
    return loadAs<T>(bytes(offset, sizeof(T)).data());
  }

  std::string text(u64 offset, u64 count) const {
    std::vector<u8> copy = bytes(offset, count);
    return {copy.begin(), copy.end()};
  }
};

u64 elfLength(const Source &source) {
  auto header = source.at<Elf64_Ehdr>(0);
  u64 length = sizeof header;
  auto cover = [&](u64 offset, u64 bytes) {
    if (offset > kMaxImageBytes || bytes > kMaxImageBytes)
      throw LoadError("the ELF headers point outside the file");
    length = std::max(length, offset + bytes);
  };
  cover(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  cover(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  std::vector<u8> table = source.bytes(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (size_t at = 0; at < table.size(); at += sizeof(Elf64_Shdr))
    if (auto section = loadAs<Elf64_Shdr>(&table[at]); section.sh_type != SHT_NOBITS)
      cover(section.sh_offset, section.sh_size);
  return length;
}

/// How well an entry such as `hipv4-amdgcn-amd-amdhsa--gfx942:xnack-` suits the device; 0 if not.
int suitability(const std::string &id, const Chip &chip) {
  size_t begin = id.find("-gfx");
  if (begin == std::string::npos)
    return 0;
  std::string processor = id.substr(begin + 1, id.find(':') - begin - 1);
  if (processor == "gfx9-4-generic")
    return chip.arch != Arch::Gfx90a;
  if (processor != chip.name)
    return 0;
  bool conflicts =
      id.find("xnack+") != std::string::npos || id.find("sramecc-") != std::string::npos;
  return conflicts ? 2 : 3;
}

/// The layouts here are those of clang's ClangOffloadBundler documentation.
CodeObject loadBundle(const Source &source, const Chip &chip) {
  constexpr std::string_view kMagic = "__CLANG_OFFLOAD_BUNDLE__";
  auto entries = source.at<u64>(kMagic.size());
  if (source.text(0, kMagic.size()) != kMagic || entries > 4096)
    throw LoadError("the offload bundle's header is malformed");
  int best = 0;
  CodeObject::Range chosen;
  std::string targets;
  for (u64 at = kMagic.size() + 8; entries; --entries) {
    auto idLength = source.at<u64>(at + 16);
    if (idLength > 4096)
      throw LoadError("the offload bundle's header is malformed");
    std::string id = source.text(at + 24, idLength);
    if (int score = suitability(id, chip); score > best) {
      best = score;
      chosen = {source.at<u64>(at), source.at<u64>(at + 8)};
    }
    if (size_t begin = id.find("-gfx"); begin != std::string::npos)
      targets += (targets.empty() ? "" : ", ") + id.substr(begin + 1);
    at += 24 + idLength;
  }
  if (!best)
    throw LoadError("the offload bundle has code for " + (targets.empty() ? "no GPU" : targets) +
                        " and the device is " + chip.name + "; set TILEWRIGHT_EMULATOR_CHIP",
                    /*wrongChip=*/true);
  return CodeObject::load(source.bytes(chosen.offset, chosen.size), chip);
}

CodeObject loadCompressedBundle(const Source &source, const Chip &chip) {
  auto version = source.at<u16>(4);
  auto method = source.at<u16>(6);
  if (version < 2 || version > 3 || method > 1)
    throw LoadError("compressed offload bundle version " + std::to_string(version) + ", method " +
                    std::to_string(method) + " is not supported");
  u64 header = version == 2 ? 24 : 32;
  u64 total = version == 2 ? source.at<u32>(8) : source.at<u64>(8);
  size_t expanded = version == 2 ? source.at<u32>(12) : source.at<u64>(16);
  std::vector<u8> packed = source.bytes(header, total - header);
  std::shared_ptr<u8> bundle = expanded <= kMaxImageBytes ? allocatePages(expanded) : nullptr;
  if (!bundle)
    throw LoadError("the compressed offload bundle is too large");
  namespace compression = llvm::compression;
  if (llvm::Error problem = method ? compression::zstd::decompress(packed, bundle.get(), expanded)
                                   : compression::zlib::decompress(packed, bundle.get(), expanded))
    throw LoadError("the offload bundle does not decompress: " +
                    llvm::toString(std::move(problem)));
  return loadBundle({bundle.get(), expanded}, chip);
}

CodeObject load(const Source &source, const Chip &chip) {
  std::string magic = source.text(0, 4);
  if (magic == "\177ELF")
    return CodeObject::load(source.bytes(0, elfLength(source)), chip);
  if (magic == "__CL")
    return loadBundle(source, chip);
  if (magic == "CCOB")
    return loadCompressedBundle(source, chip);
  throw LoadError("the image is neither an ELF code object nor an offload bundle");
}

} // namespace

CodeObject loadImage(std::span<const u8> image, const Chip &chip) {
  return load({image.data(), image.size()}, chip);
}

CodeObject loadImage(const void *image, const Chip &chip) {
  return load({static_cast<const u8 *>(image), kUnknownLength}, chip);
}

} // namespace tw::emulator
