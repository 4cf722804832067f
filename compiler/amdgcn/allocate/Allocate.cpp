// The allocator's loop: place each bank in turn, and after a bank that does not fit, spill and
// start again. Allocator.h has the idea.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/allocate/Allocator.h"
#include "compiler/ir/Pass.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// With VCC and the other special registers, more SGPRs than this cost the eighth wave.
constexpr unsigned kSgprsAtFullOccupancy = 90;

/// An accumulator costs little in the AGPRs, so a few more go there than the pressure demands.
constexpr int kRoomForGaps = 16;

class Allocation {
public:
  explicit Allocation(Program &program)
      : program(program), facts(program.facts), spiller(program) {}

  void run() {
    presetResults(program.top);
    prepare();
    while (!attempt())
      ++failures;
    insertMoves(program);
    program.stage = Stage::Allocated;
  }

private:
  /// A masked `when` whose second side only yields constants gets them beforehand, in all lanes.
  /// That saves a change of EXEC, and the wait for a load of the first side to the same register.
  void presetResults(Region &region) {
    std::vector<Instr *> body;
    for (Instr *instr : region.body) {
      for (Region &inner : instr->regions)
        presetResults(inner);
      if (instr->op == Op::when && instr->isMasked() && instr->regions[1].body.size() == 1)
        for (Operand &value : instr->regions[1].terminator().operands)
          if (value.isConst()) {
            Operand preset = program.newValue(Bank::Vgpr, value.size);
            body.push_back(program.addCopy(preset, std::exchange(value, preset)));
          }
      body.push_back(instr);
    }
    region.body = std::move(body);
  }

  /// Gives masked control flow a place to keep EXEC, and a loop's condition values of its own: the
  /// arguments are overwritten before it is tested.
  void prepare() {
    walk(program.top, [&](Instr &instr) {
      hasMatrix |= instr.format() == Format::Mfma;
      if (instr.isMasked()) {
        instr.results.push_back(program.newValue(Bank::Sgpr, 2));
        program[instr.results.back()].definition = &instr;
        spiller.pin(instr.results.back());
      }
      if (instr.op != Op::loop)
        return;
      Region &body = instr.regions[0];
      for (Operand &operand : llvm::drop_begin(body.terminator().operands, instr.carriedCount()))
        if (operand.isTemp() && !program[operand].definition) {
          Operand copy = program.newValue(Bank::Sgpr, operand.size);
          body.body.insert(body.body.end() - 1,
                           program.addCopy(copy, std::exchange(operand, copy)));
        }
    });
  }

  void spill(const Liveness &liveness, Bank from, Bank to, int limit, StringRef kind,
             unsigned total) {
    // Gaps between tuples can defeat a placement whose pressure fits, so each failure asks for
    // more.
    if (!spiller.spill(liveness, from, to, limit - int(failures)))
      throw Refusal(
          program.location,
          "@" + program.name + " does not fit " + llvm::Twine(total) + " " + kind +
              " registers even with spills; raise the register limit or use a smaller workgroup");
  }

  bool attempt() {
    Liveness liveness(program);
    int scalars = program.scalarLimit(), vectors = program.vectorLimit();
    facts.sgprs =
        color(program, liveness, Bank::Sgpr, std::min<unsigned>(scalars, kSgprsAtFullOccupancy));
    if (facts.sgprs > scalars) {
      spill(liveness, Bank::Sgpr, Bank::Lane, scalars, "scalar", scalars);
      return false;
    }

    int agprLimit = std::max(vectors - int(kVgprs), 0);
    facts.agprs = color(program, liveness, Bank::Agpr, agprLimit);
    if (facts.agprs > agprLimit) {
      spill(liveness, Bank::Agpr, Bank::Scratch, agprLimit, "vector", vectors);
      return false;
    }

    unsigned holders = llvm::divideCeil(color(program, liveness, Bank::Lane, ~0u), kWaveSize);
    unsigned slots = color(program, liveness, Bank::Scratch, ~0u);
    // One spare breaks cycles of moves, and another carries a value from memory to memory.
    int spares = slots ? 2 : facts.agprs > 0;
    int reserved = holders + spares;
    int limit = vectors - agprLimit - reserved;
    int goal = int(program.vectorBudget(peakPressure(program, liveness, Bank::Vgpr))) - reserved;
    int used = color(program, liveness, Bank::Vgpr, std::max(std::min(goal, limit), 0));
    if (used > limit && agprLimit && hasMatrix) {
      hasMatrix =
          spiller.moveAccumulators(liveness, limit - kRoomForGaps * int(failures + 1), agprLimit);
      return false;
    }
    if (used > limit) {
      spill(liveness, Bank::Vgpr, agprLimit ? Bank::Agpr : Bank::Scratch, limit - 2, "vector",
            vectors);
      return false;
    }

    facts.laneVgpr = used;
    facts.spareVgpr = used + holders;
    facts.vgprs = used + reserved;
    facts.spillOffset = llvm::alignTo(facts.scratchBytes, 4);
    facts.scratchBytes = facts.spillOffset + 4 * slots;
    return true;
  }

  Program &program;
  KernelFacts &facts;
  Spiller spiller;
  bool hasMatrix = false;
  unsigned failures = 0;
};

} // namespace

void allocate(Program &program) { Allocation(program).run(); }

} // namespace tw::amdgcn
