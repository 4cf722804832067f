#include "verify/compare/Sample.h"

#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace tw::verify {
namespace {

/// What keeping and judging an element costs, in the scalar ops of Reference::work.
constexpr double workPerElement = 8;

/// `count` of `size` indices: both ends, their neighbours, and one from each equal stretch between.
Indices sampleIndices(int64_t size, int64_t count, uint64_t seed) {
  if (count >= size)
    return std::nullopt;
  int64_t edge = count >= 8 ? 2 : 1, stretches = count - 2 * edge, inner = size - 2 * edge;
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < edge; ++i)
    indices.insert(indices.end(), {i, size - 1 - i});
  for (int64_t i = 0; i < stretches; ++i) {
    auto start = [&](int64_t k) {
      return k * (inner / stretches) + std::min(k, inner % stretches);
    };
    std::array<uint64_t, 3> key{seed, static_cast<uint64_t>(size), static_cast<uint64_t>(i)};
    uint64_t random = llvm::xxh3_64bits({reinterpret_cast<const uint8_t *>(&key), sizeof key});
    indices.push_back(edge + start(i) + static_cast<int64_t>(random % (start(i + 1) - start(i))));
  }
  llvm::sort(indices);
  return indices;
}

struct Sample {
  Boxes boxes;
  double work = 0;
};

/// The most indices to take in the last dimension of each result, in the one before, and so on.
using Counts = std::array<int64_t, format::maxRank>;

Counts uniformly(int64_t count) {
  Counts counts;
  counts.fill(count);
  return counts;
}

Sample sampleAtMost(const Reference &reference, const Counts &counts, uint64_t seed) {
  Sample sample;
  for (const std::vector<int64_t> &sizes : reference.resultSizes()) {
    Box box;
    double elements = 1;
    for (int64_t size : sizes) {
      int64_t count = counts[sizes.size() - 1 - box.size()];
      box.push_back(sampleIndices(size, count, seed));
      elements *= static_cast<double>(std::min(size, count));
    }
    sample.boxes.push_back(elements > 0 ? std::optional(box) : std::nullopt);
    sample.work += workPerElement * elements;
  }
  sample.work += reference.work(sample.boxes);
  return sample;
}

} // namespace

double leastWork(const Reference &reference) {
  return sampleAtMost(reference, uniformly(2), 0).work;
}

Boxes chooseSample(const Reference &reference, double budget, uint64_t seed) {
  Sample sample = sampleAtMost(reference, uniformly(std::numeric_limits<int64_t>::max()), seed);
  if (sample.work <= budget)
    return sample.boxes;
  // Work that even the smallest sample needs is not saved by sampling.
  double allowed = std::max(budget / 2, 2 * leastWork(reference));
  int64_t longest = 0;
  size_t rank = 0;
  for (const std::vector<int64_t> &sizes : reference.resultSizes()) {
    rank = std::max(rank, sizes.size());
    for (int64_t size : sizes)
      longest = std::max(longest, std::min<int64_t>(size, 1 << 19));
  }
  int64_t count = longest;
  while (sample.work > allowed && count > 2) {
    count = std::max<int64_t>(count * 3 / 4, 2);
    sample = sampleAtMost(reference, uniformly(count), seed);
  }
  // Some dimensions come almost free: one element of a softmax costs as much as its whole row.
  Counts counts = uniformly(count);
  for (size_t dim = 0; dim < rank; ++dim)
    for (Counts more = counts; more[dim] < longest; counts = more) {
      more[dim] *= 2;
      Sample larger = sampleAtMost(reference, more, seed);
      if (larger.work > 1.25 * allowed)
        break;
      sample = std::move(larger);
    }
  return sample.boxes;
}

bool isPartial(const std::optional<Box> &box) {
  return box && llvm::any_of(*box, [](const Indices &indices) { return indices.has_value(); });
}

void include(Box &box, ArrayRef<int64_t> sizes, int64_t position) {
  for (size_t dim = sizes.size(); dim-- > 0; position /= sizes[dim])
    if (int64_t index = position % sizes[dim]; box[dim] && !llvm::binary_search(*box[dim], index))
      box[dim]->insert(llvm::lower_bound(*box[dim], index), index);
}

} // namespace tw::verify
