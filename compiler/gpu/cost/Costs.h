// The constants of the cost models, which each chip's table fills in. All are for one compute unit,
// and times are in its cycles. The rates of matrix instructions are with their atoms.
#pragma once

#include <optional>

namespace tw::gpu {

struct MatmulCosts {
  /// What a tile takes besides its steps along K, and what a further kernel takes to start.
  double tileCycles, launchCycles;
  /// What a step takes besides computing and loading, and the least that it takes in all.
  double stepCycles, leastStepCycles;
  /// Of a step's computing and loading, one part in this many of the shorter is not hidden.
  double overlap;
  /// How much of the unused part of a last round of tiles is paid for, with matrix instructions
  /// and without.
  double partialRoundWithMma, partialRoundWithFma;
  /// The weights of the traffic through the cache that all units share, and of idle units.
  double sharedCacheWeight, idleWeight;
  /// Without a matrix instruction, shared memory keeps up with a square wave of this side or more.
  double fedOuterProduct;
  /// What splitting K multiplies the time by.
  double splitFactor;
};

struct AttentionCosts {
  double scoresPerCycle;
  /// One wait for a stage, if no other workgroup hides it.
  double waitCycles;
};

struct WgmmaMatmulCosts {
  /// What TMA brings in or takes out.
  double bytesPerCycle;
  /// What a row costs if it straddles cache lines, and if threads copy it, where others cost 1.
  double unalignedRow, threadCopiedRow;
  /// An instruction's time for each row of either operand that it reads, over a step.
  double operandRowCycles;
  /// As in MatmulCosts.
  double tileCycles, launchCycles, overlap, splitFactor;
  /// What a step takes more for each partner in a cluster.
  double partnerCycles;
  /// A ring of fewer stages than this multiplies a step's time by that.
  double deepRing, shallowRingFactor;
  /// The card runs at its power limit, so idle SMs give this much of their time to the others.
  double idleShareRegained;
};

struct WgmmaAttentionCosts {
  /// A warpgroup's softmax in one step: for each key, each column of the result, and besides.
  double keyCycles, columnCycles, stepCycles;
  /// How much of the softmax is not hidden behind other warpgroups' matmuls: the first, and the
  /// second over the square of the warpgroups in an SM.
  double exposedShare, exposedShareAlone;
  /// What a single stage adds to a lone workgroup's steps, as a share of them.
  double singleStageShare;
  /// What a lone workgroup takes besides its steps.
  double tileCycles;
};

/// For interleaved matmuls, whose loops keep one resource busy all the time.
/// These are the figures of the emulator's time model, in cycles of the peak clock.
struct CalibratedCosts {
  double launchCycles;
  /// A load's latency: that of a hit in L2, and what a miss there and a read of HBM each add.
  double hitCycles, missCycles, coldCycles;
  /// Each cycle of the matrix units lowers the clock enough to cost this many more.
  double slowdown;
  /// The whole chip's bytes in a cycle: of misses in L2, of reads from HBM, and of stores.
  double missBytes, coldBytes, storeBytes;
  /// What LDS delivers in a cycle.
  double sharedBytes;
  /// What a wave takes to round an f32 to bf16.
  double bf16Cycles;
};

struct Costs {
  double globalBytesPerCycle, sharedBytesPerCycle;
  /// The f32 multiply-adds in a cycle, without a matrix instruction.
  double fmaRate;
  MatmulCosts matmul;
  AttentionCosts attention;
  /// Only for chips that the time model covers. The others get no such loops.
  std::optional<CalibratedCosts> calibrated = std::nullopt;
  /// Only for chips that have `wgmma`.
  WgmmaMatmulCosts wgmmaMatmul = {};
  WgmmaAttentionCosts wgmmaAttention = {};
};

} // namespace tw::gpu
