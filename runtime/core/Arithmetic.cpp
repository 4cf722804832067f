#include "runtime/core/Arithmetic.h"

#include "runtime/core/Tensor.h"
#include "support/Error.h"

#include <algorithm>

namespace tw::runtime {
namespace {

using enum format::Arithmetic;

uint64_t divide(format::Arithmetic op, int64_t a, int64_t b, uint64_t ua, uint64_t ub) {
  if (b == 0)
    throw Error("", "division by zero");
  if (op == DivU || op == CeilDivU)
    return ua / ub + (op == CeilDivU && ua % ub != 0);
  if (op == RemU)
    return ua % ub;
  // The smallest integer over -1 traps on x86.
  if (b == -1)
    return op == RemS ? 0 : 0 - static_cast<uint64_t>(a);
  int64_t quotient = a / b, remainder = a % b;
  if (op == RemS)
    return remainder;
  if (remainder == 0 || op == DivS)
    return quotient;
  bool negative = (a < 0) != (b < 0);
  return op == FloorDivS ? quotient - negative : quotient + !negative;
}

int64_t checked(format::Arithmetic op, int64_t a, int64_t b) {
  int64_t result = 0;
  if (op == CheckedAdd ? __builtin_add_overflow(a, b, &result)
                       : __builtin_mul_overflow(a, b, &result))
    throw Error("", "a size overflows 64 bits: " + std::to_string(a) +
                        (op == CheckedAdd ? " + " : " * ") + std::to_string(b));
  return result;
}

} // namespace

int64_t compute(format::Arithmetic op, int bits, int64_t a, int64_t b, int64_t c) {
  uint64_t ua = zeroExtend(a, bits), ub = zeroExtend(b, bits);
  auto wrap = [bits](uint64_t value) { return signExtend(value, bits); };
  switch (op) {
  case Add:
    return wrap(ua + ub);
  case Sub:
    return wrap(ua - ub);
  case Mul:
    return wrap(ua * ub);
  case DivS:
  case DivU:
  case RemS:
  case RemU:
  case FloorDivS:
  case CeilDivS:
  case CeilDivU:
    return wrap(divide(op, a, b, ua, ub));
  case MinS:
    return std::min(a, b);
  case MinU:
    return ua < ub ? a : b;
  case MaxS:
    return std::max(a, b);
  case MaxU:
    return ua < ub ? b : a;
  case And:
    return a & b;
  case Or:
    return a | b;
  case Xor:
    return a ^ b;
  case Shl:
    return ub < bits ? wrap(ua << ub) : 0;
  case ShrS:
    return a >> std::min<uint64_t>(ub, 63);
  case ShrU:
    return ub < bits ? wrap(ua >> ub) : 0;
  case Eq:
    return -static_cast<int64_t>(a == b);
  case Ne:
    return -static_cast<int64_t>(a != b);
  case LtS:
    return -static_cast<int64_t>(a < b);
  case LeS:
    return -static_cast<int64_t>(a <= b);
  case LtU:
    return -static_cast<int64_t>(ua < ub);
  case LeU:
    return -static_cast<int64_t>(ua <= ub);
  case Select:
    return a != 0 ? b : c;
  case Truncate:
    return wrap(a);
  case ZeroExtend:
    return static_cast<int64_t>(ua);
  case CheckedAdd:
  case CheckedMul:
    return checked(op, a, b);
  }
  throw InternalError("an unknown arithmetic operation passed validation");
}

} // namespace tw::runtime
