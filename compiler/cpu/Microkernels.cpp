#include "compiler/cpu/Microkernels.h"

#include "support/Error.h"

#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Linker/Linker.h"

#define TW_EMBED(isa)                                                                              \
  asm(".pushsection .rodata\n.balign 16\n" #isa "Begin:\n.incbin \"" TW_BITCODE_DIR "/" #isa       \
      ".bc\"\n" #isa "End:\n.popsection");                                                         \
  extern "C" [[gnu::visibility("hidden")]] const char isa##Begin[], isa##End[];
TW_EMBED(avx2)
TW_EMBED(avx512)

namespace tw::cpu {
namespace {

constexpr llvm::StringLiteral prefix = "tw_mmt4d_";

llvm::StringRef bitcodeOf(llvm::StringRef isa) {
  return isa == "avx512" ? llvm::StringRef(avx512Begin, avx512End - avx512Begin)
                         : llvm::StringRef(avx2Begin, avx2End - avx2Begin);
}

} // namespace

llvm::SmallVector<Tile> tilesOf(llvm::StringRef isa) {
  llvm::SmallVector<Tile> tiles;
#define TW_TILE(name, rows, vectors)                                                               \
  if (isa == #name)                                                                                \
    tiles.push_back({rows, vectors});
#include "compiler/cpu/ukernels/Tiles.def"
  return tiles;
}

std::string microkernelName(llvm::StringRef isa, llvm::StringRef kind, Tile tile) {
  return llvm::formatv("{0}{1}_{2}_{3}x{4}v", prefix, isa, kind, tile.rows, tile.vectors);
}

void linkMicrokernels(llvm::Module &module, llvm::StringRef isa) {
  auto isMicrokernel = [](const llvm::Function &f) { return f.getName().starts_with(prefix); };
  if (llvm::none_of(module, isMicrokernel))
    return;
  auto library = llvm::getLazyBitcodeModule({bitcodeOf(isa), isa}, module.getContext());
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
