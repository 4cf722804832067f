"""Attention does not read the end of a cache that its mask hides, so NaNs there do no harm."""

import numpy as np
import pytest
import tilewright as tw
from gpus import require_gpu_for

KEYS = 200
TARGETS = {
    "cpu": {},
    "gfx942": {"target": "gfx942", "device": "emulator"},
    "gfx950 direct": {"target": "gfx950", "backend": "direct", "device": "emulator"},
    "sm_90": {"target": "sm_90"},
}


def source(queries, keys, mask):
    q, k = f"tensor<2x4x{queries}x16xf16>", f"tensor<2x2x{keys}x16xf16>"
    mask = f"tensor<2x1x{queries}x{keys}x{mask}>"
    return f"""func.func @main(%q: {q}, %k: {k}, %v: {k}, %mask: {mask}) -> {q} {{
      %r = tw.attention %q, %k, %v, %mask : ({q}, {k}, {k}, {mask}) -> {q}
      return %r : {q}
    }}"""


def attend(q, k, v, is_seen):
    k, v = (np.repeat(x, 2, 1).astype(np.float64) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / 4) * is_seen
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


@pytest.mark.parametrize(
    ("target", "queries", "keys", "mask"),
    [
        *((target, 1, KEYS, "i1") for target in TARGETS),
        *((target, 3, "?", "f16") for target in TARGETS),
        ("cpu", 20, KEYS, "f16"),
    ],
)
def test_keys_after_the_last_visible_one_are_not_read(target, queries, keys, mask, monkeypatch):
    require_gpu_for(TARGETS[target].get("target", "cpu"))
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_STRICT", "1")
    module = tw.compile(source(queries, keys, mask), **TARGETS[target])
    random = np.random.default_rng(0)
    q = random.normal(size=(2, 4, queries, 16)).astype(np.float16)
    for lengths in ([0, 0], [1, 0], [3, 77], [129, 64], [5, KEYS]):
        k, v = random.normal(size=(2, 2, 2, KEYS, 16)).astype(np.float16)
        ends = np.reshape(lengths, (2, 1, 1, 1)) - np.arange(queries)[::-1, None]
        is_seen = (np.arange(KEYS) < ends) & (np.arange(KEYS) % 50 != 1)
        wanted = attend(q, k, v, is_seen)
        k[:, :, max(lengths) :] = v[:, :, max(lengths) :] = np.nan
        given = is_seen if mask == "i1" else np.where(is_seen, 0, -np.inf).astype(np.float16)
        np.testing.assert_allclose(module(q, k, v, given), wanted, atol=3e-3, rtol=2e-3)
