"""GGUF as a parameter file. The expected values follow the format element by element."""

import struct

import numpy as np
import pytest
from generator.small_elements import E2M1, E8M0


def string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def gguf(alignment=32, **tensors):
    """Each tensor is the number of its type, its shape and its bytes."""
    words = string("tokens") + struct.pack("<IIQ", 9, 8, 2) + string("a") + string("bc")
    keys = [words, string("general.alignment") + struct.pack("<II", 4, alignment)]
    header, data = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(keys)) + b"".join(keys), b""
    for name, (kind, shape, content) in tensors.items():
        sizes = struct.pack(f"<I{len(shape)}Q", len(shape), *reversed(shape))
        header += string(name) + sizes + struct.pack("<IQ", kind, len(data))
        data += content + bytes(-len(content) % alignment)
    return header + bytes(-len(header) % alignment) + data


def half(block, at):
    return np.float32(np.frombuffer(bytes(block[at : at + 2]), np.float16)[0])


def nibble(byte, is_high):
    return byte >> 4 * is_high & 15


def signed(byte):
    return (byte ^ 128) - 128


def q4_k(block, i):
    s, j = block[4:16], i // 32
    scale, minimum = s[j] % 64, s[j + 4] % 64
    if j >= 4:
        scale, minimum = s[j + 4] % 16 + 16 * (s[j - 4] // 64), s[j + 4] // 16 + 16 * (s[j] // 64)
    value = nibble(block[16 + 32 * (i // 64) + i % 32], j % 2)
    return value, half(block, 0) * np.float32(scale), half(block, 2) * np.float32(minimum)


def q6_k(block, i):
    h, r = divmod(i, 128)
    high = block[128 + 32 * h + r % 32] >> 2 * (r // 32) & 3
    value = nibble(block[64 * h + r % 64], r // 64) + 16 * high - 32
    return value, half(block, 208) * np.float32(signed(block[192 + i // 16])), 0


def mxfp4(block, i):
    return E2M1.table[nibble(block[1 + i % 16], i // 16)], E8M0.table[block[0]], 0


# A type's number, elements and bytes, where its halves are, the types of its values and scales, the
# elements of a group, and an element's value, scale and minimum.
BLOCKS = {
    "Q8_0": (8, 32, 34, [0], "i8", "f16", 32, lambda b, i: (signed(b[2 + i]), half(b, 0), 0)),
    "Q4_0": (
        *(2, 32, 18, [0], "i4", "f16", 32),
        lambda b, i: (nibble(b[2 + i % 16], i // 16) - 8, half(b, 0), 0),
    ),
    "Q4_K": (12, 256, 144, [0, 2], "i4", "f32", 32, q4_k),
    "Q6_K": (14, 256, 210, [208], "i8", "f32", 16, q6_k),
    "MXFP4": (39, 32, 17, [], str(E2M1), str(E8M0), 32, mxfp4),
}


def holder(*declared):
    """Returns parameters, each of which is a key and a type."""
    kinds = [f"tensor<{kind}>" for _, kind in declared]
    text = "".join(
        f'util.global private @p{i} = #stream.parameter.named<"m"::"{key}"> : {kinds[i]}\n'
        for i, (key, _) in enumerate(declared)
    )
    loads = "".join(f"%{i} = util.global.load @p{i} : {kind}\n" for i, kind in enumerate(kinds))
    names, listed = ", ".join(f"%{i}" for i in range(len(kinds))), ", ".join(kinds)
    return text + f"func.func @main() -> ({listed}) {{\n{loads}return {names} : {listed}\n}}"


@pytest.fixture
def read(tilewright, write, tmp_path):
    def parameters(content, *declared):
        outputs = [tmp_path / f"{i}.npy" for i in range(len(declared))]
        flags = [f"--parameters={write('w.gguf', content)}", *(f"--output=@{o}" for o in outputs)]
        tilewright("run", "-", *flags, input=holder(*declared))
        return [np.load(path) for path in outputs]

    return parameters


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_in_every_form(read, name):
    kind, elements, size, halves, value_type, scale_type, group, element = BLOCKS[name]
    random, rows, length = np.random.RandomState(0), 3, 512
    blocks = random.randint(0, 256, (rows * length // elements, size)).astype(np.uint8)
    for at in halves:
        blocks[:, at : at + 2] = np.float16(random.uniform(-1, 1, (len(blocks), 1))).view(np.uint8)
    if not halves:
        blocks[:, 0] = random.randint(115, 135, len(blocks))
    parts = [[element(block, i) for i in range(elements)] for block in blocks.tolist()]
    values, scales, minimums = np.float32(parts).reshape(rows, length, 3).transpose(2, 0, 1)

    declared = [("w", f"{rows}x{length}x{wide}") for wide in ("f32", "f16")]
    declared += [
        ("w", f"{rows}x{blocks.size // rows}xi8"),
        ("w:values", f"{rows}x{length}x{value_type}"),
        ("w:scales", f"{rows}x{length // group}x{scale_type}"),
        *[("w:minimums", f"{rows}x{length // group}xf32")] * (name == "Q4_K"),
    ]
    got = read(
        gguf(64, x=(0, [1], bytes(4)), w=(kind, [rows, length], blocks.tobytes())), *declared
    )
    np.testing.assert_array_equal(got[0], values * scales - minimums)
    np.testing.assert_array_equal(got[1], got[0].astype(np.float16))
    assert got[2].tobytes() == blocks.tobytes()
    if name == "MXFP4":
        got[3:] = E2M1.from_file(got[3]), E8M0.from_file(got[4])
    np.testing.assert_array_equal(got[3] & 15 if name == "Q4_K" else got[3], values)
    for part, wanted in zip(got[4:], (scales, minimums), strict=False):
        np.testing.assert_array_equal(part, wanted[:, ::group])


def test_plain_tensors_beside_one_that_cannot_be_read(read):
    matrix, numbers = np.arange(6, dtype=np.float16).reshape(2, 3), np.int32([7, -1])
    content = gguf(
        a=(1, [2, 3], matrix.tobytes()), q=(10, [256], bytes(84)), b=(26, [2], numbers.tobytes())
    )
    got = read(content, ("a", "2x3xf16"), ("b", "2xi32"))
    assert [array.tolist() for array in got] == [matrix.tolist(), numbers.tolist()]


Q4 = gguf(w=(2, [2, 32], bytes(36)))
REFUSED = {
    "a known type": (gguf(w=(10, [256], bytes(84))), "w", "256xf16", "has the GGUF type Q2_K"),
    "a new type": (gguf(w=(99, [4], bytes(4))), "w:values", "4xi8", "the GGUF type number 99"),
    "transposed": (Q4, "w", "32x2xf16", "is a tensor<2x32xf16>"),
    "other values": (Q4, "w:values", "2x32xf4E2M1FN", "holds i4"),
    "another sign": (Q4, "w:values", "2x32xui4", "holds i4"),
    "half a block": (gguf(w=(2, [2, 16], bytes(18))), "w", "2x16xf16", "are not whole blocks"),
    "a huge shape": (gguf(w=(0, [2**62, 2**62], b"")), "w", "4xf32", "an impossible shape"),
    "no data": (Q4[:-40], "w", "2x32xf16", "lies outside the file"),
    "no header": (Q4[:50], "w", "2x32xf16", "its header runs past its end"),
    "big-endian": (b"GGUF\0\0\0\3" + Q4[8:], "w", "2x32xf16", "only little-endian"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(tilewright, write, case):
    content, key, declared, cause = REFUSED[case]
    flag = f"--parameters={write('w.gguf', content)}"
    assert cause in tilewright.error("run", "-", flag, input=holder((key, declared)))
