// Attention for any vendor and any fused reads and writes.
//
// Keys and values have one stage of shared memory each, and one is filled while the other is
// multiplied:
//
//   wait for the keys;   barrier; fetch the values;    scores = queries * keys;           deposit
//   wait for the values; barrier; fetch the next keys; softmax; result += weights * values; deposit
//
// A head that is too large for that goes through the keys' stage in parts.
#include "compiler/gpu/attention/AttentionMatmuls.h"
#include "compiler/gpu/attention/InterleavedAttention.h"
#include "compiler/gpu/attention/OnlineSoftmax.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Where the instructions flush, weights are made this power of two larger. In f16 they then reach
/// further down than that type's denormals; in bf16 their products do than f32's.
constexpr int f16WeightExponent = 14, bf16WeightExponent = 24;

Fragment fragmentOf(const AttentionPlan &plan, const Chip &chip, Type element) {
  return attentionFragment(chip, plan.mmaM ? &chip.plannedMma(element, *plan.mmaM) : nullptr,
                           element);
}

class AttentionEmitter {
public:
  AttentionEmitter(const Kernel &kernel, const AttentionPlan &plan, Emission &emission)
      : emission(emission), e(emission.e), b(e.b),
        tile(kernel, plan.tiling, emission, plan.waves * emission.chip.waveSize),
        element(tile.attention.element), fragment(fragmentOf(plan, emission.chip, element)),
        waveQueries(tile.queries / plan.waves),
        guard(emission, element, /*watchesAccumulators=*/false) {}

  void emit() {
    makeSoftmaxes();
    matmuls = AttentionMatmuls::create(tile, fragment, guard, firstQueries);
    Values states = runKeys();
    states = guard.finish(states, states, matmuls->keys->buffer, [&] {
      emission.barrier();
      makeSoftmaxes();
      return runKeys();
    });
    for (auto [block, softmax] : llvm::enumerate(softmaxes))
      softmax.finish(matmuls->shareOf(states, block), matmuls->resultLayout());
  }

private:
  void placeQueries(const Index &wave) {
    firstQueries.clear();
    for (int64_t row = 0; row < waveQueries; row += fragment.m)
      firstQueries.push_back(tile.firstQuery + wave * waveQueries + row);
  }

  void makeSoftmaxes() {
    OnlineSoftmax::Exponents exponents{.products = 2 * guard.exponent(),
                                       .values = guard.exponent()};
    if (guard.isOn())
      exponents.weights = element.isF16() ? f16WeightExponent : bf16WeightExponent;
    placeQueries(tile.wave);
    softmaxes.clear();
    for (const Index &first : firstQueries)
      softmaxes.emplace_back(tile, fragment, first, exponents);
  }

  /// Gives the softmaxes' states after the last key.
  Values runKeys() {
    if (guard.isOn())
      watchQueries();
    Stager &keys = *matmuls->keys;
    deposit(keys, fetch(keys, 0));
    auto body = [&](const Index &step, ValueRange carried) {
      return guard.pack(takeStep(step, guard.unpack(carried)));
    };
    Values states =
        guard.unpack(tile.forEachStep(softmaxes, matmuls->columnFragments, guard.pack({}), body));
    if (keys.copies())
      simt::WaitCopiesOp::create(b, 0);
    for (auto [block, softmax] : llvm::enumerate(softmaxes))
      softmax.scaleBack(matmuls->shareOf(states, block));
    return states;
  }

  void watchQueries() {
    guard.unpack(e.loop(matmuls->parts, guard.pack({}), [&](const Index &part, ValueRange carried) {
      guard.unpack(carried);
      matmuls->watchQueries(part);
      return guard.pack({});
    }));
  }

  Values fetch(Stager &stager, const Index &step) {
    Values fetched = stager.fetch(step, 0);
    if (stager.copies())
      simt::CommitCopiesOp::create(b);
    // To save registers, a scheduler would move the fetches down to where they are deposited.
    simt::KeepOrderOp::create(b);
    return fetched;
  }

  void deposit(Stager &stager, ValueRange fetched) { stager.deposit(guard.admit(fetched), 0); }

  void await(const Stager &stager) {
    if (stager.copies())
      simt::WaitCopiesOp::create(b, 0);
    emission.barrier();
  }

  /// The dot products of the queries and a step's keys. Meanwhile its values reach their stage.
  Values multiplyKeys(const Index &step) {
    Stager &keys = *matmuls->keys, &values = *matmuls->values;
    const Index &parts = matmuls->parts;
    Values zeros(softmaxes.size() * matmuls->keyFragments * fragment.items(),
                 e.value(e.pool.zero(b.getF32Type())));
    // Attention among channels sums over all the pixels here.
    SumLimit limit = SumLimit::ofMatmul(element);
    const Index &depth = tile.attention.depth.extent;
    int64_t blockSteps = limit.plan(limit.isExceededBy(depth) || limit.mayBeExceededBy(depth))
                             .stepsInBlock(tile.depth);
    BlockedLoop earlierParts{parts - 1, e.index(parts - 1), blockSteps, zeros.size()};
    Values products = guard.unpack(
        earlierParts.runSteps(e, guard.pack(zeros), [&](const Index &part, ValueRange carried) {
          await(keys);
          Values next = guard.unpack(carried);
          matmuls->multiplyKeys(part, next);
          emission.barrier();
          deposit(keys, fetch(keys, step * parts + part + 1));
          return guard.pack(next);
        }));

    await(keys);
    Values fetched = fetch(values, step);
    if (blockSteps == 0) {
      matmuls->multiplyKeys(parts - 1, products);
    } else {
      Values lastPart = zeros;
      matmuls->multiplyKeys(parts - 1, lastPart);
      for (auto [total, last] : llvm::zip_equal(products, lastPart))
        total = arith::AddFOp::create(b, total, last);
    }
    simt::KeepOrderOp::create(b);
    deposit(values, fetched);
    return products;
  }

  Values takeStep(const Index &step, Values states) {
    // Widened queries would take twice the registers. Placed by a variable of the step's own, they
    // are read again in each step.
    if (guard.isRedoing())
      placeQueries(emission.wave());
    Values products = multiplyKeys(step);

    await(*matmuls->values);
    bool isOnlyStep = tile.allSteps == 1;
    Values nextKeys = isOnlyStep ? Values() : fetch(*matmuls->keys, (step + 1) * matmuls->parts);
    auto keyOf = [&](const Index &column) { return matmuls->keyOf(column); };
    Values weights;
    for (auto [block, softmax] : llvm::enumerate(softmaxes))
      llvm::append_range(weights, softmax.weigh(matmuls->shareOf(states, block),
                                                matmuls->shareOf(products, block), step, keyOf));
    matmuls->multiplyValues(states, weights);
    simt::KeepOrderOp::create(b);
    deposit(*matmuls->keys, nextKeys);
    return states;
  }

  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  AttentionTile tile;
  Type element;
  Fragment fragment;
  int64_t waveQueries;
  DenormalGuard guard;
  /// For each of the wave's blocks of queries.
  Shape firstQueries;
  std::vector<OnlineSoftmax> softmaxes;
  std::unique_ptr<AttentionMatmuls> matmuls;
};

} // namespace

void emitAttention(const Kernel &kernel, const AttentionPlan &plan, Emission &emission) {
  if (plan.interleaves)
    return emitInterleavedAttention(kernel, plan, emission);
  AttentionEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu
