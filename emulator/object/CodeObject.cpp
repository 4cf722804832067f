#include "emulator/object/CodeObject.h"

#include "emulator/object/Metadata.h"

#include "llvm/Object/ELF.h"

#include <algorithm>

namespace tw::emulator {
namespace {

using namespace llvm::ELF;
using File = llvm::object::ELF64LEFile;

template <typename T>
T take(llvm::Expected<T> value) {
  if (!value)
    throw LoadError("malformed ELF: " + llvm::toString(value.takeError()));
  return std::move(*value);
}

void readHeader(const File::Elf_Ehdr &header, const Chip &chip, CodeObject &object) {
  if (header.getFileClass() != ELFCLASS64 || header.getDataEncoding() != ELFDATA2LSB ||
      header.e_machine != EM_AMDGPU || header.e_ident[EI_OSABI] != ELFOSABI_AMDGPU_HSA)
    throw LoadError("the ELF file is not for amdgcn-amd-amdhsa");
  unsigned version = header.e_ident[EI_ABIVERSION] + 2;
  if (version < 4 || version > 6)
    throw LoadError("code object version " + std::to_string(version) +
                    " is not supported; versions 4 to 6 are");
  if (header.e_type != ET_DYN)
    throw LoadError("the code object is not linked; link it with ld.lld -shared");
  unsigned machine = header.e_flags & EF_AMDGPU_MACH;
  bool generic = machine == EF_AMDGPU_MACH_AMDGCN_GFX9_4_GENERIC && chip.arch != Arch::Gfx90a;
  if (machine != chip.elfMachine && !generic) {
    auto other = std::ranges::find(kChips, machine, &Chip::elfMachine);
    throw LoadError(other == std::end(kChips)
                        ? "the code is for ELF machine " + hex(machine) + ", which is not emulated"
                        : std::string("the code is for ") + other->name + " and the device is " +
                              chip.name + "; set TILEWRIGHT_EMULATOR_CHIP=" + other->name,
                    /*wrongChip=*/true);
  }
  object.chip = &chip;
  object.xnack = static_cast<Feature>(field(header.e_flags, 9, 8));
  object.sramEcc = static_cast<Feature>(field(header.e_flags, 11, 10));
}

void loadSegments(const File &file, CodeObject &object) {
  constexpr u64 kMaxImageBytes = u64{1} << 36;
  u64 end = 0;
  std::vector<const File::Elf_Phdr *> loaded;
  for (const File::Elf_Phdr &segment : take(file.program_headers())) {
    if (segment.p_type != PT_LOAD || segment.p_memsz == 0)
      continue;
    if (segment.p_vaddr < end || segment.p_filesz > segment.p_memsz ||
        !CodeObject::Range{0, kMaxImageBytes}.holds(segment.p_vaddr, segment.p_memsz) ||
        !CodeObject::Range{0, file.getBufSize()}.holds(segment.p_offset, segment.p_filesz))
      throw LoadError("segment " + std::to_string(loaded.size()) +
                      " overlaps another or lies outside the file");
    end = segment.p_vaddr + segment.p_memsz;
    loaded.push_back(&segment);
  }
  object.image = allocatePages(end);
  if (!object.image)
    throw LoadError("no memory for an image of " + std::to_string(end) + " bytes");
  for (const File::Elf_Phdr *segment : loaded) {
    std::memcpy(object.image.get() + segment->p_vaddr, file.base() + segment->p_offset,
                segment->p_filesz);
    bool executable = segment->p_flags & PF_X;
    bool writable = (segment->p_flags & PF_W) && !executable;
    object.segments.push_back({{segment->p_vaddr, segment->p_memsz}, writable, executable});
    if (executable)
      object.code.push_back({segment->p_vaddr, segment->p_filesz});
  }
}

bool isLoaded(const CodeObject &object, u64 offset, u64 bytes) {
  return std::ranges::any_of(object.segments,
                             [&](const auto &segment) { return segment.holds(offset, bytes); });
}

void readSymbols(const File &file, const File::Elf_Shdr &table, CodeObject &object,
                 std::map<u64, u64> &functions) {
  llvm::StringRef names = take(file.getStringTableForSymtab(table));
  for (const File::Elf_Sym &symbol : take(file.symbols(&table))) {
    std::string name = take(symbol.getName(names)).str();
    if (symbol.isUndefined()) {
      if (table.sh_type == SHT_DYNSYM && !name.empty() && symbol.getBinding() != STB_WEAK)
        throw LoadError("symbol '" + name + "' is undefined");
    } else if (!symbol.isAbsolute() && isLoaded(object, symbol.st_value, symbol.st_size)) {
      if (symbol.getType() == STT_FUNC)
        functions[symbol.st_value] = symbol.st_size;
      else
        object.variables.insert({name, {symbol.st_value, symbol.st_size}});
    }
  }
}

void relocate(const File &file, const File::Elf_Shdr &section, CodeObject &object) {
  auto symbols = take(file.symbols(take(file.getSection(section.sh_link))));
  for (const File::Elf_Rela &relocation : take(file.relas(section))) {
    u32 type = relocation.getType(false);
    u32 index = relocation.getSymbol(false);
    u64 value = relocation.r_addend;
    if (type == R_AMDGPU_RELATIVE64)
      value += object.base();
    else if (index >= symbols.size())
      throw LoadError("a relocation names a symbol that does not exist");
    else if (!symbols[index].isUndefined())
      value += symbols[index].st_value + (symbols[index].isAbsolute() ? 0 : object.base());

    unsigned bytes = 4;
    if (type == R_AMDGPU_RELATIVE64 || type == R_AMDGPU_ABS64)
      bytes = 8;
    else if (type == R_AMDGPU_ABS32_HI)
      value >>= 32;
    else if (type != R_AMDGPU_ABS32_LO && type != R_AMDGPU_ABS32)
      throw LoadError("relocation type " + std::to_string(type) + " is not supported");
    if (!isLoaded(object, relocation.r_offset, bytes))
      throw LoadError("a relocation lies outside the image");
    std::memcpy(object.image.get() + relocation.r_offset, &value, bytes);
  }
}

void readNotes(llvm::ArrayRef<u8> notes, CodeObject &object, bool &found) {
  for (u64 at = 0; at + 12 <= notes.size();) {
    auto header = loadAs<Elf64_Nhdr>(notes.data() + at);
    u64 body = at + 12 + roundUp(header.n_namesz, 4);
    if (body + header.n_descsz > notes.size())
      throw LoadError("a note runs past its section");
    if (header.n_type == NT_AMDGPU_METADATA) {
      readKernels({reinterpret_cast<const char *>(notes.data()) + body, header.n_descsz}, object);
      found = true;
    }
    at = body + roundUp(header.n_descsz, 4);
  }
}

} // namespace

CodeObject CodeObject::load(std::span<const u8> elf, const Chip &chip) {
  // LLVM reads the tables in place and needs them aligned.
  std::vector<u64> aligned(divideUp(elf.size(), 8));
  std::ranges::copy(elf, reinterpret_cast<u8 *>(aligned.data()));
  File file = take(File::create({reinterpret_cast<const char *>(aligned.data()), elf.size()}));
  if (!file.getHeader().checkMagic())
    throw LoadError("the image is not an ELF file");

  CodeObject object;
  readHeader(file.getHeader(), chip, object);
  loadSegments(file, object);
  std::map<u64, u64> functions;
  auto sections = take(file.sections());
  for (const File::Elf_Shdr &section : sections) {
    if (section.sh_type == SHT_DYNSYM || section.sh_type == SHT_SYMTAB)
      readSymbols(file, section, object, functions);
    else if (section.sh_type == SHT_RELA && (section.sh_flags & SHF_ALLOC))
      relocate(file, section, object);
  }
  bool hasMetadata = false;
  for (const File::Elf_Shdr &section : sections)
    if (section.sh_type == SHT_NOTE)
      readNotes(take(file.getSectionContents(section)), object, hasMetadata);
  if (!hasMetadata)
    throw LoadError("the code object has no AMDGPU metadata note");
  for (const Kernel &kernel : object.kernels)
    if (auto body = functions.find(kernel.entry); body != functions.end())
      object.kernelBodies.push_back({body->first, body->second});
  return object;
}

} // namespace tw::emulator
