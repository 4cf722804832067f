// How a matmul's operands reach its register tiles: read where they lie, packed into the task's
// scratch memory, or decoded in registers.
#pragma once

#include "compiler/cpu/matmul/Mmt4dBlocks.h"

namespace tw::cpu {

class Mmt4dPacking : public Mmt4dBlocks {
public:
  /// A panel of rows: where it starts, and whether all of them exist.
  struct Panel {
    kernel::Index first;
    int64_t rows;
    kernel::Expr isWhole;
  };

  Mmt4dPacking(const kernel::Kernel &kernel, const Mmt4dPlan &plan, Emission &emission);

  /// Takes the scratch memory that the plan's packing needs.
  void allocateOperands();

  /// Packs what the plan asks for of the current block, and sets `rightIsOrdinary`.
  void packRightBlock();
  /// A right panel's address, and the elements between its steps.
  codegen::Values rightPanel(const kernel::Index &panel, bool isEdge);
  kernel::Expr isWholeColumn(const kernel::Index &panel);
  /// The right operand's vectors at a step, computed from whatever it is made of.
  codegen::Values decodeColumns(const kernel::Index &column, int64_t vectors,
                                const kernel::Index &k, bool mayEnd);

  /// Sets `rowPointers`, or fills the table if a block has several runs, and `lhsStep`.
  void findRows(const Panel &panel);
  /// Where the table holds a row's address in one of the block's runs.
  mlir::Value tableEntry(const kernel::Index &segment, int64_t row);

  Emission &emission;
  int64_t lanes;
  RegisterTile tile;

  /// Whether the current right block passes RegisterTile::isOrdinary, if that matters.
  mlir::Value rightIsOrdinary;
  // The current panel of rows.
  codegen::Values rowPointers;
  kernel::Index lhsStep;

private:
  /// Rows and panels that a task packs are a cache line further apart than they are long.
  int64_t packedRow() const;
  int64_t packedPanel() const;
  /// Packs the current block of a factor at `position`, with `k` terms from its start, and pads it
  /// with zeros. Both are in terms of `loops`.
  void pack(kernel::Expr factor, const kernel::Loop &side, kernel::Loops loops,
            const kernel::Index &position, const kernel::Index &k, kernel::BufferId buffer,
            const kernel::Index &offset);
  /// Packs `count` panels from `first` on.
  void packColumns(const kernel::Index &first, const kernel::Index &count);
  void packRows(const Panel &panel);
  /// Where a row has the run that starts at term `k`. Padding is read from a row of zeros.
  mlir::Value rowAddress(const kernel::Index &row, const kernel::Index &k);

  kernel::BufferId lhsScratch = 0, rhsScratch = 0, table = 0, zeros = 0;
};

} // namespace tw::cpu
