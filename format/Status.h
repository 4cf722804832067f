// The memory through which a kernel tells the host that a check has failed.
#pragma once

#include <cstdint>

namespace tw::format {

/// A kernel touches it only when a check fails, and leaves an earlier failure in place.
struct StatusRecord {
  /// The failed one of the module's assertions, counted from 1, or 0. It is written last.
  int64_t assertion;
  int64_t value, bound;
  /// Set by the host: a GPU kernel that reports a failure then traps, which stops its stream.
  int64_t stopsStream;
  /// Set by the host once the user has the message. The kernel waits a while for that before it
  /// traps, since some drivers then end the process.
  int64_t isDelivered;
};

} // namespace tw::format
