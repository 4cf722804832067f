// The host's side of the hostcall buffer, through which ROCm's device library sends printf and the
// text of a failed assertion. A wave queues a packet and sleeps until the host answers, so packets
// are served when a wave executes s_sleep.
#pragma once

#include "emulator/base/Memory.h"

namespace tw::emulator {

class Wave;

class Hostcall {
public:
  /// Throws std::bad_alloc.
  Hostcall();

  /// Answers the waiting packets, and returns whether there were any. Thread-safe.
  bool serve(Wave &wave);

  /// The buffer, which the kernel may write; so nothing in it is trusted.
  Region region;

private:
  void receive(u64 *slots);

  std::mutex mutex;
  /// The unfinished messages, by their numbers.
  std::map<u64, std::string> messages;
  u64 nextMessage = 0;
};

} // namespace tw::emulator
