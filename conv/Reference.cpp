// One tap of the filter links each feature position to at most one image position. Over a list of
// such links, every direction is a small matmul for each group.
#include "conv/Reference.h"

#include <Eigen/Core>

#include <future>
#include <mutex>

namespace tw::conv {
namespace {

using Values = std::vector<double>;
using Matrix = Eigen::MatrixXd;

/// The links of one matmul, and the positions that a slab should have.
constexpr int64_t blockSize = 256;

/// Positions in a slab.
struct Link {
  int64_t image, features;
};

double term(double value, Terms kind) {
  return kind == Terms::Signed ? value : kind == Terms::Squares ? value * value : std::abs(value);
}

/// `count` outer indices from `first`, in a slab's order.
Values widen(const Tensor &tensor, const Shape &shape, int64_t first, int64_t count, Terms kind) {
  Values values(count * shape.area() * shape.channels);
  Shape::Strides strides = shape.strides();
  double *next = values.data();
  for (int64_t outer = first, area = shape.area(); outer < first + count; ++outer)
    for (int64_t position = 0; position < area; ++position)
      for (int64_t channel = 0; channel < shape.channels; ++channel)
        *next++ = term(tensor.number(outer * strides.outer + position * strides.position +
                                     channel * strides.channel),
                       kind);
  return values;
}

std::vector<Link> linksOf(const Problem &problem, int64_t tap, int64_t images) {
  std::vector<Link> links, longer;
  for (int64_t n = 0; n < images; ++n)
    links.push_back({n, n});
  int64_t laterTaps = problem.filter().area();
  for (const Axis &axis : problem.axes) {
    laterTaps /= axis.filter;
    int64_t reach = tap / laterTaps % axis.filter * axis.dilation - axis.pad;
    longer.clear();
    for (const Link &link : links)
      for (int64_t o = 0; o < axis.features; ++o)
        if (int64_t i = o * axis.stride + reach; i >= 0 && i < axis.image)
          longer.push_back({link.image * axis.image + i, link.features * axis.features + o});
    links.swap(longer);
  }
  return links;
}

/// The sums of one kind of terms.
class Summer {
public:
  Summer(const Problem &problem, Direction direction, const std::vector<Tensor> &arguments,
         Terms kind)
      : problem(problem), unknown(problem.unknown(direction)), kind(kind),
        taps(problem.filter().area()), k(problem.featureChannels / problem.groups),
        c(problem.imageChannels / problem.groups) {
    std::vector<Operand> operands = operandsOf(problem, direction);
    for (size_t i = 0; i < operands.size(); ++i)
      if (operands[i] == Operand::Bias)
        bias = widen(arguments[i], problem.resultShape(Direction::Bias), 0, arguments[i].count(),
                     kind);
      else if (operands[i] == Operand::Filter)
        cutFilter(widen(arguments[i], problem.filter(), 0, problem.featureChannels, kind));
      else
        ((operands[i] == Operand::Input) != problem.transposed ? image : features) = &arguments[i];
  }

  /// Adds what `count` images from `first` contribute: to their own slab, or to the whole gradient
  /// of the filter or bias.
  void add(int64_t first, int64_t count, Values &sums) const {
    Values x = image ? widen(*image, problem.image(), first, count, kind) : Values();
    Values y = features ? widen(*features, problem.features(), first, count, kind) : Values();
    if (unknown == Unknown::Bias) {
      const Values &gradient = image ? x : y;
      for (size_t i = 0; i < gradient.size(); ++i)
        sums[i % sums.size()] += gradient[i];
      return;
    }
    for (size_t i = 0; !bias.empty() && i < sums.size(); ++i)
      sums[i] += bias[i % bias.size()];
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::vector<Link> links = linksOf(problem, tap, count);
      for (int64_t start = 0; start < std::ssize(links); start += blockSize) {
        std::span block(&links[start], std::min(blockSize, std::ssize(links) - start));
        for (int64_t group = 0; group < problem.groups; ++group)
          addBlock(x, y, block, tap, group, sums);
      }
    }
  }

private:
  void cutFilter(const Values &values) {
    bool byFeature = unknown == Unknown::Features;
    for (int64_t group = 0; group < problem.groups; ++group)
      for (int64_t tap = 0; tap < taps; ++tap) {
        Matrix &matrix = filters.emplace_back(byFeature ? k : c, byFeature ? c : k);
        for (int64_t i = 0; i < k; ++i)
          for (int64_t j = 0; j < c; ++j) {
            double &entry = byFeature ? matrix(i, j) : matrix(j, i);
            entry = values[((group * k + i) * taps + tap) * c + j];
          }
      }
  }

  /// A column of one group's `channels` for each link.
  Matrix gather(const Values &values, std::span<const Link> links, int64_t Link::*side,
                int64_t group, int64_t channels) const {
    Matrix matrix(channels, links.size());
    for (size_t i = 0; i < links.size(); ++i)
      std::copy_n(&values[(links[i].*side * problem.groups + group) * channels], channels,
                  &matrix(0, i));
    return matrix;
  }

  static Matrix multiply(const Matrix &left, const Matrix &right) { return left * right; }

  void addBlock(const Values &x, const Values &y, std::span<const Link> links, int64_t tap,
                int64_t group, Values &sums) const {
    auto addColumn = [&](const Matrix &product, int64_t column, int64_t row) {
      for (int64_t i = 0; i < product.rows(); ++i)
        sums[row * product.rows() + i] += product(i, column);
    };
    if (unknown == Unknown::Filter) {
      Matrix product = multiply(gather(x, links, &Link::image, group, c),
                                gather(y, links, &Link::features, group, k).transpose());
      for (int64_t i = 0; i < k; ++i)
        addColumn(product, i, (group * k + i) * taps + tap);
      return;
    }
    bool toFeatures = unknown == Unknown::Features;
    Matrix product = multiply(filters[group * taps + tap],
                              toFeatures ? gather(x, links, &Link::image, group, c)
                                         : gather(y, links, &Link::features, group, k));
    for (size_t i = 0; i < links.size(); ++i)
      addColumn(product, i,
                (toFeatures ? links[i].features : links[i].image) * problem.groups + group);
  }

  const Problem &problem;
  Unknown unknown;
  Terms kind;
  /// `k` and `c` are one group's feature and image channels.
  int64_t taps, k, c;
  const Tensor *image = nullptr, *features = nullptr;
  /// By group and tap, with a row for each channel of the result.
  std::vector<Matrix> filters;
  Values bias;
};

} // namespace

void computeReference(const Problem &problem, Direction direction,
                      const std::vector<Tensor> &arguments, const std::vector<Terms> &kinds,
                      int threads, const std::function<void(const Slab &)> &take) {
  std::vector<Summer> summers;
  summers.reserve(kinds.size());
  for (Terms kind : kinds)
    summers.emplace_back(problem, direction, arguments, kind);
  Shape result = problem.resultShape(direction);
  bool sumsOverBatch = direction == Direction::Weights || direction == Direction::Bias;
  int64_t images = std::max<int64_t>(1, blockSize / problem.features().area());
  int64_t workers = std::min<int64_t>(threads, (problem.batch + images - 1) / images);
  auto zeros = [&](int64_t first, int64_t count) {
    return Slab{first, std::vector(kinds.size(), Values(result.count() / result.outer * count))};
  };

  std::mutex taking;
  auto work = [&](int64_t worker) {
    Slab slab = zeros(0, sumsOverBatch ? result.outer : 0);
    for (int64_t first = worker * images; first < problem.batch; first += workers * images) {
      int64_t count = std::min(images, problem.batch - first);
      if (!sumsOverBatch)
        slab = zeros(first, count);
      for (size_t i = 0; i < summers.size(); ++i)
        summers[i].add(first, count, slab.sums[i]);
      if (std::scoped_lock lock(taking); !sumsOverBatch)
        take(slab);
    }
    return slab;
  };
  std::vector<std::future<Slab>> others;
  for (int64_t worker = 1; worker < workers; ++worker)
    others.push_back(std::async(std::launch::async, work, worker));
  Slab total = work(0);
  for (std::future<Slab> &other : others) {
    Slab part = other.get();
    for (size_t kind = 0; sumsOverBatch && kind < kinds.size(); ++kind)
      for (size_t i = 0; i < part.sums[kind].size(); ++i)
        total.sums[kind][i] += part.sums[kind][i];
  }
  if (sumsOverBatch)
    take(total);
}

} // namespace tw::conv
