#include "compiler/cpu/matmul/Microkernels.h"

#include "support/Error.h"

#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Linker/Linker.h"

#define TW_EMBED(name)                                                                             \
  asm(".pushsection .rodata\n.balign 16\n" #name "Begin:\n.incbin \"" TW_BITCODE_DIR "/" #name     \
      ".bc\"\n" #name "End:\n.popsection");                                                        \
  extern "C" [[gnu::visibility("hidden")]] const char name##Begin[], name##End[];
#define TW_BITCODE(name) llvm::StringRef(name##Begin, name##End - name##Begin)
TW_EMBED(avx2)
TW_EMBED(avx512)
TW_EMBED(neon)
TW_EMBED(avx2Portable)
TW_EMBED(avx512Portable)

namespace tw::cpu {
namespace {

constexpr llvm::StringLiteral prefix = "tw_mmt4d_";

constexpr Kind kinds[] = {
#define TW_WANTS(registers) 1
#define TW_KIND(registers, name, feature, lhs, rhs, accumulator, depth)                            \
  {#registers, #name, feature, Stored::lhs, Stored::rhs, Stored::accumulator, depth},
#include "compiler/cpu/ukernels/Tiles.def"
};

constexpr std::pair<llvm::StringLiteral, Tile> tiles[] = {
#define TW_TILE(registers, kind, rows, vectors) {#registers, {rows, vectors}},
    TW_TILES_avx2(TW_TILE, ) TW_TILES_avx512(TW_TILE, ) TW_TILES_neon(TW_TILE, )};

llvm::StringRef bitcodeOf(const Cpu &cpu) {
  if (cpu.isa == "neon")
    return TW_BITCODE(neon);
  if (cpu.isa == "avx512")
    return cpu.isPortable ? TW_BITCODE(avx512Portable) : TW_BITCODE(avx512);
  return cpu.isPortable ? TW_BITCODE(avx2Portable) : TW_BITCODE(avx2);
}

} // namespace

llvm::SmallVector<const Kind *> kindsOf(const Cpu &cpu) {
  return llvm::filter_to_vector(llvm::make_pointer_range(kinds), [&](const Kind *kind) {
    return cpu.useMicrokernels && kind->registers == cpu.isa &&
           cpu.features.contains(kind->feature.str());
  });
}

llvm::SmallVector<Tile> tilesOf(const Cpu &cpu) {
  llvm::SmallVector<Tile> own;
  for (auto [registers, tile] : tiles)
    if (registers == cpu.isa)
      own.push_back(tile);
  return own;
}

std::string microkernelName(const Kind &kind, Tile tile) {
  return llvm::formatv("{0}{1}_{2}_{3}x{4}v", prefix, kind.registers, kind.name, tile.rows,
                       tile.vectors);
}

Tile tileOf(llvm::StringRef name, const Cpu &cpu) {
  for (const Kind *kind : kindsOf(cpu))
    for (Tile tile : tilesOf(cpu))
      if (name == microkernelName(*kind, tile))
        return tile;
  throw Error("", "this CPU has no microkernel named '" + name.str() + "'");
}

void linkMicrokernels(llvm::Module &module, const Cpu &cpu) {
  auto isMicrokernel = [](const llvm::Function &f) { return f.getName().starts_with(prefix); };
  if (llvm::none_of(module, isMicrokernel))
    return;
  auto library = llvm::getLazyBitcodeModule({bitcodeOf(cpu), cpu.isa}, module.getContext());
  if (!library)
    throw InternalError("the microkernels cannot be read: " + llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded))
    throw InternalError("the microkernels cannot be linked");
  for (llvm::Function &function : llvm::make_filter_range(module, isMicrokernel)) {
    // Its own CPU and its freestanding attributes would keep it from being inlined.
    function.setAttributes({});
    function.addFnAttr(llvm::Attribute::AlwaysInline);
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

} // namespace tw::cpu
