// An AMDHSA code object (v4 to v6), validated and laid out in memory. Every size and offset in
// these structures has been checked, so their users need not.
#pragma once

#include "emulator/base/Chip.h"
#include "emulator/base/Memory.h"

#include <span>
#include <stdexcept>

namespace tw::emulator {

/// Why an image cannot be loaded.
struct LoadError : std::runtime_error {
  explicit LoadError(const std::string &cause, bool wrongChip = false)
      : std::runtime_error(cause), wrongChip(wrongChip) {}
  bool wrongChip;
};

struct Argument {
  /// The metadata's `.value_kind`.
  std::string kind;
  u32 offset;
  u32 size;

  bool hidden() const { return kind.starts_with("hidden_"); }
};

struct Kernel {
  std::string name;
  /// Offsets into the image.
  u64 descriptor = 0;
  u64 entry = 0;

  u32 ldsBytes = 0;
  u32 scratchBytes = 0;
  u32 argumentBytes = 0;
  std::vector<Argument> arguments;
  u32 maxWorkgroupSize = kMaxWorkgroupSize;

  /// What the hardware allocates. AGPR n is vector register `accumulatorOffset` + n.
  u32 scalarRegisters = 0;
  u32 vectorRegisters = 0;
  u32 accumulatorOffset = 0;
  /// What the metadata says is used.
  u32 usedSgprs = 0;
  u32 usedVgprs = 0;
  u32 usedAgprs = 0;

  /// The MODE register at entry.
  u32 mode = 0;
  /// Bit n enables the nth group of user SGPRs.
  u32 userSgprGroups = 0;
  u32 userSgprs = 0;
  u32 preloadDwords = 0;
  u32 preloadOffset = 0;
  bool workgroupId[3] = {};
  bool workgroupInfo = false;
  bool scratchEnabled = false;
  bool dynamicStack = false;
  u32 workItemDimensions = 1;
};

/// The sizes of the groups of user SGPRs: scratch descriptor, dispatch packet, queue, arguments,
/// dispatch id, flat scratch and scratch size.
constexpr unsigned kUserSgprGroupSizes[] = {4, 2, 2, 2, 2, 2, 1};

/// Firmware that preloads arguments enters this far past the entry point.
constexpr u64 kPreloadEntryOffset = 256;

/// A target feature that code may require on or off, or leave open.
enum class Feature : u8 { Unsupported, Any, Off, On };

struct CodeObject {
  struct Range {
    u64 offset = 0;
    u64 size = 0;
    bool holds(u64 at, u64 bytes) const {
      return at - offset <= size && bytes <= size - (at - offset);
    }
  };
  struct Segment : Range {
    bool writable = false;
    bool executable = false;
  };

  const Chip *chip = nullptr;
  Feature xnack = Feature::Any;
  Feature sramEcc = Feature::Any;
  std::shared_ptr<u8> image;
  std::vector<Segment> segments;
  /// The executable bytes that come from the file.
  std::vector<Range> code;
  /// The bodies of kernels, where symbols give them.
  std::vector<Range> kernelBodies;
  std::map<std::string, Range> variables;
  std::vector<Kernel> kernels;

  u64 base() const { return reinterpret_cast<u64>(image.get()); }

  /// Throws LoadError.
  static CodeObject load(std::span<const u8> elf, const Chip &chip);
};

} // namespace tw::emulator
