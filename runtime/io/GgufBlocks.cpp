#include "runtime/io/GgufBlocks.h"

#include "support/Files.h"

#include <algorithm>
#include <cstring>

namespace tw::runtime {
namespace {

using Unpacked = BlockType::Unpacked;

float halfAt(const uint8_t *bytes) {
  return static_cast<float>(floatFromBits(Element::F16, bytes[0] | bytes[1] << 8));
}

/// Element `i` of `2 * count` nibbles. The low halves of the bytes come first, and then the high.
int nibble(const uint8_t *bytes, int count, int i) {
  return bytes[i % count] >> (i / count * 4) & 15;
}

/// A scale, and 32 signed bytes.
void unpackQ8(const uint8_t *block, Unpacked &to) {
  to.scales[0] = halfAt(block);
  std::memcpy(to.values.data(), block + 2, 32);
}

/// A scale, and 32 nibbles that are 8 too large.
void unpackQ4(const uint8_t *block, Unpacked &to) {
  to.scales[0] = halfAt(block);
  for (int i = 0; i < 32; ++i)
    to.values[i] = static_cast<int8_t>(nibble(block + 2, 16, i) - 8);
}

/// An E8M0, and 32 E2M1.
void unpackMxfp4(const uint8_t *block, Unpacked &to) {
  to.scales[0] = static_cast<float>(floatFromBits(Element::F8E8M0FNU, block[0]));
  for (int i = 0; i < 32; ++i)
    to.values[i] = static_cast<int8_t>(nibble(block + 1, 16, i));
}

/// A unit for the scales and one for the minimums, 6 bits of each for 8 groups, and 256 nibbles.
/// The last four groups have their top two bits above those of the first four.
void unpackQ4K(const uint8_t *block, Unpacked &to) {
  float scaleUnit = halfAt(block), minimumUnit = halfAt(block + 2);
  const uint8_t *sixes = block + 4, *nibbles = block + 16;
  for (int group = 0; group < 4; ++group) {
    int scale = sixes[group], minimum = sixes[group + 4], lows = sixes[group + 8];
    to.scales[group] = scaleUnit * static_cast<float>(scale & 63);
    to.minimums[group] = minimumUnit * static_cast<float>(minimum & 63);
    to.scales[group + 4] = scaleUnit * static_cast<float>(scale >> 6 << 4 | (lows & 15));
    to.minimums[group + 4] = minimumUnit * static_cast<float>(minimum >> 6 << 4 | lows >> 4);
  }
  for (ptrdiff_t run = 0; run < 4; ++run)
    for (int i = 0; i < 64; ++i)
      to.values[run * 64 + i] = static_cast<int8_t>(nibble(nibbles + run * 32, 32, i));
}

/// The low four bits and the high two of 256 values that are 32 too large, a signed byte for each
/// of 16 groups, and the unit of those.
void unpackQ6K(const uint8_t *block, Unpacked &to) {
  const uint8_t *lows = block, *highs = block + 128, *scales = block + 192;
  float unit = halfAt(block + 208);
  for (int group = 0; group < 16; ++group)
    to.scales[group] = unit * static_cast<float>(static_cast<int8_t>(scales[group]));
  for (ptrdiff_t half = 0; half < 2; ++half)
    for (int i = 0; i < 128; ++i) {
      int high = highs[half * 32 + i % 32] >> (i / 32 * 2) & 3;
      to.values[half * 128 + i] =
          static_cast<int8_t>((high << 4 | nibble(lows + half * 64, 64, i)) - 32);
    }
}

constexpr BlockType blockTypes[] = {
    {2, 32, 18, 32, Element::I4, Element::F16, false, unpackQ4},
    {8, 32, 34, 32, Element::I8, Element::F16, false, unpackQ8},
    {12, 256, 144, 32, Element::I4, Element::F32, true, unpackQ4K},
    {14, 256, 210, 16, Element::I8, Element::F32, false, unpackQ6K},
    {39, 32, 17, 32, Element::F4E2M1FN, Element::F8E8M0FNU, false, unpackMxfp4},
};

/// Appends one part of block after block to a tensor.
class Writer {
public:
  Writer(const BlockType &type, Element element, std::span<std::byte> to)
      : type(type), element(element), size(format::storageBits(element) / 8), next(to.data()) {
    for (int code = 0; code < 256; ++code)
      numbers[code] = format::isFloat(type.value)
                          ? static_cast<float>(floatFromBits(type.value, code & 15))
                          : static_cast<float>(static_cast<int8_t>(code));
  }

  void append(const Unpacked &block, BlockPart part) {
    if (part == BlockPart::Values)
      return appendValues(block);
    for (int64_t group = 0; group < type.elements / type.groupElements; ++group) {
      float scale = block.scales[group], minimum = block.minimums[group];
      if (part != BlockPart::Dequantised) {
        appendFloat(part == BlockPart::Scales ? scale : minimum);
        continue;
      }
      for (int8_t value :
           std::span(block.values).subspan(group * type.groupElements, type.groupElements))
        appendFloat(numbers[static_cast<uint8_t>(value)] * scale - minimum);
    }
  }

private:
  void appendValues(const Unpacked &block) {
    if (size == 1) {
      std::memcpy(next, block.values.data(), type.elements);
      next += type.elements;
      return;
    }
    for (int64_t i = 0; i < type.elements; i += 2)
      *next++ = static_cast<std::byte>((block.values[i] & 15) | (block.values[i + 1] & 15) << 4);
  }

  void appendFloat(float value) {
    uint64_t bits = floatToBits(element, value);
    std::memcpy(next, &bits, size);
    next += size;
  }

  const BlockType &type;
  Element element;
  /// Of an element, or 0 for a nibble.
  size_t size;
  std::byte *next;
  /// What each of `Unpacked::values` stands for.
  std::array<float, 256> numbers{};
};

} // namespace

const BlockType *findBlockType(uint32_t id) {
  const BlockType *found = std::ranges::find(blockTypes, id, &BlockType::id);
  return found == std::end(blockTypes) ? nullptr : found;
}

void readBlocks(const BlockType &type, const std::shared_ptr<const void> &blocks, int64_t count,
                BlockPart part, Element element, std::span<std::byte> to) {
  constexpr int64_t blocksAtOnce = 1 << 13;
  Writer writer(type, element, to);
  Unpacked unpacked{};
  std::vector<uint8_t> bytes;
  for (int64_t done = 0; done < count; done += blocksAtOnce) {
    bytes.resize(std::min(blocksAtOnce, count - done) * type.bytes);
    copyFromFile({blocks, static_cast<const char *>(blocks.get()) + done * type.bytes},
                 std::as_writable_bytes(std::span(bytes)));
    for (size_t start = 0; start < bytes.size(); start += type.bytes) {
      type.unpack(&bytes[start], unpacked);
      writer.append(unpacked, part);
    }
  }
}

} // namespace tw::runtime
