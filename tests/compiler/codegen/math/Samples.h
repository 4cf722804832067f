// Arguments that find a math function's weak spots.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

namespace tw::codegen::test {

template <typename T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <typename T>
const char *const kTypeName = sizeof(T) == 4 ? "f32" : "f64";

template <typename T>
bool same(T a, T b) {
  return std::bit_cast<Bits<T>>(a) == std::bit_cast<Bits<T>>(b) || (std::isnan(a) && std::isnan(b));
}

/// How many batches of samples to try: TILEWRIGHT_MATH_BATCHES, or one.
inline int batchCount() {
  const char *text = std::getenv("TILEWRIGHT_MATH_BATCHES");
  return text ? static_cast<int>(std::strtol(text, nullptr, 10)) : 1;
}

/// Special values, the edges of ranges, and their neighbours, with both signs.
template <typename T>
std::vector<T> edges() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (T x : {T(0),
              T(0.5),
              T(1),
              T(1.5),
              T(2),
              T(2.5),
              T(3),
              T(10),
              Limits::min(),
              Limits::max(),
              Limits::quiet_NaN(),
              Limits::epsilon(),
              1 / Limits::epsilon(),
              2 / Limits::epsilon(),
              std::log(Limits::max()),
              std::log(Limits::denorm_min()),
              std::acosh(Limits::max()),
              T(Limits::max_exponent),
              std::numbers::pi_v<T>,
              T(0x1p17),
              T(0x1p40)})
    for (T y : {std::nextafter(x, T(0)), x, std::nextafter(x, Limits::infinity())})
      values.insert(values.end(), {y, -y});
  return values;
}

/// In equal shares: any bit pattern, a magnitude from 2^-12 to 2^10, and a number in (-4, 4).
template <typename T>
std::vector<T> samples(int seed, int count) {
  std::mt19937_64 random(seed);
  std::vector<T> values(count);
  for (T &value : values) {
    uint64_t choice = random();
    T unit = static_cast<T>(static_cast<int64_t>(random()) * 0x1p-63);
    if (choice % 3 == 0)
      value = std::bit_cast<T>(static_cast<Bits<T>>(random()));
    else if (choice % 3 == 1)
      value = std::ldexp(unit + std::copysign(T(1), unit), static_cast<int>(choice / 3 % 22) - 12);
    else
      value = unit * 4;
  }
  return values;
}

/// Samples for a binary function, and every pair of edges.
template <typename T>
std::pair<std::vector<T>, std::vector<T>> pairs(int seed, int count) {
  std::pair result{samples<T>(2 * seed, count), samples<T>(2 * seed + 1, count)};
  for (T a : edges<T>())
    for (T b : edges<T>()) {
      result.first.push_back(a);
      result.second.push_back(b);
    }
  return result;
}

} // namespace tw::codegen::test
