#include "runtime/core/Queue.h"

#include <algorithm>

namespace tw::runtime {

Buffer Queue::clone(const Buffer &buffer) {
  Buffer made = allocate(buffer.bytes);
  copy(made, buffer);
  return made;
}

Buffer allocatePadded(const Allocate &allocate, uint64_t bytes) {
  Buffer buffer = allocate(format::alignTo(std::max<uint64_t>(bytes, 1), format::bufferAlignment));
  buffer.bytes = bytes;
  return buffer;
}

} // namespace tw::runtime
