"""Matmuls whose rows are not whole chunks read padded copies of their operands."""

import json

import numpy as np
import pytest

ORDERS = ["mk,kn", "mk,nk", "km,kn", "km,nk"]
FORCED = "--plan=relayout=1"


@pytest.mark.parametrize("element", ["f16", "i8"])
def test_orders_and_sizes(matmuls, run, target, element):
    for order in ORDERS:
        matmuls.add(element, 77, 301, 203, order).add(element, 80, 301, 208, order)
    matmuls.add(element, 80, 304, 203).check(run, target, FORCED)


@pytest.mark.parametrize("order", ["mk,kn", "km,nk"])
def test_dynamic_sizes(matmuls, run, target, order):
    for sizes in [(77, 301, 203), (80, 304, 208), (80, 301, 208), (5, 7, 0), (0, 7, 3), (1, 1, 1)]:
        matmuls.add("bf16", *sizes, order, dynamic=True)
    matmuls.check(run, target, FORCED)


def test_padding_meets_no_infinity(matmuls, run, target):
    matmuls.add("f16", 70, 35, 19)
    a, b, c = matmuls.inputs
    # In memory, these follow the ends of rows that must stay finite.
    a[1, 0], b[1, 0] = np.inf, np.nan
    (got,) = run(matmuls.text, [a, b, c], target, FORCED)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, (a[:, :, None].astype(np.float32) * b).sum(1) + c)


@pytest.mark.parametrize(
    ("sizes", "order", "copies"),
    [
        ((777, 3001, 515), "mk,kn", 2),
        ((777, 3000, 515), "mk,kn", 1),
        ((777, 3001, 512), "mk,kn", 1),
        ((777, 3001, 512), "mk,nk", 0),
    ],
)
def test_hopper_copies_only_what_tma_cannot_move(matmuls, explain, sizes, order, copies):
    *before, matmul = explain(matmuls.add("bf16", *sizes, order).text, "--target=sm_90")
    assert ["relayout=1" in kernel["plan"] for kernel in before] == [True] * copies
    assert matmul["reason"] == "TMA can move its operands"


@pytest.mark.parametrize("sizes", [(77, 301, 203), (32, 4097, 3001)])
def test_no_copy_where_it_would_not_pay(matmuls, explain, sizes):
    kernels = explain(matmuls.add("f16", *sizes).text, "--target=sm_90")
    assert not any("relayout" in kernel["plan"] for kernel in kernels)


@pytest.mark.parametrize(
    ("sizes", "pads"), [((513, 515, 517), True), ((512, 512, 512), False), ((65, 67, 69), False)]
)
def test_the_host_pads_only_large_odd_sizes(matmuls, tilewright, sizes, pads):
    m, n, k = sizes
    text = matmuls.add("f16", 1, 1, 1, dynamic=True).text
    inputs = [f"--input={shape}=1" for shape in (f"{m}x{k}xf16", f"{k}x{n}xf16", f"{m}x{n}xf32")]
    report = tilewright("bench", "-", "--target=gfx942", "--json", *inputs, input=text)
    names = [kernel["name"] for kernel in json.loads(report.stdout)["counts"]["kernels"]]
    assert names
    assert ["odd_sizes" in name for name in names] == [pads] * len(names)


def test_hopper_keeps_wgmma_at_dynamic_odd_sizes(matmuls, explain):
    kernels = explain(matmuls.add("f16", 1, 1, 1, dynamic=True).text, "--target=sm_90")
    paths = [kernel["path"] for kernel in kernels if "odd_sizes" in kernel["name"]]
    assert paths[-1] == "wgmma"
