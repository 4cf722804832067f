#include "emulator/exec/Bind.h"

#include "emulator/exec/Wave.h"

namespace tw::emulator {
namespace {

bool bindFamily(Instruction &inst, const CodeObject &object) {
  const Chip &chip = *object.chip;
  switch (inst.encoding) {
  case Encoding::Sop1:
  case Encoding::Sop2:
  case Encoding::Sopk:
  case Encoding::Sopc:
  case Encoding::Sopp:
    return bindControl(inst) || bindScalarAlu(inst);
  case Encoding::Smem:
    inst.unit = Unit::Smem;
    return bindScalarMemory(inst);
  case Encoding::Vop:
  case Encoding::Sdwa:
  case Encoding::Dpp:
  case Encoding::Vop3:
  case Encoding::Vop3p:
    inst.unit = Unit::Valu;
    return bindLaneOperation(inst) || bindMatrix(inst, chip) || bindConversion(inst, chip) ||
           bindVectorAlu(inst, chip);
  case Encoding::Ds:
    inst.unit = Unit::Lds;
    return bindLds(inst, object);
  case Encoding::Flat:
    inst.unit = Unit::Vmem;
    return bindFlat(inst, object);
  case Encoding::Buffer:
    inst.unit = Unit::Vmem;
    return bindBuffer(inst, object);
  default:
    return false;
  }
}

void refuse(Wave &wave, const Instruction &inst) {
  const Instruction *before = inst.encoding == Encoding::Invalid ? wave.previous() : nullptr;
  wave.fail({inst.problem, before, inst.fix});
}

} // namespace

void bindInstruction(Instruction &inst, const CodeObject &object) {
  if (inst.problem.empty() && !bindFamily(inst, object))
    inst.problem = "the emulator does not implement " + inst.mnemonic + " in this form";
  if (inst.problem.empty()) {
    if (inst.mnemonic.starts_with("v_pk_") && inst.mnemonic.ends_with("_f32"))
      inst.traits |= PackedFloat;
    inst.collectRegisters();
    return;
  }
  if (inst.fix.empty())
    inst.fix = "use another instruction; docs/reference/emulator.md lists those that are left out";
  inst.run = refuse;
  inst.traits = End;
  inst.unit = Unit::Salu;
  inst.dst = inst.dst2 = {};
  inst.reads = inst.writes = {};
}

} // namespace tw::emulator
