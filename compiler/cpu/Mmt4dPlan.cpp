// Plans a matrix product as packing, then mmt4d.
//
// A tile of m0 x n0 results lives in registers while k0 elements of the sum go by at each step.
// Packed operands are [batch][panel][step][m0 or n0][k0], padded with zeros. A task owns mc x nc
// results and takes the sum kc elements at a time, so that a left panel stays in the first cache
// and a block of right panels in the second. An operand is packed by a kernel of its own where
// many tasks share it, and otherwise by each task as it goes.
#include "compiler/cpu/Cpu.h"
#include "compiler/cpu/Microkernels.h"
#include "compiler/kernel/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

constexpr int64_t leftPanelBytes = 16 << 10, rightBlockBytes = 320 << 10, resultBytes = 192 << 10;
/// Multiply-adds that are worth a task of their own, and the tasks wanted of a large product.
constexpr double taskWork = 1 << 20, enoughTasks = 16;

/// The types that a product's operands are packed in.
struct Packing {
  Type lhs, rhs;
  int64_t k0 = 1;
  /// The microkernels' name for it, or empty.
  std::string kind;
};

Packing choosePacking(const Gemm &gemm, Pool &pool, const Cpu &cpu) {
  Type sum = gemm.sum->type;
  Narrow lhs = narrowed(gemm.lhs), rhs = narrowed(gemm.rhs);
  auto fitsI16 = [](Narrow factor) {
    return factor.value->type.getIntOrFloatBitWidth() + factor.isUnsigned <= 16;
  };
  if (cpu.isa.empty() || !cpu.useMicrokernels)
    return {sum, sum};
  if (sum.isInteger(32) && fitsI16(lhs) && fitsI16(rhs))
    return {pool.intType(16), pool.intType(16), 2, "i16"};
  if (sum.isF64())
    return {sum, sum, 1, "f64"};
  if (!sum.isF32())
    return {sum, sum};
  Type stored = rhs.value->type;
  return {sum, stored, 1, stored.isF16() ? "f16" : stored.isBF16() ? "bf16" : "f32"};
}

Tile chooseTile(const Gemm &gemm, const Packing &packing, int64_t lanes, const Cpu &cpu) {
  SmallVector<Tile> tiles = tilesOf(cpu.isa);
  if (packing.kind.empty())
    tiles = {{1, 4}, {2, 4}, {4, 1}, {4, 2}, {cpu.vectorRegisters / 4, 2}};
  auto cycles = [&](Tile tile) {
    // Two multiply-adds and two loads issue in a cycle, and a sum waits four for its last term.
    auto loads = double(tile.rows + tile.vectors);
    double step = std::max({double(tile.rows * tile.vectors) / 2, loads / 2, 4.0}) + loads / 8;
    auto count = [](const Loop &loop, int64_t size) {
      // An unknown size is as likely to end early in a tile as late.
      return loop.extent.isConstant() ? double(llvm::divideCeil(loop.extent.offset(), size))
                                      : double(assumedExtent) / double(size) + 0.5;
    };
    return count(gemm.m, tile.rows) * count(gemm.n, tile.vectors * lanes) * step;
  };
  return *llvm::min_element(tiles, [&](Tile a, Tile b) { return cycles(a) < cycles(b); });
}

/// The multiple of `unit`, at most `limit`, that cuts the loop into equal blocks.
int64_t evenBlock(const Loop &loop, int64_t limit, int64_t unit) {
  int64_t most = std::max<int64_t>(limit / unit, 1);
  if (!loop.extent.isConstant())
    return most * unit;
  int64_t units = llvm::divideCeil(loop.extent.offset(), unit);
  return llvm::divideCeil(units, llvm::divideCeil(units, most)) * unit;
}

double blocks(const Loop &loop, int64_t size) { return std::ceil(estimate(loop) / double(size)); }

/// Whether a microkernel can read the right operand where it lies.
bool isPlainMatrix(Expr rhs, const Gemm &gemm) {
  return rhs->kind == Node::Load && rhs->guard()->isTrue() && rhs->data().empty() &&
         isContiguous(rhs, gemm.n) && rhs->offset().stride(gemm.k.id);
}

/// The kernel that packs a factor, and the factor as read from its result.
std::pair<Kernel, Expr> packFirst(Pool &pool, const Gemm &gemm, Expr factor, const Loop &side,
                                  int64_t tile, int64_t k0) {
  Loops loops{{0, factor->varies[gemm.batch.id] ? gemm.batch.extent : 1},
              {1, side.extent.ceilDiv(tile)},
              {2, gemm.k.extent.ceilDiv(k0)},
              {3, tile},
              {4, k0}};
  Shape at = indicesOf(loops);
  Rewriter rewriter(pool);
  rewriter.set(gemm.batch, at[0]);
  rewriter.setGuarded(side, at[1] * tile + at[3]).setGuarded(gemm.k, at[2] * k0 + at[4]);
  BufferId buffer = pool.buffer();
  Expr value = pool.select(rewriter.valid(), rewriter(factor), pool.zero(factor->type));
  Index i = side.index(), k = gemm.k.index();
  return {Kernel::filling(pool, buffer, loops, value),
          pool.load(buffer, factor->type, extentsOf(loops),
                    {at[0] == 0 ? 0 : gemm.batch.index(), i.floorDiv(tile), k.floorDiv(k0),
                     i.mod(tile), k.mod(k0)})};
}

} // namespace

std::vector<Kernel> planMmt4d(Kernel kernel, Pool &pool, const Cpu &cpu) {
  std::optional<Contraction> found = matchContraction(kernel);
  if (!found || tripCount(kernel.loops) == 0 ||
      !llvm::is_contained({32U, 64U}, storageBits(found->sum->type)))
    return {};
  // A window reads each element many times, so packed whole it would be many times the tensor.
  auto isWindow = [](Expr factor) { return !llvm::all_of(loadsOf(factor), visitsOnce); };
  bool windows[] = {isWindow(found->lhs), isWindow(found->rhs)};
  Gemm gemm = toGemm(kernel, pool, *found);
  Packing packing = choosePacking(gemm, pool, cpu);
  int64_t sumBytes = storageBits(gemm.sum->type) / 8, lanes = cpu.vectorBytes / sumBytes;
  Tile tile = chooseTile(gemm, packing, lanes, cpu);
  int64_t m0 = tile.rows, n0 = tile.vectors * lanes, k0 = packing.k0;
  Expr lhs = narrowedTo(pool, gemm.lhs, storageBits(packing.lhs)),
       rhs = narrowedTo(pool, gemm.rhs, storageBits(packing.rhs));

  // A right operand that one or two panels use is read where it lies.
  bool inPlace = k0 == 1 && isPlainMatrix(rhs, gemm) && blocks(gemm.m, m0) <= 2;
  if (gemm.m.extent == 1 && !(inPlace && estimate(gemm.n) * 2 >= double(n0)))
    return {};

  int64_t lhsBytes = storageBits(packing.lhs) / 8, rhsBytes = storageBits(packing.rhs) / 8;
  int64_t kc = evenBlock(
      gemm.k, inPlace ? 64 : std::min(leftPanelBytes / (m0 * lhsBytes), 512 * k0), 8 * k0);
  int64_t nc = evenBlock(gemm.n, std::min<int64_t>(rightBlockBytes / (kc * rhsBytes), 1024), n0);
  int64_t mc = evenBlock(gemm.m, std::min<int64_t>(resultBytes / (nc * sumBytes), 512), m0);
  double work = found->multiplyAdds() * (inPlace ? 8 : 1);
  while (estimate(gemm.batch) * blocks(gemm.m, mc) * blocks(gemm.n, nc) <
             std::min(enoughTasks, work / taskWork / 2) &&
         (mc > 4 * m0 || nc > n0)) {
    if (nc == n0 || (mc > 4 * m0 && mc >= nc))
      mc = evenBlock(gemm.m, mc / 2 + m0 - 1, m0);
    else
      nc = evenBlock(gemm.n, nc / 2 + n0 - 1, n0);
  }

  std::vector<Kernel> kernels;
  auto place = [&](Expr &factor, const Loop &side, int64_t size, double users, bool isWindow,
                   StringRef role) {
    if (!factor->varies[gemm.batch.id])
      users *= estimate(gemm.batch);
    if (isWindow || users <= (costOf(factor) <= 4 ? 2 : 1))
      return "task";
    auto [packer, packed] = packFirst(pool, gemm, factor, side, size, k0);
    packer.origins = kernel.origins;
    for (Kernel &planned : planLoops(packer, pool, cpu))
      kernels.emplace_back(std::move(planned))
          .plan.set("role", role)
          .set("reason", "it packs an operand of mmt4d");
    factor = packed;
    return "kernel";
  };
  Plan &plan = kernel.plan =
      Plan("mmt4d", !packing.kind.empty() ? "a microkernel fits its types"
                    : !cpu.useMicrokernels
                        ? "generated vector code, as --ukernels=none asks"
                        : "generated vector code: no microkernel fits these types on this CPU");
  plan.set("pack_lhs", place(lhs, gemm.m, m0, blocks(gemm.n, nc), windows[0], "pack_lhs"));
  plan.set("pack_rhs",
           inPlace ? "none" : place(rhs, gemm.n, n0, blocks(gemm.m, mc), windows[1], "pack_rhs"));
  plan.set("m0", m0).set("n0", n0).set("k0", k0).set("mc", mc).set("nc", nc).set("kc", kc);
  plan.set("lhs_bits", 8 * lhsBytes).set("rhs_bits", 8 * rhsBytes);
  if (!packing.kind.empty())
    plan.set("instruction", microkernelName(cpu.isa, packing.kind, tile));
  replaceFactors(kernel, pool, gemm, pool.resize(lhs, gemm.sum->type),
                 pool.resize(rhs, gemm.sum->type));
  kernels.push_back(std::move(kernel));
  return kernels;
}

} // namespace tw::cpu
