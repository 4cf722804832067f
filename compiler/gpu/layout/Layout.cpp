#include "compiler/gpu/layout/Layout.h"

#include "support/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using tw::kernel::Index;

namespace tw::gpu {
namespace {

int64_t bit(int64_t number) { return int64_t(1) << number; }

int64_t bitsOf(int64_t size) {
  if (size <= 0 || !llvm::isPowerOf2_64(size))
    throw InternalError("a layout's size is " + std::to_string(size) + ", not a power of two");
  return llvm::Log2_64(size);
}

void xorInto(Point &sum, const Point &other) {
  for (Dim dim : allDims)
    sum[dim] ^= other[dim];
}

/// An input bit that reaches an output bit, as its distance from that bit. Neighbouring output bits
/// that have the same sources are therefore one field of the inputs.
struct Source {
  Dim from;
  int64_t shift;
  friend bool operator==(const Source &, const Source &) = default;
};
using Sources = llvm::SmallVector<Source, 2>;

/// The `size` values that start at output bit `low`, all of whose bits have these sources.
Index fieldOf(const Position &input, Sources sources, int64_t low, int64_t size,
              Layout::Xor cheaperXor) {
  auto shifted = [&](const Source &source, int64_t outputBit) {
    return input[source.from].floorDiv(bit(outputBit + source.shift));
  };
  if (!cheaperXor)
    llvm::erase_if(sources, [&](const Source &source) { return input[source.from] == 0; });
  if (sources.empty())
    return 0;
  if (cheaperXor || sources.size() == 1) {
    Index field = shifted(sources[0], low).mod(size);
    for (const Source &source : llvm::drop_begin(sources))
      field = cheaperXor(field, shifted(source, low).mod(size), size);
    return field;
  }
  // The lowest bit of a sum is the XOR of its terms' lowest bits.
  Index field;
  for (int64_t number = 0; bit(number) < size; ++number) {
    Index sum;
    for (const Source &source : sources)
      sum = sum + shifted(source, low + number);
    field = field + sum.mod(2) * bit(number);
  }
  return field;
}

} // namespace

Layout Layout::run(Dim from, Dim to, int64_t size) {
  Layout layout;
  layout.outputBits[to] = bitsOf(size);
  for (int64_t weight = 1; weight < size; weight *= 2)
    layout.images[from].emplace_back()[to] = weight;
  return layout;
}

Layout Layout::broadcast(Dim from, int64_t size) {
  Layout layout;
  layout.images[from].resize(bitsOf(size));
  return layout;
}

Layout Layout::ofBits(Dim from, llvm::ArrayRef<Point> images) {
  Layout layout;
  layout.images[from] = images;
  for (const Point &image : images)
    for (Dim to : allDims)
      layout.outputBits[to] =
          std::max<int64_t>(layout.outputBits[to], llvm::bit_width(uint64_t(image[to])));
  return layout;
}

Layout operator*(const Layout &inner, const Layout &outer) {
  Layout layout = inner;
  for (Dim dim : allDims) {
    layout.outputBits[dim] += outer.outputBits[dim];
    for (Point image : outer.images[dim]) {
      for (Dim to : allDims)
        image[to] <<= inner.outputBits[to];
      layout.images[dim].push_back(image);
    }
  }
  return layout;
}

Layout operator^(const Layout &first, const Layout &second) {
  Layout layout = first;
  for (Dim dim : allDims) {
    layout.outputBits[dim] = std::max(first.outputBits[dim], second.outputBits[dim]);
    layout.images[dim].resize(std::max(first.images[dim].size(), second.images[dim].size()));
    for (auto [image, other] : llvm::zip(layout.images[dim], second.images[dim]))
      xorInto(image, other);
  }
  return layout;
}

Layout Layout::then(const Layout &next) const {
  Layout layout = *this;
  layout.outputBits = next.outputBits;
  for (Dim from : allDims)
    for (Point &image : layout.images[from])
      image = next.at(image);
  return layout;
}

/// Gauss-Jordan elimination on pairs of an input and its output, until each output is a single bit.
std::optional<Layout> Layout::tryInverse() const {
  struct Pair {
    Point input, output;
  };
  llvm::SmallVector<Pair, 16> pairs;
  for (Dim from : allDims)
    for (auto [number, image] : llvm::enumerate(images[from])) {
      pairs.push_back({.output = image});
      pairs.back().input[from] = bit(number);
    }

  Pair *pivot = pairs.begin();
  for (Dim to : allDims)
    for (int64_t number = 0; number < outputBits[to]; ++number, ++pivot) {
      auto hasBit = [&](const Pair &pair) { return (pair.output[to] & bit(number)) != 0; };
      Pair *found = std::find_if(pivot, pairs.end(), hasBit);
      if (found == pairs.end())
        return std::nullopt;
      std::swap(*pivot, *found);
      for (Pair &other : pairs)
        if (&other != pivot && hasBit(other)) {
          xorInto(other.input, pivot->input);
          xorInto(other.output, pivot->output);
        }
    }
  if (pivot != pairs.end())
    return std::nullopt;

  Layout inverse;
  const Pair *next = pairs.begin();
  for (Dim dim : allDims) {
    inverse.outputBits[dim] = std::ssize(images[dim]);
    for (int64_t number = 0; number < outputBits[dim]; ++number)
      inverse.images[dim].push_back(next++->input);
  }
  return inverse;
}

bool Layout::isBijective() const { return tryInverse().has_value(); }

Layout Layout::inverse() const {
  if (std::optional<Layout> inverse = tryInverse())
    return *inverse;
  throw InternalError("a layout that is no bijection has no inverse");
}

Layout Layout::only(Dim from) const {
  Layout part;
  part.images[from] = images[from];
  part.outputBits = outputBits;
  Layout closingGaps;
  for (Dim to : allDims)
    for (int64_t number = 0; number < outputBits[to]; ++number) {
      bool isReached =
          llvm::any_of(images[from], [&](const Point &image) { return image[to] & bit(number); });
      closingGaps = closingGaps * (isReached ? run(to, to, 2) : broadcast(to, 2));
    }
  return part.then(closingGaps);
}

int64_t Layout::runLength(Dim from, Dim to) const {
  Point neighbour;
  neighbour[to] = 1;
  for (const Point &image : images[from]) {
    if (image != neighbour)
      break;
    neighbour[to] *= 2;
  }
  return neighbour[to];
}

Point Layout::at(const Point &input) const {
  Point output;
  for (Dim from : allDims)
    for (auto [number, image] : llvm::enumerate(images[from]))
      if (input[from] & bit(number))
        xorInto(output, image);
  return output;
}

Position Layout::indexAt(const Position &input, Xor cheaperXor) const {
  auto sourcesOf = [&](Dim to, int64_t outputBit) {
    Sources sources;
    for (Dim from : allDims)
      for (auto [inputBit, image] : llvm::enumerate(images[from]))
        if (image[to] & bit(outputBit))
          sources.push_back({from, int64_t(inputBit) - outputBit});
    return sources;
  };
  Position output;
  for (Dim to : allDims)
    for (int64_t low = 0, high = 0; low < outputBits[to]; low = high) {
      Sources sources = sourcesOf(to, low);
      while (high < outputBits[to] && sourcesOf(to, high) == sources)
        ++high;
      Index field = fieldOf(input, sources, low, bit(high - low), cheaperXor);
      output[to] = output[to] + field * bit(low);
    }
  return output;
}

} // namespace tw::gpu
