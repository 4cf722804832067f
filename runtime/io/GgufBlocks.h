// GGUF's quantised types. A tensor is a row of blocks, each with the codes of 32 or 256 neighbours
// and what scales them. In every type, a *group* of 16 or 32 elements stands for
//
//   value * scale - minimum
//
// Blocks of 17 or 210 bytes defeat aligned loads, so a program takes those three as separate
// tensors.
#pragma once

#include "runtime/core/Tensor.h"

#include <array>

namespace tw::runtime {

struct BlockType {
  static constexpr int mostElements = 256, mostGroups = 16;
  struct Unpacked {
    /// Integers, or the bits of small floats.
    std::array<int8_t, mostElements> values;
    std::array<float, mostGroups> scales, minimums;
  };

  uint32_t id;
  int64_t elements, bytes, groupElements;
  /// These hold the parts exactly. Minimums have the type of the scales.
  Element value, scale;
  bool hasMinimums;
  void (*unpack)(const uint8_t *block, Unpacked &to);
};

/// Null unless it is one that can be read.
const BlockType *findBlockType(uint32_t id);

enum class BlockPart : uint8_t { Values, Scales, Minimums, Dequantised };

/// Fills `to` with `element`s from the `count` blocks at `blocks`, which lie in a mapped file.
void readBlocks(const BlockType &type, const std::shared_ptr<const void> &blocks, int64_t count,
                BlockPart part, Element element, std::span<std::byte> to);

} // namespace tw::runtime
