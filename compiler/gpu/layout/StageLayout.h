// Where the chunks of a tile lie in a stage of shared memory.
//
// A wave reads the same chunk of several rows at once. If rows are 128 bytes long, those chunks all
// lie in the same banks, and are read one after another. So chunk c of row r is stored at c ^ r:
//
//     row 0:  0 1 2 3 4 5 6 7
//     row 1:  1 0 3 2 5 4 7 6          Chunk 0 of these rows lies in places 0, 1, 2 and 3,
//     row 2:  2 3 0 1 6 7 4 5          and each place is another group of four banks.
//     row 3:  3 2 1 0 7 6 5 4
//
// Shorter rows share the banks already. With rows of four chunks, two rows cover them, and only the
// next two need another order: the swizzle is c ^ (r / 2). These are also the swizzles that TMA
// writes and `wgmma` reads.
#pragma once

#include "compiler/gpu/layout/CopyAtom.h"

namespace tw::gpu {

/// The chunks of a 128-byte line, which covers 32 banks once.
inline constexpr int64_t lineChunks = 8;

class StageLayout {
public:
  struct Options {
    /// The same chunk of this many rows is spread over as many groups of banks.
    int64_t spreadRows = lineChunks;
    /// Long rows are cut into panels, each a line wide, which lie one after another.
    bool inPanels = false;
    /// If not zero, rows change places with their neighbours in every other run of this many. Rows
    /// that far apart can then be written together.
    int64_t swappedRuns = 0;
    /// For a read that transposes: the bits in which the rows of one phase differ, and how many
    /// neighbouring chunks it takes of each. The swizzle then moves those as one, by just these
    /// bits.
    int64_t phaseRowBits = 0, phaseChunks = 1;
  };
  StageLayout(int64_t rows, int64_t chunks, Options options);

  /// The place in its row at which a chunk is stored. Applied twice, it gives the chunk again.
  kernel::Index swizzled(const kernel::Index &row, const kernel::Index &chunk,
                         Layout::Xor cheaperXor = nullptr) const;
  /// The distance in chunks from the start of the stage to a place in a row.
  kernel::Index offsetOf(const kernel::Index &row, const kernel::Index &place) const;

  const int64_t rows, chunks;

private:
  bool inPanels;
  /// From a Row and a chunk's Column to the Column of its place, and from a Row to where it lies.
  Layout swizzle, rowOrder;
};

/// StageLayout::Options::spreadRows for a stage in which `read` names the chunks at `addresses`,
/// whose Rows are the stage's.
int64_t rowsToSpread(const CopyAtom &read, const Layout &addresses);

} // namespace tw::gpu
