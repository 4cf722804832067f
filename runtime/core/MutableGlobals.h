// Keeps the globals that functions write apart from their callers' streams and memory.
//
// Calls that touch such a global take turns, on the host by a lock and on a GPU by a fence. A
// global never keeps a caller's memory. On a GPU it also keeps its address, which graphs hold: a
// value that was computed elsewhere is copied to the global's *home* when the call ends.
#pragma once

#include "runtime/core/Program.h"

#include <atomic>
#include <thread>

namespace tw::runtime {

class MutableGlobals {
public:
  explicit MutableGlobals(Program &program);

  /// The mutable globals that a function reads or writes.
  struct Uses {
    std::vector<uint32_t> globals;
    /// Whether one is an integer or has a dynamic size. Only the host knows those.
    bool hasHostState = false;
  };
  Uses usesOf(const format::FunctionT &function) const;

  /// One call's turn.
  class Turn {
  public:
    Turn(MutableGlobals &globals, const format::FunctionT &function, const Uses &uses,
         Queue &queue);
    Turn(const Turn &) = delete;
    ~Turn() { globals.holder = std::thread::id(); }

    /// Call this after the host program, even one that failed, once the results are safe.
    void end();

  private:
    MutableGlobals &globals;
    const Uses &uses;
    Queue &queue;
    std::unique_lock<std::mutex> lock;
  };

private:
  void keepOnHost(Buffer &buffer, Queue &queue);
  void bringHome(std::span<const uint32_t> indices, Queue &queue);
  /// Makes that the home of the global, which then refers to it.
  void moveTo(uint32_t index, Buffer home);

  Program &program;
  const bool isOnGpu;
  std::vector<bool> isMutable;
  std::vector<Buffer> homes;

  std::mutex mutex;
  std::atomic<std::thread::id> holder;
  std::shared_ptr<const Fence> lastTurn;
};

} // namespace tw::runtime
