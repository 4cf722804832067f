"""Problems for aiter's assembly GEMMs, in the layouts and with the arguments that they take.

Every kernel computes A[M, K] times the transpose of B[N, K]. Operands are small integers and
scales are powers of two, so only the rounding of the result is inexact.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from amd_launch import Argument, Array, Case, Launch, codes, encode, fp8_of

# M, N, K, and the parts into which K is split.
Size = tuple[int, int, int, int]


@dataclass(frozen=True)
class Gemm:
    """A row of one of aiter's lists of kernels."""

    chip: str
    path: Path
    kernel: str
    tile_m: int
    tile_n: int
    shuffled: bool
    splits: bool
    takes_bias: bool = False


def integers(rows: int, columns: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(-3, 4, (rows, columns)).astype(np.float32)


def exponents(rows: int, columns: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(-1, 2, (rows, columns)).astype(np.float32)


def tiles(extent: int, tile: int) -> int:
    return -(-extent // tile)


def weights(gemm: Gemm, values: Array, kind: str, rows: int = 16) -> Array:
    """Shuffled, 16 bytes of each of so many rows lie together, as an MFMA wants them."""
    data = encode(values, kind)
    if not gemm.shuffled:
        return data
    return data.reshape(len(data) // rows, rows, -1, 16).transpose(0, 2, 1, 3)


def bf16_launch(gemm: Gemm, size: Size, operands: list[Array], bias: Array | None) -> Launch:
    """The operands are the result, A and B; the result's size says whether it is f32."""
    (m, n, k, split), (result, a, b) = size, operands
    pitch = result.nbytes // m
    arguments: list[Argument] = [result, None, a, b, 1.0, 0.0, pitch, 0, pitch, 0, 2 * k, 0, 2 * k]
    arguments += [0, m, n, k, split, int(pitch == 2 * n), bias, int(bias is not None)]
    grid = (tiles(n, gemm.tile_n), tiles(m, gemm.tile_m), split)
    # The parts of a split K share a semaphore for each tile. aiter allocates 1024.
    arguments.append(np.zeros(max(1024, grid[0] * grid[1]), np.uint32) if split > 1 else None)
    return Launch(gemm.path, gemm.kernel, grid, 256, arguments, result)


def scaled_launch(gemm: Gemm, size: Size, operands: list[Array]) -> Launch:
    """For i8 and fp8. The operands are the result, A, B, their scales and the bias."""
    m, n, k, split = size
    arguments: list[Argument] = [*operands, m, n, k, k, k, 2 * n, split, m, n // 128, k // 128]
    grid = (n // gemm.tile_n * split, tiles(m, gemm.tile_m), 1)
    return Launch(gemm.path, gemm.kernel, grid, 256, arguments, operands[0])


def mxfp4_launch(gemm: Gemm, size: Size, operands: list[Array]) -> Launch:
    """The operands are the result, A, B and their scales."""
    (m, n, k, split), (result, a, b, *scales) = size, operands
    pitch = tiles(k, 256) * 8
    arguments: list[Argument] = [result, None, a, b, 1.0, 0.0, 0, 0, n, 0, k, 0, k, 0, m, n, k]
    arguments += [*scales, pitch, 0, pitch, 0, split.bit_length() - 1]
    grid = (tiles(n, gemm.tile_n), tiles(m, gemm.tile_m), tiles(k, tiles(k // split, 256) * 256))
    return Launch(gemm.path, gemm.kernel, grid, 256, arguments, result)


def mxfp4_rows(gemm: Gemm, m: int) -> int:
    """aiter pads the result to 32 rows, but the kernel for an unshuffled B writes whole tiles."""
    step = 32 if gemm.shuffled else gemm.tile_m
    return tiles(m, step) * step


def rounding(split: int) -> float:
    """Each part of a split K rounds the result to bf16 twice."""
    return 2.0**-7 * split


def bf16(gemm: Gemm, m: int, n: int, k: int, split: int) -> Case:
    a, b = integers(m, k, 0), integers(n, k, 1)
    # The kernels that take a bias can give f32 too; an odd K step picks that.
    wide = gemm.takes_bias and k // 64 % 2 == 1
    bias = integers(1, n, 2) * gemm.takes_bias
    # These kernels clear the result themselves when they split K.
    result = np.full((m, n), 77, np.float32 if wide else np.uint16)
    operands = [result, encode(a, "bf16"), weights(gemm, b, "bf16")]
    addend = codes(bias, "bf16") if gemm.takes_bias else None
    launch = bf16_launch(gemm, (m, n, k, split), operands, addend)
    return Case(launch, a @ b.T + bias, 0 if wide else rounding(split))


def i8(gemm: Gemm, m: int, n: int, k: int, split: int, shuffled_rows: int = 16) -> Case:
    a, b, bias = integers(m, k, 0), integers(n, k, 1), integers(1, n, 2)
    a_scales, b_scales = 2 ** exponents(m, 1, 3), 2 ** exponents(1, n, 4)
    operands = [np.zeros((m, n), np.uint16), encode(a, "i8"), weights(gemm, b, "i8", shuffled_rows)]
    launch = scaled_launch(gemm, (m, n, k, split), [*operands, a_scales, b_scales, bias])
    return Case(launch, a @ b.T * a_scales * b_scales + bias, rounding(split))


def first_i8(gemm: Gemm, m: int, n: int, k: int, split: int) -> Case:
    """These shuffle B for MFMAs of 32 rows, and take the logarithm of an even split."""
    case = i8(gemm, m, n, k + -k % (128 * split), split, shuffled_rows=32)
    case.launch.arguments = [*case.launch.arguments[:12], split.bit_length() - 1]
    return case


def block_scaled(gemm: Gemm, m: int, n: int, k: int) -> tuple[Array, Array, Array, Array, Array]:
    """A, B, their scales for each 1 x 128 and 128 x 128, and the product."""
    a, b, kind = integers(m, k, 0), integers(n, k, 1), fp8_of(gemm.chip)
    a_scales, b_scales = 2 ** exponents(m, k // 128, 3), 2 ** exponents(n // 128, k // 128, 4)
    product = (a * a_scales.repeat(128, 1)) @ (b * b_scales.repeat(128, 0).repeat(128, 1)).T
    return encode(a, kind), weights(gemm, b, kind), a_scales, b_scales, product


def fp8(gemm: Gemm, m: int, n: int, k: int, split: int) -> Case:
    a, b, a_scales, b_scales, product = block_scaled(gemm, m, n, k)
    operands = [np.zeros((m, n), np.uint16), a, b, a_scales.T, b_scales, np.zeros(n, np.float32)]
    return Case(scaled_launch(gemm, (m, n, k, split), operands), product, rounding(split))


def flat_fp8(gemm: Gemm, m: int, n: int, k: int, split: int) -> Case:
    a, b, a_scales, b_scales, product = block_scaled(gemm, m, n, k)
    result = np.zeros((m, n), np.float16)
    arguments: list[Argument] = [a, b, None, a_scales.T, b_scales.T, None, result]
    arguments += [None, None, None, None, k, n, m, 0, 0, 0]
    grid = (n // gemm.tile_n, tiles(m, gemm.tile_m), split)
    return Case(Launch(gemm.path, gemm.kernel, grid, 256, arguments, result, 4), product, 2.0**-10)


def first_fp8(gemm: Gemm, m: int, n: int, k: int, split: int) -> Case:
    """These have the arguments of aiter's mixture-of-experts kernels, with one expert."""
    a, b, a_scales, b_scales, product = block_scaled(gemm, m, n, k)
    result = np.zeros((m, n), np.uint16)
    arguments: list[Argument] = [result, a, b, None, a_scales.T, b_scales, None, None, None]
    arguments += [k, n, m, 1, k, k, 2 * n, 0, 0, 0, 0, 0, 0, None]
    grid = (tiles(n, gemm.tile_n), tiles(m, gemm.tile_m), split)
    return Case(Launch(gemm.path, gemm.kernel, grid, 256, arguments, result), product, rounding(1))


def e8m0_tiles(powers: Array) -> Array:
    """Padded to 256 x 8. A lane's dword serves two tiles of 16 rows and two steps of K."""
    padded = np.pad(powers + 127, [(0, -len(powers) % 256), (0, -powers.shape[1] % 8)])
    split = padded.astype(np.uint8).reshape(len(padded) // 32, 2, 16, -1, 2, 4)
    return split.transpose(0, 3, 5, 2, 4, 1).reshape(padded.shape)


def mxfp4(gemm: Gemm, m: int, n: int, k: int, split: int) -> Case:
    a, b = integers(m, k, 0), integers(n, k, 1)
    a_powers, b_powers = exponents(m, k // 32, 3), exponents(n, k // 32, 4)
    operands = [np.zeros((mxfp4_rows(gemm, m), n), np.uint16), encode(a, "e2m1")]
    operands += [weights(gemm, b, "e2m1"), e8m0_tiles(a_powers), e8m0_tiles(b_powers)]
    product = (a * 2 ** a_powers.repeat(32, 1)) @ (b * 2 ** b_powers.repeat(32, 1)).T
    return Case(mxfp4_launch(gemm, (m, n, k, split), operands), product, rounding(split))


Builder = Callable[[Gemm, int, int, int, int], Case]
# By folder: how to build a problem, and the step of K.
FAMILIES: dict[str, tuple[Builder, int]] = {
    "bf16gemm": (bf16, 64),
    "i8gemm": (i8, 128),
    "fp8gemm_blockscale": (fp8, 128),
    "f4gemm": (mxfp4, 256),
}


# The files that are in no list: the kernel's name if it is not the file's, its tile, whether it
# splits K, and how to build a problem. All take a shuffled B, and K in steps of 128.
UNLISTED: dict[str, tuple[str | None, int, int, bool, Builder]] = {
    "flatmm_uk_gfx9_f16f8_128x256x128_1x4x1_16x16x32": (None, 128, 256, False, flat_fp8),
    "gemm_a8w8_m128_noSplitK": ("gemm_kernel_func", 128, 128, False, first_i8),
    "gemm_a8w8_m128_splitK": ("gemm_kernel_func", 128, 128, True, first_i8),
    **{f"f8_block_scale_mi350_x{m}": (None, m, 256, False, first_fp8) for m in (32, 64, 96, 128)},
}


def from_row(chip: str, folder: Path, row: dict[str, str]) -> Gemm:
    field = {name.lower().replace("_", ""): value for name, value in row.items()}
    sizes = int(field["tilem"]), int(field["tilen"])
    flags = (field.get(name) == "1" for name in ("bpreshuffle", "splitk", "bias"))
    return Gemm(chip, folder / row["co_name"], row["knl_name"], *sizes, *flags)


def cases(gemm: Gemm, build: Builder, step: int) -> Iterator[Case]:
    """Whole tiles, and then a ragged M. K is long enough to go round the deepest pipeline."""
    # The bf16 kernels that can split K must.
    least = 2 if gemm.splits and build is bf16 else 1
    yield build(gemm, gemm.tile_m, gemm.tile_n, 8 * step * least, least)
    split = 2 if gemm.splits else 1
    columns = gemm.tile_n * (2 if gemm.tile_n <= 128 else 1)
    yield build(gemm, gemm.tile_m + 5, columns, (7 if split > 1 else 3) * step, split)
