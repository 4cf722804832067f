"""`_grouped_mm` at each size of block, with groups that are empty, lopsided or end early."""

import json
from pathlib import Path

import numpy as np
import pytest
import tilewright as tw
from gpus import require_gpu_for

SOURCE = Path(__file__).parent / "Inputs" / "grouped.mlir"
LENGTHS = [
    *([0, 0, 0, 0, 0], [1, 0, 0, 1, 0], [3, 9, 0, 20, 7]),
    *([16, 0, 32, 1, 15], [1, 1, 1, 1, 97], [0, 0, 90, 0, 0]),
    *([129, 65, 1, 193, 257], [0, 640, 0, 64, 0]),
]


@pytest.mark.parametrize(
    "options",
    [{}, {"target": "gfx942", "device": "emulator"}, {"target": "sm_90"}],
    ids=["cpu", "gfx942", "sm_90"],
)
def test_each_row_meets_its_own_matrix(options, monkeypatch):
    require_gpu_for(options.get("target", "cpu"))
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_STRICT", "1")
    module, random = tw.compile(SOURCE, **options), np.random.default_rng(0)
    for spare, lengths in enumerate(LENGTHS):
        groups = np.repeat(np.arange(5), lengths)
        rows = random.integers(-4, 5, (len(groups) + spare % 3, 24)).astype(np.float16)
        weights = random.integers(-4, 5, (5, 19, 24)).astype(np.float16)
        # Padding must not carry these to any other row.
        weights[np.equal(lengths, 0)] = rows[len(groups) :] = np.nan
        wanted = np.zeros((len(rows), 19), np.float16)
        wanted[: len(groups)] = np.einsum("rk,rnk->rn", rows[: len(groups)], weights[groups])
        got = module(rows, weights, np.cumsum(lengths).astype(np.int32))
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_blocks_take_matrix_instructions_and_no_weight_is_copied(tilewright, target):
    shown = json.loads(tilewright("explain", SOURCE, f"--target={target}", "--json").stdout)
    readers = [k for k in shown["kernels"] if "transpose" in json.dumps(k)]
    assert {k["path"] for k in readers} == {"matrix", "rows"}
