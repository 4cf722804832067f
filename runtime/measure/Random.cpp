// Only integer arithmetic and correctly rounded float operations are used, so the values do not
// depend on the machine or its C library. Changing them breaks comparisons between releases.
#include "runtime/measure/Random.h"

#include "support/Machine.h"

#include <algorithm>
#include <cmath>
#include <future>

namespace tw::runtime {
namespace {

/// Output number `index` of SplitMix64, started at `state`.
uint64_t splitMix(uint64_t state, uint64_t index) {
  uint64_t z = state + (index + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

uint64_t streamState(uint64_t seed, uint64_t stream) { return splitMix(splitMix(seed, 0), stream); }

template <typename Word, typename Draw>
void fillWords(Tensor &tensor, uint64_t state, Draw draw) {
  auto *words = reinterpret_cast<Word *>(tensor.mutableBytes().data());
  // A large model has billions of weights to draw.
  constexpr int64_t leastShare = 1 << 16;
  static const int cores = usableCores();
  int64_t count = tensor.count(), parts = std::clamp<int64_t>(count / leastShare, 1, cores);
  auto fill = [=](int64_t part) {
    for (int64_t index = count * part / parts, end = count * (part + 1) / parts; index < end;
         ++index)
      words[index] = static_cast<Word>(draw(splitMix(state, index)));
  };
  // A part for which no thread can be had is drawn on this one.
  std::vector<std::future<void>> others;
  for (int64_t part = 1; part < parts; ++part)
    others.push_back(std::async(std::launch::async | std::launch::deferred, fill, part));
  fill(0);
  for (std::future<void> &other : others)
    other.get();
}

Tensor uniformFloats(const Type &type, uint64_t state, double centre, double radius) {
  Tensor tensor(type);
  auto value = [=](uint64_t random) {
    return centre + radius * (static_cast<double>(static_cast<int64_t>(random) >> 11) * 0x1p-52);
  };
  auto bits = [&](uint64_t random) { return floatToBits(type.element, value(random)); };
  if (type.element == Element::F64)
    fillWords<double>(tensor, state, value);
  else if (type.element == Element::F32)
    fillWords<float>(tensor, state, value);
  else if (format::bitWidth(type.element) == 16)
    fillWords<uint16_t>(tensor, state, bits);
  else
    fillWords<uint8_t>(tensor, state, bits);
  return tensor;
}

Tensor uniformIntegers(const Type &type, uint64_t state) {
  Tensor tensor(type);
  auto byte = [&](uint64_t random) {
    return type.is_unsigned ? static_cast<int64_t>(random >> 56) : signExtend(random >> 56, 8);
  };
  int width = format::bitWidth(type.element);
  if (type.scalar && width >= 8)
    tensor.setBits(0, 1 + (splitMix(state, 0) >> 61));
  else if (width == 8)
    fillWords<uint8_t>(tensor, state, byte);
  else if (width == 16)
    fillWords<uint16_t>(tensor, state, byte);
  else if (width == 32)
    fillWords<uint32_t>(tensor, state, byte);
  else if (width == 64)
    fillWords<uint64_t>(tensor, state, [](uint64_t random) { return random >> 57; });
  else
    for (int64_t index = 0; index < tensor.count(); ++index)
      tensor.setBits(index, splitMix(state, index) >> 56);
  return tensor;
}

/// These two have too few numbers near 1 to be drawn as the other floats are.
bool isBlockFormat(Element element) {
  return element == Element::F4E2M1FN || element == Element::F8E8M0FNU;
}

/// Any value of an E2M1, and scales from 2^-4 to 2^-1, which bring those near 1.
Tensor uniformBlockFloats(const Type &type, uint64_t state) {
  if (type.element == Element::F4E2M1FN)
    return uniformIntegers(type, state);
  Tensor tensor(type);
  uint64_t least = floatToBits(type.element, 0x1p-4);
  fillWords<uint8_t>(tensor, state, [&](uint64_t random) { return least + (random >> 62); });
  return tensor;
}

} // namespace

Tensor randomTensor(const Type &type, uint64_t seed, uint64_t stream) {
  uint64_t state = streamState(seed, stream);
  if (isBlockFormat(type.element))
    return uniformBlockFloats(type, state);
  return format::isFloat(type.element) ? uniformFloats(type, state, 0, 1)
                                       : uniformIntegers(type, state);
}

Tensor randomParameter(const Type &type, uint64_t seed, std::string_view name) {
  uint64_t stream = name.size();
  for (unsigned char letter : name)
    stream = splitMix(stream, letter);
  int64_t count = format::elementCount(type).value_or(0);
  if (!format::isFloat(type.element) || isBlockFormat(type.element) || count == 0)
    return randomTensor(type, seed, stream);
  uint64_t state = streamState(seed, stream);
  // Exporters put the output channels first. This radius keeps a matmul's variance at its input's.
  if (int64_t fanIn = type.dims.empty() ? 1 : count / type.dims.front(); fanIn > 1)
    return uniformFloats(type, state, 0, std::sqrt(3.0 / static_cast<double>(fanIn)));
  bool isOffset = name.ends_with("bias") || name.ends_with("mean");
  return uniformFloats(type, state, isOffset ? 0 : 1, 0.1);
}

std::vector<Tensor> randomInputs(const format::FunctionT &function, const RandomOptions &options,
                                 std::vector<Tensor> given) {
  std::vector<Type> types;
  types.reserve(given.size());
  for (const Tensor &tensor : given)
    types.push_back(tensor.type());
  types = chooseInputTypes(function, types, options.dynamicSize);
  for (size_t index = given.size(); index < types.size(); ++index)
    given.push_back(randomTensor(types[index], options.seed, index));
  return given;
}

} // namespace tw::runtime
