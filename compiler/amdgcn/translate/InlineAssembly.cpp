// Inline assembly becomes ordinary instructions, which are then scheduled, given registers and
// waited for like any other.
//
// The text is never parsed as the user wrote it. Each `$N` gets registers of its own, LLVM's
// assembler checks the result, and its disassembler spells it in one regular way. Those
// instructions are then run on a table from registers to values:
//
//   v_add_f32 $0, $1, 1.0   ->   v_add_f32_e64 v0, v2, 1.0   ->   table[v0] = add(table[v2], 1.0)
#include "compiler/amdgcn/emit/Assembler.h"
#include "compiler/amdgcn/translate/Reals.h"

#include "llvm/Support/Regex.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// They need SCC, EXEC or the order of the code, none of which is the statement's to keep.
constexpr Op kUnsupported[] = {Op::s_addc_u32,         Op::s_subb_u32,     Op::s_cselect_b32,
                               Op::s_cselect_b64,      Op::s_endpgm,       Op::v_swap_b32,
                               Op::s_and_saveexec_b64, Op::v_writelane_b32};
/// Values have no register file yet, so these only give a value another name.
constexpr Op kCopies[] = {Op::s_mov_b32,          Op::s_mov_b64,          Op::v_mov_b32,
                          Op::v_mov_b64,          Op::v_accvgpr_read_b32, Op::v_accvgpr_mov_b32,
                          Op::v_accvgpr_write_b32};

/// One disassembled instruction.
struct Line {
  explicit Line(StringRef text) {
    std::tie(mnemonic, text) = text.split(' ');
    text.split(operands, ", ", -1, false);
    if (operands.empty())
      return;
    operands.back().split(modifiers, ' ', -1, false);
    operands.back() = modifiers.front();
    modifiers.erase(modifiers.begin());
  }

  bool take(StringRef modifier) { return takeValue(modifier).has_value(); }
  int64_t takeNumber(StringRef key) {
    int64_t number = 0;
    takeValue(key).value_or("0").getAsInteger(0, number);
    return number;
  }
  std::optional<StringRef> takeValue(StringRef key) {
    auto *found = llvm::find_if(modifiers, [&](StringRef m) { return m.split(':').first == key; });
    if (found == modifiers.end())
      return std::nullopt;
    StringRef value = found->split(':').second;
    modifiers.erase(found);
    return value;
  }

  StringRef mnemonic;
  SmallVector<StringRef> operands, modifiers;
};

/// The chips spell one matrix instruction as `32x32x4_2b_bf16` and as `32x32x4bf16_1k`.
std::string withoutSpelling(StringRef name) {
  std::string text = llvm::Regex("_[0-9]+b_|_1k$").sub("", name);
  llvm::erase(text, '_');
  return text;
}

Op opcodeOf(Line &line, Chip chip) {
  StringRef name = line.mnemonic;
  if (!name.consume_back("_e32"))
    name.consume_back("_e64");
  if (line.take("lds") && name.consume_front("buffer_load"))
    return opcodeNamed(("buffer_load_lds" + name).str());
  if (Op op = opcodeNamed(name); op != Op::none || !name.starts_with("v_mfma"))
    return op;
  for (Op op = Op::none; op != Op::count; op = op + 1)
    if (infoOf(op).format == Format::Mfma && existsOn(op, chip) &&
        withoutSpelling(infoOf(op).name) == withoutSpelling(name))
      return op;
  return Op::none;
}

class Statement {
public:
  Statement(Translator &b, LLVM::InlineAsmOp source) : b(b), source(source) {}

  Values translate() {
    bindOperands();
    std::string text = substituted();
    bool keepsOrder = source.getConstraints().contains("~{memory}");
    if (keepsOrder)
      b.effect(Op::fence);
    if (!StringRef(text).trim().empty())
      run(text);
    if (keepsOrder)
      b.effect(Op::fence);
    Values leaves;
    for (auto [type, place] : llvm::zip(resultTypes(), places))
      leaves.append(b.fromDwords(read(place), type));
    return leaves;
  }

private:
  [[noreturn]] void fail(const Twine &why) const { refuse(source, why); }

  SmallVector<Type> resultTypes() {
    auto record = source.getRes() ? dyn_cast<LLVM::LLVMStructType>(source.getType(0)) : nullptr;
    return record ? SmallVector<Type>(record.getBody()) : llvm::to_vector(source->getResultTypes());
  }

  Operand newPlace(StringRef constraint, Type type) {
    Bank bank = llvm::StringSwitch<Bank>(constraint)
                    .Case("v", Bank::Vgpr)
                    .Case("a", Bank::Agpr)
                    .Cases({"s", "r"}, Bank::Sgpr)
                    .Default(Bank::Any);
    if (bank == Bank::Any)
      fail("with the constraint '" + constraint + "'");
    constexpr uint64_t kWidestTuple = 32;
    if (isa<LLVM::LLVMStructType, LLVM::LLVMArrayType>(type) || b.leavesOf(type, source).empty() ||
        getElementTypeOrSelf(type).isInteger(1) || storedBytes(type) > 4 * kWidestTuple)
      fail(llvm::formatv("on the type {0}", type));
    unsigned size = llvm::divideCeil(storedBytes(type), 4), &next = nextRegister[unsigned(bank)];
    next = llvm::alignTo(next, std::min(llvm::bit_ceil(size), 4u)) + size;
    if (next > (bank == Bank::Sgpr ? kSgprs : kVgprs))
      fail("with more operands than there are registers");
    return Operand::reg(bank, next - size, size);
  }

  void bindInput(StringRef constraint, Value input) {
    if (constraint == "i" || constraint == "n" || constraint == "I") {
      if (!input.getType().isInteger() || !b.scalar(input).isConst())
        fail("unless operand " + Twine(places.size()) + " is a constant");
      places.push_back(b.extend(b.scalar(input), std::min(widthOf(input.getType()), 64u), true));
      return;
    }
    unsigned output = 0;
    bool isTied = !constraint.getAsInteger(10, output) && output < resultTypes().size() &&
                  output < places.size() && resultTypes()[output] == input.getType();
    Operand place = isTied ? places[output] : newPlace(constraint, input.getType());
    places.push_back(place);
    Values dwords = b.toDwords(b[input], input.getType());
    for (Operand &part : dwords)
      if (place.bank == Bank::Sgpr && part.isTemp())
        part = b.make(Op::v_readfirstlane_b32, 1, part);
    write(place, b.pack(dwords));
  }

  void bindOperands() {
    SmallVector<StringRef> constraints;
    source.getConstraints().split(constraints, ',', -1, false);
    llvm::erase_if(constraints, [](StringRef constraint) { return constraint.starts_with("~"); });
    SmallVector<Type> results = resultTypes();
    if (constraints.size() != results.size() + source->getNumOperands())
      fail("unless each result and each operand has one constraint");
    for (auto [constraint, type] : llvm::zip(constraints, results))
      places.push_back(newPlace(constraint.ltrim("=&"), type));
    for (auto [constraint, input] :
         llvm::zip(llvm::drop_begin(constraints, results.size()), source->getOperands()))
      bindInput(constraint, input);
  }

  /// The text without its comments, and with registers and constants for the `$N`.
  std::string substituted() {
    static const llvm::Regex fixedRegister("(^|[^A-Za-z0-9_])[vsa]([0-9]|\\[)"),
        labelOrDirective("(^|[[:space:]:])\\.[A-Za-z]|^[^[:space:]]+[[:space:]]*[:=]");
    std::string text;
    for (StringRef line : llvm::split(source.getAsmString(), '\n')) {
      line = line.split(';').first.split("//").first.trim();
      if (fixedRegister.match(line))
        fail("that names a register, as '" + line + "' does; pass the value as an operand");
      if (labelOrDirective.match(line))
        fail("with the label or directive '" + line + "'");
      for (size_t at = 0; (at = line.find('$')) != StringRef::npos;) {
        text += line.take_front(at);
        line = line.drop_front(at + 1);
        bool isBraced = line.consume_front("{");
        unsigned number = 0;
        if (line.consumeInteger(10, number) || number >= places.size() ||
            (isBraced && !line.consume_front("}")))
          fail("with a '$' that names no operand");
        const Operand &place = places[number];
        text += place.isConst() ? std::to_string(place.signedBits()) : spell(place);
      }
      text += line.str() + "\n";
    }
    return text;
  }

  void write(const Operand &place, const Operand &value) {
    for (unsigned i = 0; i < place.size; ++i)
      registers[{place.bank, place.bits + i}] = b.part(value, i);
  }

  Operand read(const Operand &place) {
    if (place == Operand::reg(Bank::Sgpr, Exec, 2))
      return b.make(Op::ballot, 2, Operand::mask(true));
    Values dwords;
    for (unsigned i = 0; i < place.size; ++i) {
      auto found = registers.find({place.bank, place.bits + i});
      if (found == registers.end() && place.bank == Bank::Sgpr && place.bits >= kSgprs)
        fail("that reads " + spell(place) + " without having written it");
      dwords.push_back(found == registers.end() ? Operand::undef() : found->second);
    }
    return b.pack(dwords);
  }

  Operand destination(StringRef word) const {
    std::optional<Operand> place = registerNamed(word);
    if (!place || (place->bank == Bank::Sgpr && place->bits >= kSgprs && place->bits != Vcc &&
                   place->bits != M0))
      fail("that writes " + word);
    return *place;
  }

  /// A lane mask that is held as a number.
  Operand maskOf(Operand bits) {
    if (const Instr *ballot = b.program.definedBy(bits, Op::ballot))
      return ballot->operands[0];
    Operand own = b.narrow(b.binary(Op::lshr, bits, b.laneId()));
    return b.compare(Predicate::Ne, b.bitAnd(own, dword(1)), dword(0));
  }

  /// `letter` is the operand's in the instruction table.
  Operand valueOf(StringRef word, char letter, const Line &line) {
    if (word == "off")
      return Operand::undef();
    // To a 64-bit source, only the small integers mean what they mean to a dword.
    bool isWide = line.mnemonic.contains("64");
    if (int64_t number = 0; !word.getAsInteger(0, number) && (!isWide || !word.contains('x')))
      return letter == 'm' ? maskOf(qword(number)) : dword(number);
    if (double number = 0; word.contains('.') && !isWide && !word.getAsDouble(number)) {
      APFloat real(letter == 'h' ? APFloat::IEEEhalf() : APFloat::IEEEsingle(), word);
      return dword(real.bitcastToAPInt().getZExtValue());
    }
    StringRef name = word;
    bool negates = letter == 'f' && name.consume_front("-");
    bool isMagnitude = letter == 'f' && name.consume_front("|") && name.consume_back("|");
    std::optional<Operand> place = registerNamed(name);
    if (!place)
      fail("with the operand '" + word + "' of '" + line.mnemonic + "'");
    Operand value = read(*place);
    if (isMagnitude)
      value = Reals::magnitude(value);
    return letter == 'm' ? maskOf(value) : negates ? value.negated() : value;
  }

  /// `ds_read2` and `ds_write2` are taken apart. A later stage pairs LDS accesses itself.
  void runPair(Op op, Line &line, const Place &place) {
    bool writes = infoOf(op).traits & Writes;
    unsigned bytes = line.mnemonic.ends_with("b64") ? 8 : 4, dwords = bytes / 4;
    unsigned unit = line.mnemonic.contains("st64") ? 64 * bytes : bytes;
    Operand address = valueOf(line.operands[writes ? 0 : 1], 'v', line);
    for (unsigned half : {0, 1}) {
      Place own = place;
      own.address = {b.add(address, dword(unit * line.takeNumber(half ? "offset1" : "offset0")))};
      if (writes)
        b.access(Op::ds_write_b32 + (dwords - 1), own, valueOf(line.operands[1 + half], 'v', line),
                 0);
      else
        write(destination(line.operands[0]).part(half * dwords, dwords),
              b.access(Op::ds_read_b32 + (dwords - 1), own, {}, dwords));
    }
  }

  /// Takes the address out of the operands, which are then the result, if any, and the data.
  Operands takeAddress(const OpcodeInfo &info, Line &line) {
    auto pop = [&] { return valueOf(line.operands.pop_back_val(), 'v', line); };
    if (info.format == Format::Buffer) {
      Operand scalar = pop(), resource = pop(), vector = pop();
      line.take("offen");
      return {vector.isUndef() ? dword(0) : vector, resource, scalar};
    }
    Operand base = info.format == Format::Global ? pop() : Operand::undef();
    size_t addressOperands = info.format == Format::Lds ? 1 : 2;
    size_t data = info.operands.size() - addressOperands - bool(info.traits & ToLds);
    StringRef *word = line.operands.end() - data - 1;
    Operand address = valueOf(*word, 'v', line);
    line.operands.erase(word);
    if (info.format == Format::Lds)
      return {address};
    return {base.isUndef() ? address : b.add(base, b.widen(address, false)), Operand::undef()};
  }

  void runAccess(Op op, Line &line) {
    const OpcodeInfo &info = infoOf(op);
    Place place{.format = info.format,
                .access = uint8_t(source.getHasSideEffects() ? Volatile : 0)};
    if (line.take("idxen") || line.take("gds") ||
        ((info.traits & Tied) && (line.take("glc") || line.take("sc0"))))
      fail("with this form of '" + line.mnemonic + "'");
    if (op >= Op::ds_read2_b32 && op <= Op::ds_write2st64_b64)
      return runPair(op, line, place);
    place.address = takeAddress(info, line);
    int64_t offset = line.takeNumber("offset");
    place.address[0] = b.add(place.address[0], Operand::constant(offset, place.address[0].size));
    place.modifiers = llvm::join(line.modifiers, " ");
    if (info.traits & ToLds) {
      b.access(op, place, b.add(read(Operand::reg(Bank::Sgpr, M0)), dword(offset)), 0);
      return;
    }
    ArrayRef<StringRef> words = line.operands;
    ArrayRef<StringRef> dataWords = words.take_back(info.operands.size() - place.address.size());
    auto data = llvm::map_to_vector(dataWords, [&](StringRef w) { return valueOf(w, 'v', line); });
    if (words.size() == data.size()) {
      b.access(op, place, data, 0);
      return;
    }
    Operand result = destination(words[0]);
    write(result, b.access(op, place, data, result.size));
  }

  /// An instruction whose operands are written in the table's order.
  void runPlain(Op op, Line &line, int32_t imm) {
    const OpcodeInfo &info = infoOf(op);
    auto results = llvm::map_to_vector(ArrayRef(line.operands).take_front(info.results.size()),
                                       [&](StringRef word) { return destination(word); });
    Instr instr{
        .op = op, .imm = imm, .modifiers = b.program.intern(llvm::join(line.modifiers, " "))};
    for (auto [word, letter] :
         llvm::zip(llvm::drop_begin(line.operands, results.size()), info.operands))
      instr.operands.push_back(valueOf(word, letter, line));
    if (info.traits & Tied)
      instr.operands.push_back(read(results[0]));
    if (info.traits & ReadsVcc)
      instr.operands.push_back(valueOf("vcc", 'm', line));
    if (info.format == Format::Mfma && instr.operands[2].isConst())
      instr.operands[2].size = results[0].size;
    if (llvm::is_contained(kCopies, op)) {
      Operand value = instr.operands[0];
      return write(results[0], value.size < results[0].size ? b.widen(value, true) : value);
    }
    SmallVector<Builder::Shape> shapes;
    for (auto [letter, place] : llvm::zip_equal(info.results, results))
      shapes.push_back({letter == 'm' ? Bank::Mask : Bank::Any, place.size});
    const Instr *made = b.emit(std::move(instr), shapes);
    for (auto [letter, place, value] : llvm::zip_equal(info.results, results, made->results))
      write(place, letter == 'm' ? b.make(Op::ballot, 2, value) : value);
  }

  /// Later stages fuse plain arithmetic without a look at its modifiers.
  static bool takesModifiers(Op op, const Line &line) {
    if (line.mnemonic.ends_with("_sdwa"))
      return llvm::none_of(line.modifiers, [](StringRef m) {
        return m.starts_with("dst_sel") && m != "dst_sel:DWORD";
      });
    return infoOf(op).format != Format::Valu || (infoOf(op).traits & (Forwards | Tied));
  }

  void run(const Disassembler::Decoded &decoded) {
    Line line(decoded.text);
    Op op = opcodeOf(line, b.chip);
    const OpcodeInfo &info = infoOf(op);
    bool setsOnlyScc = info.format == Format::Salu && info.results.empty();
    if (op == Op::none || setsOnlyScc || Instr{.op = op}.isBranch() ||
        info.format == Format::Scratch || llvm::is_contained(kUnsupported, op))
      fail("with the instruction '" + line.mnemonic + "'");
    if (!line.modifiers.empty() && !takesModifiers(op, line))
      fail("with '" + llvm::join(line.modifiers, " ") + "' on '" + line.mnemonic + "'");
    int64_t offset = 0;
    if (op == Op::s_waitcnt) {
      b.waitFor(decoded.inst.getOperand(0).getImm());
    } else if (info.format == Format::Control && info.operands.empty()) {
      b.effect(op, {}, 0, b.program.intern(StringRef(decoded.text).split(' ').second));
    } else if (info.format == Format::Smem) {
      if (line.operands.pop_back_val().getAsInteger(0, offset) || offset < 0)
        fail("unless the offset of '" + line.mnemonic + "' is a constant that is not negative");
      runPlain(op, line, offset);
    } else if (info.traits & (Reads | Writes)) {
      runAccess(op, line);
    } else if (Instr{.op = op}.swapsLanes()) {
      Operand places[] = {destination(line.operands[0]), destination(line.operands[1])};
      Operand both = b.make(op, 2, b.pack({read(places[0]), read(places[1])}),
                            b.program.intern(llvm::join(line.modifiers, " ")));
      write(places[0], both.part(0));
      write(places[1], both.part(1));
    } else if (op == Op::ds_swizzle_b32) {
      line.modifiers.clear();
      runPlain(op, line, decoded.inst.getOperand(2).getImm());
    } else {
      offset = line.takeNumber("offset");
      runPlain(op, line, offset);
    }
  }

  void run(StringRef text) {
    std::string complaint, object = tryToAssemble(text, b.chip, complaint);
    if (!complaint.empty())
      fail("that the assembler refuses: " + complaint);
    if (StringRef(object).contains(".rela.text"))
      fail("that names a symbol");
    for (Disassembler code(object, b.chip); !code.isAtEnd();)
      run(code.next());
  }

  Translator &b;
  LLVM::InlineAsmOp source;
  /// The registers or the constant that each `$N` stands for.
  SmallVector<Operand> places;
  unsigned nextRegister[kBanks] = {};
  std::map<std::pair<Bank, uint64_t>, Operand> registers;
};

} // namespace

void addInlineAssembly(Handlers &handlers) {
  handlers.whole["llvm.inline_asm"] = [](Translator &b, Operation *op) {
    return Statement(b, cast<LLVM::InlineAsmOp>(op)).translate();
  };
}

} // namespace tw::amdgcn
