"""The names of GPUs, and the budgets of their plans."""

import json
import re

import pytest

EMPTY = "func.func @main() { return }"


@pytest.mark.parametrize(
    ("name", "served_by"),
    [
        ("gfx942:sramecc+:xnack-", "gfx942"),
        ("gfx90a:xnack+:sramecc-", "gfx90a"),
        ("gfx950:xnack-", "gfx950"),
        ("sm_90a", "sm_90"),
        *((f"sm_{n}", "sm_80") for n in [86, 87, 89, 100, "100a", "103f", 110, 120, "120a", 121]),
    ],
)
def test_a_chip_gets_the_code_that_serves_it(tilewright, name, served_by):
    iree = "--iree-rocm-target" if "gfx" in name else "--iree-cuda-target"
    for flag in ["--target", iree]:
        report = tilewright("explain", "-", "--json", f"{flag}={name}", input=EMPTY).stdout
        assert json.loads(report)["target"] == served_by


@pytest.mark.parametrize("name", ["sm_75", "sm_85", "sm_80a", "gfx942:xnack", "gfx942:wave32+"])
def test_other_names_are_refused(tilewright, name):
    line = tilewright.error("explain", "-", f"--target={name}", input=EMPTY, code=2)
    assert f"unknown target '{name}'" in line


@pytest.mark.parametrize(("chip", "unit_kib"), [("sm_80", 164), ("sm_86", 100), ("sm_120", 100)])
def test_the_resident_workgroups_fit_an_sm(explain, chip, unit_kib):
    for element, wide in [("f16", "f32"), ("i8", "i32"), ("f32", "f32")]:
        a, c = f"tensor<4096x4096x{element}>", f"tensor<4096x4096x{wide}>"
        text = f"""func.func @main(%a: {a}, %b: {a}, %c: {c}) -> {c} {{
          %r = linalg.matmul ins(%a, %b : {a}, {a}) outs(%c : {c}) -> {c}
          return %r : {c}
        }}"""
        (kernel,) = explain(text, f"--target={chip}", "--codegen-opt=0")
        resident = int(re.search(r"resident=(\d+)", kernel["plan"])[1])
        shared = kernel["resources"]["shared_bytes"]
        assert shared <= 99 << 10
        assert resident * (shared + 1024) <= unit_kib << 10
