// The table of lane-wise vector operations.
//
// An operation is a plain function of one lane's values, which `lanewise` turns into a loop that
// the host compiler vectorises. VectorAlu.cpp does everything else (modifiers, DPP, SDWA, packing,
// EXEC), and widens 16-bit values on the way in and narrows them on the way out. So v_add_f32,
// v_add_f16, v_pk_add_f32 and v_pk_add_f16, in all their encodings, are one function.
#pragma once

#include "emulator/base/Floats.h"
#include "emulator/exec/Wave.h"

#include <unordered_map>

namespace tw::emulator {

constexpr unsigned kMaxLaneInputs = 5;

struct LaneInputs {
  /// The low and the high dwords of each.
  const Row *rows[kMaxLaneInputs][2];
  u32 parameter;
};

struct LaneOutputs {
  Row rows[2];
  Row flags;
};

using LaneKernel = void (*)(const LaneInputs &, LaneOutputs &);

/// As a function's last argument: a value that the instruction fixes, such as a predicate.
struct Parameter {
  u32 value;
};

/// As a function's result: a value and a bit for a lane mask. A `bool` result is just the bit.
template <typename T>
struct Flagged {
  T value;
  bool flag;
};

namespace detail {

template <typename T>
T input(const LaneInputs &in, unsigned position, unsigned lane) {
  if constexpr (std::is_same_v<T, Parameter>)
    return {in.parameter};
  else if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(join((*in.rows[position][0])[lane], (*in.rows[position][1])[lane]));
  else
    return std::bit_cast<T>((*in.rows[position][0])[lane]);
}

template <typename T>
void output(LaneOutputs &out, unsigned lane, T value) {
  if constexpr (std::is_same_v<T, bool>) {
    out.flags[lane] = value;
  } else if constexpr (!std::is_arithmetic_v<T>) {
    output(out, lane, value.value);
    output(out, lane, value.flag);
  } else if constexpr (sizeof(T) == 8) {
    out.rows[0][lane] = std::bit_cast<u64>(value);
    out.rows[1][lane] = std::bit_cast<u64>(value) >> 32;
  } else {
    out.rows[0][lane] = std::bit_cast<u32>(value);
  }
}

template <typename Function, typename Result, typename... Arguments, size_t... Positions>
LaneKernel loop(Result (*)(Arguments...), std::index_sequence<Positions...>) {
  return [](const LaneInputs &in, LaneOutputs &__restrict out) __attribute__((flatten)) {
    for (unsigned lane = 0; lane < kLanes; ++lane)
      output(out, lane, Function{}(input<Arguments>(in, Positions, lane)...));
  };
}

template <typename Result, typename... Arguments>
std::index_sequence_for<Arguments...> positions(Result (*)(Arguments...));

} // namespace detail

template <typename Function>
LaneKernel lanewise(Function function) {
  return detail::loop<Function>(+function, decltype(detail::positions(+function)){});
}

struct VectorOperation {
  enum Option : u32 {
    /// The last input is the result register.
    Accumulates = 1 << 0,
    /// A 16-bit result leaves the other half of its register alone.
    KeepsHalf = 1 << 1,
    /// Both halves of the first two sources are inputs.
    SplitsHalves = 1 << 2,
    /// Flushes f32 denormals whatever the mode.
    Flushes = 1 << 3,
    // How undefined inputs reach the result; by default any makes it all undefined.
    /// Assembles the result from pieces, so that it is undefined only if all inputs are.
    Merges = 1 << 4,
    Selects = 1 << 5,
    /// The low dword of the result does not depend on high dwords.
    Carries = 1 << 6,
  };

  /// The result's type, a colon, and the inputs' types. To the function, `h` (f16), `b` (bf16) and
  /// `x` (f32 or f16, by op_sel_hi) are `f` (f32); `w` (u16), `s` (i16) and `m` (a bit of a lane
  /// mask) are `u` (32 bits). `d` is f64 and `q` 64 bits. A result followed by `m` is Flagged.
  const char *types = nullptr;
  LaneKernel kernel = nullptr;
  u32 options = 0;
  u32 traits = 0;
  /// For a 32- or 64-bit integer result with the clamp bit.
  LaneKernel saturating = nullptr;
  u32 parameter = 0;
};

/// By mnemonic, without `v_`.
using VectorTable = std::unordered_map<std::string, VectorOperation>;

void addIntegerOperations(VectorTable &table);
void addFloatOperations(VectorTable &table);
void addConversionOperations(VectorTable &table);

/// The relations that a comparison accepts; the opcodes count through these masks.
enum Relation : u32 { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

template <typename T>
LaneKernel comparison() {
  return lanewise([](T a, T b, Parameter accepted) {
    return ((a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered) & accepted.value) != 0;
  });
}

} // namespace tw::emulator
