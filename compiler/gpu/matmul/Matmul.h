// What the planners and emitters of matrix products share, those of attention among them.
#pragma once

#include "compiler/gpu/Gpu.h"

#include <map>

namespace tw::gpu {

/// Operands that cost more than this for each element are computed once, by a kernel of their own.
inline constexpr int64_t cheapOperand = 6;
/// For the cost models: what one compute unit reads in a cycle, and the f32 multiply-adds that it
/// makes without a matrix instruction.
inline constexpr double globalBytesPerCycle = 48, fmaRate = 96;
/// The parts that a sum may be split into.
inline constexpr int64_t splitCounts[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256};

/// What a wave multiplies at once. Without a matrix instruction each lane forms the outer product
/// of a chunk of each operand.
struct Fragment {
  int64_t m, n, k;
};
Fragment fragmentOf(const Chip &chip, const MatrixInstruction *instruction, int64_t elementBytes);

/// A workgroup's place in the product.
struct TilePosition {
  kernel::Index batch, m, n;
};
/// Tile `number` of `tiles` (batch, m, n), in an order that lets tiles that run together share
/// their operands in cache.
TilePosition placeTile(Emission &emission, const kernel::Index &number, const kernel::Shape &tiles);

/// Whether neighbours along `loop` are neighbours in the memory that `value` mostly reads.
bool readsAlong(kernel::Expr value, const kernel::Gemm &gemm, const kernel::Loop &loop);

/// Whether each chunk of `value` along `loop` is an aligned chunk of memory, or else all zeros.
bool isCopyable(kernel::Pool &pool, kernel::Expr value, const kernel::Loop &loop);

/// Makes a convolution read transposed copies of its operands, where that pays. Returns the kernels
/// that write them.
std::vector<kernel::Kernel> putChannelsLast(kernel::Kernel &kernel, kernel::Pool &pool);
/// Orders `c.n` for reading the right factor rather than for writing, if the sum is long.
void orderForReading(kernel::Contraction &c);

/// One operand's way from global memory through the stages of shared memory.
///
/// A stage is rows of 16-byte chunks. Its rows run along the sum unless the instruction can take
/// them along the operand's own side. Chunk c of row r lies at c ^ swizzle(r), so that the same
/// chunk of eight rows falls in eight different groups of banks.
class Stager {
public:
  struct Layout {
    int64_t side, depth, stages;
    bool rowsAlongSum;
    /// Long rows are cut into panels of eight chunks, which lie one after another.
    bool inPanels = false;
  };
  /// The threads that do the moving, and the stages that they fill.
  struct Crew {
    kernel::Index thread;
    int64_t threads;
    kernel::BufferId buffer;
  };
  /// Without a `crew`, all threads fill stages that this reserves.
  /// `first` is where the tile starts along `side`.
  Stager(Emission &emission, const kernel::Gemm &gemm, kernel::Expr value, kernel::Loop side,
         const kernel::Index &batch, kernel::Index first, Layout layout, bool mayCopy,
         const std::optional<Crew> &crew = {});

  /// Whether `fetch` writes the stage itself, in the background.
  bool copies() const { return isCopied; }
  /// Starts on step `step` of the sum. Returns the registers that `deposit` must then write.
  codegen::Values fetch(const kernel::Index &step, const kernel::Index &stage);
  void deposit(mlir::ValueRange fetched, const kernel::Index &stage);
  /// The offset in a stage of the chunk whose first element is at these positions in the tile.
  kernel::Index offsetOf(const kernel::Index &alongSide, const kernel::Index &alongSum);

  const Layout layout;
  const int64_t chunkElements, stageElements;
  const kernel::BufferId buffer;

private:
  /// A thread moves `blockRows` rows of one chunk at a time.
  struct Block {
    kernel::Index row, chunk;
    kernel::Expr exists;
    /// Where each row's chunk goes.
    kernel::Shape offsets;
  };
  kernel::Index swizzled(const kernel::Index &row, const kernel::Index &chunk);
  /// The offset in a stage of a row's chunk, after swizzling.
  kernel::Index place(const kernel::Index &row, const kernel::Index &chunk) const;
  kernel::Expr source(const Block &block, const kernel::Index &step);
  bool canCopy(const Block &block);
  void divideAmongThreads();

  Emission &emission;
  codegen::Evaluator &e;
  kernel::Gemm gemm;
  kernel::Expr value;
  kernel::Loop side;
  kernel::Index batch, first, thread, wave;
  int64_t threads, rows, chunks, blockRows = 1;
  /// If not zero, rows change places with their neighbours in every other run of this many.
  int64_t swappedRuns = 0;
  bool isCopied = false;
  std::vector<Block> blocks;
  std::map<std::pair<kernel::Index, kernel::Index>, kernel::Index> swizzles;
};

} // namespace tw::gpu
