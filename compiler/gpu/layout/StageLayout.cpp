#include "compiler/gpu/layout/StageLayout.h"

#include <numeric>

using tw::kernel::Index;

namespace tw::gpu {

using enum Dim;

StageLayout::StageLayout(int64_t rows, int64_t chunks, Options options)
    : rows(rows), chunks(chunks), inPanels(options.inPanels) {
  int64_t period = std::gcd(chunks, options.spreadRows);
  int64_t rowsInSameOrder = options.spreadRows / period;
  Layout byRow = Layout::broadcast(Row, rowsInSameOrder) * Layout::run(Row, Column, period);
  if (options.phaseRowBits != 0) {
    std::vector<Point> shifts;
    for (int64_t row = 1, shift = options.phaseChunks; shift < period && row < rows; row *= 2) {
      bool moves = row >= rowsInSameOrder && (options.phaseRowBits & row);
      shifts.push_back({.column = moves ? std::exchange(shift, 2 * shift) : 0});
    }
    byRow = Layout::ofBits(Row, shifts);
  }
  swizzle = Layout::run(Column, Column, period) ^ byRow;
  if (options.swappedRuns != 0)
    rowOrder = Layout::run(Row, Row, 2) ^
               (Layout::broadcast(Row, options.swappedRuns) * Layout::run(Row, Row, 2));
}

Index StageLayout::swizzled(const Index &row, const Index &chunk, Layout::Xor cheaperXor) const {
  Index startOfPeriod = chunk - chunk.mod(swizzle.outputSize(Column));
  return startOfPeriod + swizzle.indexAt({.row = row, .column = chunk}, cheaperXor).column;
}

Index StageLayout::offsetOf(const Index &row, const Index &place) const {
  Index storedRow = row - row.mod(rowOrder.outputSize(Row)) + rowOrder.indexAt({.row = row}).row;
  if (!inPanels)
    return storedRow * chunks + place;
  Index panel = place.floorDiv(lineChunks);
  return (panel * rows + storedRow) * lineChunks + place.mod(lineChunks);
}

int64_t rowsToSpread(const CopyAtom &read, const Layout &addresses) {
  Layout together = read.phase.then(addresses);
  int64_t rowsOfOneChunk = 0;
  for (int64_t lane = 0; lane < together.inputSize(Lane); ++lane)
    rowsOfOneChunk += together.at({.lane = lane}).column == 0;
  return std::max(rowsOfOneChunk, lineChunks);
}

} // namespace tw::gpu
