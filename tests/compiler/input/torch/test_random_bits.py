"""The generator gives Philox4x32-10's bits, on every kind of target."""

from pathlib import Path

import numpy as np
import pytest
import tilewright as tw
from gpus import require_gpu_for

SOURCE = Path(__file__).parent / "Inputs" / "random.mlir"
ROWS, COLUMNS, WORD = 3, 37, 2**32


def philox(counter, key):
    a, b, c, d = counter
    for step in range(10):
        first, second = divmod(0xD2511F53 * a, WORD), divmod(0xCD9E8D57 * c, WORD)
        keys = (key[0] + step * 0x9E3779B9) % WORD, (key[1] + step * 0xBB67AE85) % WORD
        a, b, c, d = second[0] ^ b ^ keys[0], second[1], first[0] ^ d ^ keys[1], first[1]
    return a, b, c, d


def halves(seed, stream):
    key = seed % WORD, seed // WORD % WORD
    blocks = np.array([philox((i, 0, stream, 0), key) for i in range(ROWS * COLUMNS)], "<u4")
    return blocks.view("<u8").T.reshape(2, ROWS, COLUMNS)


def test_the_reference_gives_the_published_values():
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    full = WORD - 1
    assert philox([full] * 4, [full] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "gfx942", "backend": "llvm", "device": "emulator"},
        {"target": "gfx950", "backend": "direct", "device": "emulator"},
        {"target": "sm_90"},
    ],
    ids=["cpu", "gfx942 llvm", "gfx950 direct", "sm_90"],
)
def test_elements_are_a_function_of_seed_stream_and_position(options):
    require_gpu_for(options.get("target", "cpu"))
    module = tw.compile(SOURCE, **options)
    for seed, low, high in [(0, -3, 10), (-0x123456789ABCDEF, -(2**63), 2**63 - 1)]:
        integers, singles, doubles, normals = module(np.array(seed, np.int64), ROWS, low, high)
        wanted = [low + int(bits) % (high - low) for bits in halves(seed, 0)[0].flat]
        assert np.asarray(integers).ravel().tolist() == wanted
        first, second = halves(seed, 5)
        np.testing.assert_array_equal(singles, (first >> 40) / 2**24)
        np.testing.assert_array_equal(doubles, (first >> 11) / 2**53)
        radii = np.sqrt(-2 * np.log(((first >> 33) + 0.5) / 2**31))
        np.testing.assert_allclose(
            normals, radii * np.cos(2 * np.pi * (second / 2.0**64)), atol=1e-5
        )
    with pytest.raises(tw.Error, match="a lower bound that is below the upper one"):
        module(np.array(0, np.int64), ROWS, 4, 4)
