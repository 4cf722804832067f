#include "compiler/gpu/nvidia/PtxasFaults.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace tw::gpu::nvidia {
namespace {

/// Replaces each line `opcode result, a, b;` with a block. In `body` those three are {0} to {2}.
void replaceBinary(std::string &text, llvm::StringRef opcode, const char *body) {
  std::string replaced;
  for (llvm::StringRef line : llvm::split(text, '\n')) {
    if (auto [own, operands] = llvm::getToken(line); own == opcode) {
      auto [result, sources] = operands.trim().split(',');
      auto [a, b] = sources.split(';').first.split(',');
      replaced += "\t{ " + llvm::formatv(body, result, a.trim(), b.trim()).str() + " }\n";
    } else {
      replaced += line.str() + '\n';
    }
  }
  // The last piece had no line end.
  replaced.pop_back();
  text = std::move(replaced);
}

} // namespace

void widenHighProducts(std::string &text) {
  for (std::string type : {"u32", "s32"}) {
    std::string body = ".reg .b64 both; .reg .b32 low; mul.wide." + type +
                       " both, {1}, {2}; mov.b64 {{low, {0}}, both;";
    replaceBinary(text, "mul.hi." + type, body.c_str());
  }
}

void splitPackedAdditions(std::string &text) {
  replaceBinary(text, "add.s16x2",
                ".reg .b16 half<4>; .reg .b32 pair; "
                "mov.b32 pair, {1}; mov.b32 {{half0, half1}, pair; "
                "mov.b32 pair, {2}; mov.b32 {{half2, half3}, pair; "
                "add.s16 half0, half0, half2; add.s16 half1, half1, half3; "
                "mov.b32 {0}, {{half0, half1};");
}

} // namespace tw::gpu::nvidia
