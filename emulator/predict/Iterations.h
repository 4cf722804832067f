// Samples the iterations of long loops, so that replaying a workgroup takes a bounded time.
//
// An iteration runs from one backward branch to the next that has the same target, so a wave's
// steps are still a path through the program when one is left out. Each loop keeps its first
// iterations, in which queues fill, and then one in every `stride`. With a stride of 5:
//
//   prologue  1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 ... 40  epilogue
//   prologue  1 2 3 4 5 6 7 8   10             15       ... 40  epilogue
//
// The choice rests only on an iteration's number, so the waves' barriers still pair up.
#pragma once

#include "emulator/predict/Samples.h"

namespace tw::emulator {

/// The result has only the steps of `sample`.
Sample sampleIterations(const Sample &sample, u64 stride);

} // namespace tw::emulator
