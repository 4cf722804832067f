// Finds races on LDS, and knows which of its bytes were written.
//
// Each access gets the number that its wave's counter gives it. A barrier publishes the accesses
// that their waves had by then proved done. Two accesses race if one writes, they come from
// different waves, and the earlier is not published; so the order in which the emulator happens to
// run the waves does not matter. A load to LDS also races with its own wave until vmcnt proves it.
//
// The verdict comes from cells, each with the last write and two waves' reads. Cells begin at 16
// bytes, and all split when an access covers part of one. Most accesses never look at them: the
// address ranges of the unpublished accesses rule a race out, and reads wait in a log that a
// barrier usually empties before any write has needed it.
#pragma once

#include "emulator/exec/Wave.h"

#include <array>

namespace tw::emulator {

class LdsShadow {
public:
  /// Each lane in `lanes` accesses `bytes` at its address, all within [`begin`, `end`).
  struct Request {
    const u32 *addresses;
    u64 lanes;
    unsigned bytes;
    u32 begin;
    u32 end;
    /// The addresses of those lanes, ORed together.
    u32 addressBits;
  };

  void reset(u32 bytes);
  /// As a barrier opens, call the first for each wave, and then the second.
  void publish(const Wave &wave);
  void forgetPublished();

  /// Call after reading into `rows`. Adds to `undefined[d]` the lanes whose dword d was never
  /// written.
  void read(Wave &wave, const Request &request, const Row *rows, u64 *undefined);
  /// Call before writing `rows`.
  void write(Wave &wave, const Request &request, const Row *rows, const u64 *undefined);
  /// An atomic update, which races only with plain accesses. Returns the undefined lanes.
  u64 update(Wave &wave, const Request &request);

private:
  /// From the top: number (32 bits), instruction (25), atomic, defined, counter, wave (4).
  using Access = u64;
  /// Covers one wave's accesses up to `latest`.
  struct Span {
    u32 begin;
    u32 end;
    Access latest;
  };
  struct LoggedRead {
    Row addresses;
    Request request;
    Access access;
  };

  Access begin(const Wave &wave);
  bool isPublished(Access access) const { return access >> 32 <= published[access & 31]; }
  bool races(Access earlier) const { return earlier >> 32 > visible[earlier & 31]; }
  bool mayRace(const std::vector<Span> &spans, const Request &request) const;
  static void cover(std::vector<Span> &spans, const Request &request, Access access);
  void splitCells(u32 alignment);
  void replayReads();
  void checkReads(Wave &wave, u32 address, Access access);
  void report(Wave &wave, Access earlier, bool earlierWrites, u32 address);

  unsigned cellShift = 4;
  std::vector<Access> writes;
  /// Empty until a write has needed it.
  std::vector<std::array<Access, 2>> reads;
  std::vector<LoggedRead> log;
  std::vector<Span> readSpans;
  std::vector<Span> writeSpans;
  /// If not, every undefined byte still holds its part of kJunk.
  bool wroteUndefined = false;
  /// The last access that the current one was found to race with.
  Access reported = 0;
  /// By counter and wave: the last access that a barrier published, and that this wave may follow.
  u32 published[32];
  u32 visible[32];
};

} // namespace tw::emulator
