// Native work without the GIL, which neither `fork` nor the interpreter's exit may interrupt.
#pragma once

#include <functional>

namespace tw::python {

/// Releases the GIL around `work`, which must not touch a Python object, not even to drop it.
/// On the main thread, long calls in it pause for Python's signal handlers, and end if one raises.
void withoutGil(const std::function<void()> &work);

/// Makes `fork` and the interpreter's exit wait for such work. A child then inherits no lock that
/// is held, and no kernel runs while the process destroys its statics.
void guardForkAndExit();

} // namespace tw::python
