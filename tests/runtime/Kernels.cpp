// CPU kernels for hand-written modules. Each task is one element.
#include <cmath>
#include <cstdint>

namespace {

template <typename Element = float>
Element *at(const uint64_t *arguments, int index) {
  return reinterpret_cast<Element *>(arguments[index]);
}

} // namespace

extern "C" {

void add(const uint64_t *arguments, int64_t begin, int64_t end, void *) {
  for (int64_t task = begin; task < end; ++task)
    at(arguments, 2)[task] = at(arguments, 0)[task] + at(arguments, 1)[task];
}

/// Imports from the math library.
void addFloor(const uint64_t *arguments, int64_t begin, int64_t end, void *) {
  for (int64_t task = begin; task < end; ++task)
    at(arguments, 2)[task] = at(arguments, 0)[task] + ::floorf(at(arguments, 1)[task]);
}

/// In place.
void increment(const uint64_t *arguments, int64_t begin, int64_t end, void *) {
  for (int64_t task = begin; task < end; ++task)
    at(arguments, 0)[task] += 1;
}

void crash(const uint64_t *, int64_t, int64_t, void *) { __builtin_trap(); }

void overflowStack(const uint64_t *arguments, int64_t begin, int64_t end, void *) {
  volatile char frame[2048];
  frame[0] = 1;
  if (begin < end)
    overflowStack(arguments, begin, end, const_cast<char *>(frame));
  frame[1] = frame[0];
}
}
