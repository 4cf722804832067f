// Stacks for threads that run deep recursion or generated code.
#pragma once

#include <functional>

namespace tw {

/// Gives the calling thread a second stack, so that a signal handler can run after it has
/// overflowed its own. Calling it again does nothing.
void reserveSignalStack();

/// Runs `work` on a thread with a very large stack, waits for it, and passes on what it throws.
void runOnLargeStack(const std::function<void()> &work);

} // namespace tw
