// How often a microkernel prefetches, which its caller must know to say what.
#pragma once

namespace tw::cpu {

/// The steps in one pass of a microkernel's loop.
inline constexpr int stepsPerPass = 4;

/// A quarter of the lines that a pass reads of the right operand, so that four panels of rows can
/// fetch the next block whole.
constexpr int prefetchesPerPass(int vectorBytes, int vectors) {
  return vectorBytes < 64 ? 1 : vectors < stepsPerPass ? vectors : stepsPerPass;
}

} // namespace tw::cpu
