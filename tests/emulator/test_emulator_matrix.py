"""Every MFMA, with its operands laid out as AMD's ISA guides describe."""

import re
from itertools import product

import numpy as np
import pytest
from emulator_harness import build_assembly, device

SHAPES = "32x32x1_2b 16x16x1_4b 4x4x1_16b 32x32x2 16x16x4"
HALF_SHAPES = "32x32x4_2b 16x16x4_4b 4x4x4_16b 32x32x8 16x16x16"
FP8 = ["fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"]
EVERY_CHIP = {"f32": SHAPES, "f16": HALF_SHAPES, "f64": "16x16x4 4x4x4_4b"}
SINCE_GFX942 = {
    "bf16": HALF_SHAPES,
    "i8": "32x32x4_2b 16x16x4_4b 4x4x4_16b 32x32x16 16x16x32",
    **dict.fromkeys(FP8, "32x32x16 16x16x32"),
}
OPCODES = {
    "gfx90a": [
        EVERY_CHIP,
        {"bf16_1k": HALF_SHAPES, "i8": HALF_SHAPES},
        {"bf16": "32x32x2_2b 16x16x2_4b 4x4x2_16b 32x32x4 16x16x8"},
    ],
    "gfx942": [EVERY_CHIP, SINCE_GFX942, {"xf32": "32x32x4 16x16x8"}],
    "gfx950": [
        EVERY_CHIP,
        SINCE_GFX942,
        {"f16": "32x32x16 16x16x32", "bf16": "32x32x16 16x16x32", "i8": "32x32x32 16x16x64"},
    ],
}
# Exponent bits, mantissa bits and bias.
FORMATS = {
    "f64": (11, 52, 1023), "f32": (8, 23, 127), "xf32": (8, 23, 127), "f16": (5, 10, 15),
    "bf16": (8, 7, 127), "fp8": (4, 3, 7), "bf8": (5, 2, 15), "fp8z": (4, 3, 8), "bf8z": (5, 2, 16),
    "fp6": (2, 3, 1), "bf6": (3, 2, 3), "fp4": (2, 1, 1),
}  # fmt: skip


def encode(values, kind):
    """The codes and the width of small integers."""
    if kind in ("i8", "i32"):
        return values.astype(np.uint64), int(kind[1:])
    exponent_bits, mantissa_bits, bias = FORMATS[kind]
    fraction, exponent = np.frexp(np.abs(values))
    mantissa = ((2 * fraction - 1).clip(0) * 2**mantissa_bits).astype(np.uint64)
    code = (exponent - 1 + bias).astype(np.uint64) << np.uint64(mantissa_bits) | mantissa
    sign = (values < 0).astype(np.uint64) << np.uint64(exponent_bits + mantissa_bits)
    return np.where(values == 0, np.uint64(0), code | sign), 1 + exponent_bits + mantissa_bits


def registers(values, lanes, items, kind):
    """Rows of 64 dwords that hold each value at its lane and item."""
    codes, width = encode(values, kind)
    table = np.zeros((64, items.max() + 1), np.uint64)
    table[lanes, items] = codes
    bits = (table[..., None] >> np.arange(width, dtype=np.uint64) & np.uint64(1)).astype(np.uint8)
    return np.packbits(bits.reshape(64, -1), axis=1, bitorder="little").view(np.uint32).T


def factor(values, kind):
    blocks, size, depth = values.shape
    b, i, k = np.indices(values.shape)
    run = depth * size * blocks // 64
    if run == 32 and kind in ("fp8", "bf8"):
        groups = 64 // size
        return registers(
            values, i + size * (k // 16 % groups), 16 * (k // 16 // groups) + k % 16, kind
        )
    return registers(values, i + size * (b + blocks * (k // run)), k % run, kind)


def accumulator(values, kind):
    b, i, j = np.indices(values.shape)
    lanes, items = {
        (32, False): (j + 32 * (i // 4 % 2), 16 * b + 4 * (i // 8) + i % 4),
        (16, False): (j + 16 * (i // 4), 4 * b + i % 4),
        (4, False): (j + 4 * b, i),
        (16, True): (j + 16 * (i % 4), i // 4),
        (4, True): (j + 4 * b + 16 * i, 0 * i),
    }[values.shape[1], kind == "f64"]
    return registers(values, lanes, items, kind)


class Batch:
    """Cases that share one code object."""

    def __init__(self, chip):
        self.chip, self.bodies, self.data = chip, {}, {}

    def add(self, mnemonic, operands, wanted, modifiers="", shift=0):
        """A, B, C, and any scales or indices. C and D are in AGPRs, `shift` apart."""
        places = [("v", 8), ("v", 16), ("a", 0), ("v", 24), ("v", 25)]
        names, lines = [], ["v_mov_b32 v2, v1"]
        for (file, first), rows in zip(places, operands, strict=False):
            names.append(f"{file}[{first}:{first + len(rows) - 1}]")
            for n in range(len(rows)):
                lines += [
                    f"global_load_dword {file}{first + n}, v2, s[4:5]",
                    "v_add_u32 v2, 256, v2",
                ]
        if "smfmac" in mnemonic:
            del names[2]
        result = f"a[{shift}:{shift + len(wanted) - 1}]"
        lines += ["s_waitcnt vmcnt(0)", f"{mnemonic} {result},  {', '.join(names)} {modifiers}"]
        lines += ["s_nop 15", "s_nop 3"]
        for n in range(len(wanted)):
            lines += [f"global_store_dword v1, a{shift + n}, s[6:7]", "v_add_u32 v1, 256, v1"]
        name = f"k{len(self.bodies)}"
        self.bodies[name] = "\n".join(lines)
        self.data[name] = (f"{mnemonic} {modifiers}", np.concatenate(operands).copy("C"), wanted)

    def check(self):
        image = build_assembly(self.bodies, self.chip)
        for name, (label, inputs, wanted) in self.data.items():
            result = np.zeros(wanted.shape, np.uint32)
            device(self.chip).run(image, name, 1, 64, inputs, result)
            np.testing.assert_array_equal(result, wanted, label)


def matrices(shape):
    """A, B transposed, and C, by block. C is never zero, so no sum is -0."""
    size, _, depth, blocks = map(int, [*re.findall(r"\d+", shape), 1][:4])
    rng = np.random.default_rng(depth)
    a, b = rng.integers(-4, 5, (2, blocks, size, depth))
    return a, b, rng.integers(1, 100, (blocks, size, size))


@pytest.mark.parametrize(("chip", "count"), [("gfx90a", 27), ("gfx942", 32), ("gfx950", 36)])
def test_every_opcode(chip, count):
    batch = Batch(chip)
    for name, shapes in (entry for group in OPCODES[chip] for entry in group.items()):
        kinds = name.split("_") if name in FP8 else [name.removesuffix("_1k")] * 2
        kinds = [kind + "z" * (name in FP8 and chip == "gfx942") for kind in kinds]
        result = {"i8": "i32", "f64": "f64"}.get(name, "f32")
        for shape in shapes.split():
            a, b, c = matrices(shape)
            suffix = shape.split("_")[0] + name if chip == "gfx90a" else f"{shape}_{name}"
            operands = [factor(a, kinds[0]), factor(b, kinds[1]), accumulator(c, result)]
            wanted = accumulator(a @ b.transpose(0, 2, 1) + c, result)
            batch.add(f"v_mfma_{result}_{suffix}", operands, wanted)
    assert len(batch.bodies) == count
    batch.check()


@pytest.mark.parametrize(("chip", "count"), [("gfx942", 14), ("gfx950", 28)])
def test_every_sparse_opcode(chip, count):
    batch, rng = Batch(chip), np.random.default_rng(0)
    for name, size, stretch in product(
        ["f16", "bf16", "i8", *FP8], [16, 32], range(1, count // 14 + 1)
    ):
        kinds = name.split("_") if name in FP8 else [name] * 2
        kinds = [kind + "z" * (name in FP8 and chip == "gfx942") for kind in kinds]
        result, per_16_bytes = "i32" if name == "i8" else "f32", 8 if "16" in name else 16
        groups, per_lane = 64 // size, per_16_bytes * stretch
        shape = f"{size}x{size}x{groups * per_lane}"
        dense, b, c = matrices(shape)
        # Two places of each four along k, in rising order.
        places = np.sort(rng.random((size, groups * per_lane // 4, 4)).argsort(2)[..., :2], 2)
        fours, a = dense.reshape(size, -1, 4), np.zeros_like(dense)
        kept = np.take_along_axis(fours, places, 2)
        np.put_along_axis(a.reshape(fours.shape), places, kept, 2)
        # A lane's indices are in the order of its items of A. They go in the last set.
        by_lane = places.reshape(size, groups, -1).swapaxes(0, 1).reshape(64, -1)
        indices = (by_lane << 2 * np.arange(per_lane // 2)).sum(1) << 32 - per_lane
        _, j, k = np.indices(b.shape)
        run = k // per_16_bytes
        operands = [
            factor(kept.reshape(1, size, -1), kinds[0]),
            registers(
                b,
                j + size * (run % groups),
                run // groups * per_16_bytes + k % per_16_bytes,
                kinds[1],
            ),
            accumulator(c, result),
            indices.astype(np.uint32)[None],
        ]
        wanted = accumulator(a @ b.transpose(0, 2, 1) + c, result)
        batch.add(
            f"v_smfmac_{result}_{shape}_{name}", operands, wanted, f"abid:{32 // per_lane - 1}"
        )
    assert len(batch.bodies) == count
    batch.check()


@pytest.mark.parametrize("shape", ["16x16x128", "32x32x64"])
def test_mixed_formats_and_scales(shape):
    batch = Batch("gfx950")
    a, b, c = matrices(shape)
    size, depth = a.shape[1:]
    # Byte 1 of A's scale operand and byte 2 of B's are used.
    scales = np.random.default_rng(0).integers(127, 130, (2, depth // 32, size), dtype=np.uint32)
    scaled = [m * 2.0 ** (s.T.repeat(32, 1) - 127.0) for m, s in zip((a, b), scales, strict=True)]
    kinds = ["fp8", "bf8", "fp6", "bf6", "fp4"]
    for cbsz, blgp in np.ndindex(5, 5):
        operands = [factor(a, kinds[cbsz]), factor(b, kinds[blgp]), accumulator(c, "f32")]
        formats = f"cbsz:{cbsz} blgp:{blgp}"
        wanted = accumulator(a @ b.transpose(0, 2, 1) + c, "f32")
        batch.add(f"v_mfma_f32_{shape}_f8f6f4", operands, wanted, formats)
        operands += [scales[0].reshape(1, 64) << 8, scales[1].reshape(1, 64) << 16]
        wanted = accumulator(scaled[0] @ scaled[1].transpose(0, 2, 1) + c, "f32")
        selectors = f"op_sel:[1,0,0] op_sel_hi:[0,1,0] {formats}"
        batch.add(f"v_mfma_scale_f32_{shape}_f8f6f4", operands, wanted, selectors)
    batch.check()


@pytest.mark.parametrize(("kind", "result"), [("i8", "i32"), ("f16", "f32")])
def test_the_result_may_overlap_part_of_the_sum(kind, result):
    batch = Batch("gfx90a")
    a, b, c = matrices("16x16x16")
    operands = [factor(a, kind), factor(b, kind), accumulator(c, result)]
    wanted = accumulator(a @ b.transpose(0, 2, 1) + c, result)
    batch.add(f"v_mfma_{result}_16x16x16{kind}", operands, wanted, shift=2)
    batch.check()


def test_broadcasts_and_negation():
    batch = Batch("gfx942")
    a, b, c = matrices("16x16x1_4b")
    operands = [factor(a, "f32"), factor(b, "f32"), accumulator(c, "f32")]
    for modifiers, from_a, from_b in [
        ("cbsz:2 abid:3", [3, 3, 3, 3], [0, 1, 2, 3]),
        ("cbsz:1 abid:1 blgp:1", [1, 1, 3, 3], [0, 1, 0, 1]),
        ("blgp:2", [0, 1, 2, 3], [2, 3, 2, 3]),
        ("blgp:3", [0, 1, 2, 3], [1, 2, 3, 0]),
        ("blgp:6", [0, 1, 2, 3], [2, 2, 2, 2]),
    ]:
        wanted = accumulator(a[from_a] @ b[from_b].transpose(0, 2, 1) + c, "f32")
        batch.add("v_mfma_f32_16x16x1_4b_f32", operands, wanted, modifiers)
    a, b, c = matrices("16x16x4")
    operands = [factor(a, "f64"), factor(b, "f64"), accumulator(c + 100, "f64")]
    wanted = accumulator(-a @ b.transpose(0, 2, 1) - c - 100, "f64")
    batch.add("v_mfma_f64_16x16x4_f64", operands, wanted, "neg:[1,0,1]")
    batch.check()


@pytest.mark.parametrize(("chip", "wanted"), [("gfx90a", 0), ("gfx942", 16 * 2.0**-24)])
def test_only_gfx90a_flushes_f16_denormals(chip, wanted):
    batch = Batch(chip)
    operands = [np.full((n, 64), x, np.uint32) for n, x in [(2, 0x10001), (2, 0x3C003C00), (4, 0)]]
    batch.add(
        "v_mfma_f32_16x16x16f16", operands, np.full((4, 64), wanted, np.float32).view(np.uint32)
    )
    batch.check()
