// Every row of every chip's table: against the vendors' own formulas, and for bank conflicts.
#include "compiler/gpu/amd/Amd.h"
#include "compiler/gpu/nvidia/Nvidia.h"
#include "compiler/gpu/pipeline/Stager.h"

#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

#include <set>

using namespace tw::gpu;
using enum Dim;

namespace {

void forEachAtom(llvm::ArrayRef<Chip> chips,
                 llvm::function_ref<void(const Chip &, const MmaAtom &)> check) {
  for (const Chip &chip : chips)
    for (const MmaAtom &atom : chip.mmaAtoms) {
      SCOPED_TRACE((chip.name + " " + atom.mnemonic).str());
      check(chip, atom);
    }
}

void forEachAtom(llvm::function_ref<void(const Chip &, const MmaAtom &)> check) {
  forEachAtom(amd::chips(), check);
  forEachAtom(nvidia::chips(), check);
}

void expectToCover(const Layout &layout, int64_t rows, int64_t columns, const Chip &chip) {
  EXPECT_TRUE(layout.isBijective());
  EXPECT_EQ(layout.inputSize(Lane), chip.waveSize);
  EXPECT_EQ(layout.outputSize(Row), rows);
  EXPECT_EQ(layout.outputSize(Column), columns);
}

bool takesOneChunk(const MmaAtom &atom) {
  return !atom.a.scales || std::max(atom.a.type.bits, atom.b.type.bits) == 4;
}

/// The lanes that shared memory serves together, as the vendors describe them.
std::vector<std::vector<int64_t>> phasesOf(const Chip &chip) {
  std::vector<std::vector<int64_t>> ofHalf;
  if (chip.name == "gfx950")
    ofHalf = {{0, 1, 2, 3, 12, 13, 14, 15, 20, 21, 22, 23, 24, 25, 26, 27},
              {4, 5, 6, 7, 8, 9, 10, 11, 16, 17, 18, 19, 28, 29, 30, 31}};
  else if (chip.name.starts_with("gfx"))
    ofHalf = {{0, 1, 2, 3, 20, 21, 22, 23},
              {4, 5, 6, 7, 16, 17, 18, 19},
              {8, 9, 10, 11, 28, 29, 30, 31},
              {12, 13, 14, 15, 24, 25, 26, 27}};
  else
    ofHalf = {{0, 1, 2, 3, 4, 5, 6, 7}, {8, 9, 10, 11, 12, 13, 14, 15}};
  std::vector<std::vector<int64_t>> phases = ofHalf;
  for (std::vector<int64_t> phase : ofHalf) {
    for (int64_t &lane : phase)
      lane += chip.waveSize / 2;
    phases.push_back(phase);
  }
  return phases;
}

int64_t placeOf(const StageLayout &layout, int64_t row, int64_t chunk) {
  return *layout.offsetOf(row, layout.swizzled(row, chunk)).constant();
}

/// The most lanes of one phase that meet in a bank, over all the fragments of a stage.
int64_t worstConflict(const Chip &chip, const Fragment &fragment, const FragmentRead &read,
                      const StageShape &shape, const StageLayout &layout) {
  int64_t elements = chunkElements(fragment.atom->a.type.bits), worst = 0;
  std::vector<std::vector<int64_t>> phases = phasesOf(chip);
  // gfx950 serves reads of 8 bytes for half a wave at a time.
  if (read.atom->source.inputSize(Dim::Item) < chunkBytes) {
    phases.assign(2, {});
    for (int64_t lane = 0; lane < chip.waveSize; ++lane)
      phases[lane / 32].push_back(lane);
  }
  for (int64_t side = 0; side < shape.side; side += fragment.m)
    for (int64_t k = 0; k < shape.k; k += fragment.k)
      for (const std::vector<int64_t> &phase : phases) {
        std::map<int64_t, int64_t> uses;
        for (int64_t lane : phase) {
          Point own = read.addresses.at({.lane = lane});
          int64_t place = read.isKMajor
                              ? placeOf(layout, side + own.row, (k + own.column) / elements)
                              : placeOf(layout, k + own.column, (side + own.row) / elements);
          int64_t inChunk = read.isKMajor ? 0 : own.row % elements * chunkBytes / elements;
          worst = std::max(worst, ++uses[(place * chunkBytes + inChunk) / 4 % chip.sharedBanks]);
        }
      }
  return worst;
}

} // namespace

TEST(MmaAtom, HoldsEachElementOnce) {
  forEachAtom([](const Chip &chip, const MmaAtom &atom) {
    expectToCover(*atom.a.layout, atom.m, atom.k, chip);
    expectToCover(*atom.c.layout, atom.m, atom.n, chip);
    if (atom.b.layout)
      expectToCover(*atom.b.layout, atom.n, atom.k, chip);
  });
}

TEST(MmaAtom, HasTheShapeInItsName) {
  forEachAtom(amd::chips(), [](const Chip &, const MmaAtom &atom) {
    std::string shape = llvm::formatv("{0}x{1}x{2}", atom.m, atom.n, atom.k);
    EXPECT_TRUE(atom.mnemonic.contains((atom.c.type.name + "_" + shape).str()));
    EXPECT_TRUE(atom.intrinsic.contains(shape));
  });
  forEachAtom(nvidia::chips(), [](const Chip &, const MmaAtom &atom) {
    std::string n = atom.widestN ? "{0}" : std::to_string(atom.n);
    EXPECT_TRUE(atom.mnemonic.contains(llvm::formatv("m{0}n{1}k{2}.", atom.m, n, atom.k).str()));
  });
}

TEST(MmaAtom, MatchesAmdsGuide) {
  forEachAtom(amd::chips(), [](const Chip &chip, const MmaAtom &atom) {
    int64_t items = atom.m * atom.k / chip.waveSize, groups = chip.waveSize / atom.m;
    Layout result = atom.c.layout->inverse();
    for (int64_t i = 0; i < atom.m; ++i) {
      for (int64_t k = 0; k < atom.k; ++k)
        for (const MmaOperand &operand : {atom.a, atom.b}) {
          // f8f6f4 deals 8-bit operands out 16 at a time.
          int64_t run = operand.scales && operand.type.bits == 8 ? 16 : items;
          ASSERT_EQ(operand.layout->at({.item = k / (run * groups) * run + k % run,
                                        .lane = i + atom.m * (k / run % groups)}),
                    (Point{.row = i, .column = k}));
          if (operand.scales)
            ASSERT_EQ(operand.scales->layout.at({.lane = i + atom.m * (k / 32)}),
                      (Point{.row = i, .column = k / 32}));
        }
      for (int64_t j = 0; j < atom.n; ++j) {
        Point wanted{.item = i % 4, .lane = j + 16 * (i / 4)};
        if (atom.m == 32)
          wanted = {.item = 4 * (i / 8) + i % 4, .lane = j + 32 * (i / 4 % 2)};
        else if (atom.c.type.bits == 64)
          wanted = {.item = i / 4, .lane = j + 16 * (i % 4)};
        // The operands are passed swapped, so the guide's D[i][j] is our C[j][i].
        ASSERT_EQ(result.at({.row = j, .column = i}), wanted);
      }
    }
  });
}

TEST(MmaAtom, MatchesThePtxIsa) {
  forEachAtom(nvidia::chips(), [](const Chip &chip, const MmaAtom &atom) {
    int64_t inWord = 32 / atom.a.type.bits;
    for (int64_t wave = 0; wave < atom.waves(); ++wave)
      for (int64_t lane = 0; lane < chip.waveSize; ++lane) {
        int64_t group = 16 * wave + lane / 4, inGroup = lane % 4;
        for (int64_t item = 0; item < 4 * inWord; ++item) {
          int64_t word = item / inWord, k = inGroup * inWord + item % inWord;
          ASSERT_EQ(atom.a.layout->at({item, lane, wave}),
                    (Point{.row = group + word % 2 * 8, .column = k + word / 2 * atom.k / 2}));
          if (atom.b.layout && word < 2)
            ASSERT_EQ(atom.b.layout->at({item, lane}),
                      (Point{.row = group, .column = k + word * atom.k / 2}));
        }
        for (int64_t item = 0; item < 4; ++item)
          ASSERT_EQ(atom.c.layout->at({item, lane, wave}),
                    (Point{.row = group + item / 2 * 8, .column = inGroup * 2 + item % 2}));
      }
  });
}

TEST(Fragment, GivesEachLaneOneChunk) {
  forEachAtom([](const Chip &chip, const MmaAtom &atom) {
    Fragment fragment = Fragment::of(atom);
    if (takesOneChunk(atom))
      EXPECT_EQ(fragment.lhs.inputSize(Item) * atom.a.type.bits, chunkBytes * 8);
    expectToCover(fragment.lhs, fragment.m * atom.waves(), fragment.k, chip);
    expectToCover(fragment.accumulator, fragment.m * atom.waves(), fragment.n, chip);
  });
}

TEST(Fragment, OuterProductsMeetTheirOperandsAtAnyWaveSize) {
  for (int64_t waveSize : {32, 64}) {
    Fragment fragment = Fragment::ofOuterProducts(waveSize, 32);
    ASSERT_TRUE(fragment.accumulator.isBijective());
    for (int64_t lane = 0; lane < waveSize; ++lane)
      for (int64_t item = 0; item < fragment.items(); ++item)
        ASSERT_EQ(fragment.accumulator.at({item, lane}),
                  (Point{.row = fragment.lhs.at({item / 4, lane}).row,
                         .column = fragment.rhs.at({item % 4, lane}).row}));
  }
}

TEST(CopyAtom, LdmatrixIsGivenTheRowsOfFourMatrices) {
  const Chip &chip = nvidia::chips()[0];
  Layout operand = Fragment::of(chip.mmaAtoms[0]).lhs;
  Layout straight = chip.copies.matrixRead->addressesFor(operand);
  Layout transposed = chip.copies.transposingRead->addressesFor(operand);
  for (int64_t lane = 0; lane < chip.waveSize; ++lane) {
    int64_t row = lane / 8 % 2 * 8, column = lane / 16 * 8;
    EXPECT_EQ(straight.at({.lane = lane}), (Point{.row = row + lane % 8, .column = column}));
    EXPECT_EQ(transposed.at({.lane = lane}), (Point{.row = row, .column = column + lane % 8}));
  }
}

TEST(StageLayout, StoresEachChunkOnce) {
  constexpr int64_t rows = 64;
  for (int64_t chunks : {2, 4, 8, 16, 24})
    for (StageLayout::Options options : {StageLayout::Options{},
                                         {.spreadRows = 16},
                                         {.swappedRuns = 4},
                                         {.inPanels = chunks % lineChunks == 0}}) {
      StageLayout layout(rows, chunks, options);
      std::set<int64_t> places;
      for (int64_t number = 0; number < rows * chunks; ++number)
        places.insert(placeOf(layout, number / chunks, number % chunks));
      EXPECT_EQ(std::ssize(places), rows * chunks);
      EXPECT_EQ(*places.rbegin(), rows * chunks - 1);
    }
}

TEST(StageLayout, FragmentsAreReadWithoutBankConflicts) {
  forEachAtom([](const Chip &chip, const MmaAtom &atom) {
    // Scaled instructions read their chunks as those for i8 do.
    if (atom.waves() > 1 || atom.a.scales)
      return;
    Fragment fragment = Fragment::of(atom);
    int64_t elements = chunkElements(atom.a.type.bits);
    for (bool liesAlongSide : {false, true})
      for (int64_t rowBytes : {chip.leastStepBytes, int64_t(128), int64_t(384)})
        for (int64_t swappedRuns : {0, 2, 4, 16}) {
          if (swappedRuns != 0 && (chip.sharedBanks != 64 || rowBytes != 128))
            continue;
          FragmentRead read(chip, fragment, fragment.lhs, liesAlongSide);
          // Only what is transposed in registers has its rows swapped.
          if (swappedRuns != 0 && !read.isKMajor)
            continue;
          int64_t chunks = rowBytes / chunkBytes, rows = 64;
          StageShape shape = read.isKMajor ? read.stages(rows, chunks * elements, 1)
                                           : read.stages(chunks * elements, rows, 1);
          StageLayout layout(
              rows, chunks,
              {shape.spreadRows, false, swappedRuns, shape.phaseRowBits, shape.phaseChunks});
          EXPECT_EQ(worstConflict(chip, fragment, read, shape, layout), 1)
              << "rows of " << rowBytes << " bytes, swapped in runs of " << swappedRuns;
        }
  });
}

TEST(StageLayout, WithoutTheSwizzleEveryRowConflicts) {
  const Chip &chip = nvidia::chips()[0];
  Fragment fragment = Fragment::of(chip.mmaAtoms[0]);
  FragmentRead read(chip, fragment, fragment.lhs, false);
  StageLayout unswizzled(64, lineChunks, {.spreadRows = 1});
  EXPECT_EQ(worstConflict(chip, fragment, read, read.stages(64, 64, 1), unswizzled), 8);
}
