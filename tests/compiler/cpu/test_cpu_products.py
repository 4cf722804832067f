"""The data-tiled path: every microkernel, the generated code that stands in, and the blocking."""

import platform
import re
from pathlib import Path

import pytest

TILES = Path(__file__).parents[3] / "compiler/cpu/ukernels/Tiles.def"
LEVELS = {"avx2": ("x86-64-v3", 32, "avx2"), "avx512": ("x86-64-v4", 64, "avx512bw")}
KINDS = {"f64": "f64", "f32": "f32", "f16": "f16", "bf16": "bf16", "i8": "i16"}


def needs(feature):
    if platform.machine() != "x86_64" or feature not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this CPU lacks {feature}")


@pytest.mark.parametrize("isa", LEVELS)
@pytest.mark.parametrize("element", KINDS)
def test_every_microkernel(products, run, explain, isa, element):
    cpu, vector_bytes, feature = LEVELS[isa]
    needs(feature)
    tiles = [(int(r), int(v)) for r, v in re.findall(rf"\({isa}, (\d+), (\d+)", TILES.read_text())]
    # A single row is read in place, which the integer layout does not allow.
    tiles = [tile for tile in tiles if tile[0] > 1 or element != "i8"]
    lanes = vector_bytes // (8 if element == "f64" else 4)
    for rows, vectors in tiles:
        products.add(element, rows, vectors * lanes - 1, 37)
    used = {kernel["instruction"] for kernel in explain(products.text, f"--cpu={cpu}")}
    assert used == {f"tw_mmt4d_{isa}_{KINDS[element]}_{r}x{v}v" for r, v in tiles}
    products.check(run, f"--cpu={cpu}")


@pytest.mark.parametrize("flags", [[], ["--ukernels=none"], ["--cpu=generic"]], ids=str)
@pytest.mark.parametrize("element", ["f32", "f16", "i8", "i16", "i64"])
def test_blocks_and_edges(products, run, element, flags):
    products.add(element, 601, 1100, 1031).add(element, 130, 259, 77, "km,nk")
    products.add(element, 67, 301, 1100, "mk,nk", dynamic=True).add(element, 3, 700, 333)
    products.add(element, 5, 9, 0, dynamic=True).check(run, *flags)


def test_generated_code_takes_over(products, explain):
    text = products.add("f32", 64, 64, 64).text
    for flag in ("--ukernels=none", "--cpu=x86-64"):
        (kernel,) = explain(text, flag, "--triple=x86_64-linux-gnu")
        assert (kernel["path"], kernel["instruction"]) == ("mmt4d", "")
        assert "generated vector code" in kernel["reason"]


def test_stages_are_readable_and_the_microkernel_is_inlined(products, tilewright, tmp_path):
    text, dump = products.add("f32", 1024, 1024, 1024).text, tmp_path / "dump"
    flags = ["--triple=x86_64-linux-gnu", "--cpu=x86-64-v3", f"--dump-dir={dump}"]
    tilewright("compile", "-", "-o", tmp_path / "m.twm", *flags, input=text)
    planned = next(dump.glob("*plan-kernels.mlir")).read_text()
    assert re.search(r'"pack_lhs".*"pack_rhs".*path = "mmt4d"', planned, re.DOTALL)
    assert "llvm.call @tw_mmt4d_avx2_f32" in next(dump.glob("*emit-kernels.mlir")).read_text()
    assembly = next(dump.glob("*mmt4d.s")).read_text()
    assert "vfmadd231ps" in assembly
    assert "tw_mmt4d" not in assembly


def test_code_does_not_grow_with_the_extent(explain, products):
    text = products.add("f32", 1001, 1001, 1001).text
    sizes = [
        sum(kernel["resources"]["object_bytes"] for kernel in explain(source))
        for source in (text, text.replace("1001", "100001"))
    ]
    assert sizes[1] < 2 * sizes[0]


def test_a_large_plain_contraction_gets_a_remark(products, tilewright, tmp_path):
    text = products.add("f32", 512, 512, 512).text
    done = tilewright("compile", "-", "-o", tmp_path / "m.twm", "-O1", input=text)
    assert re.search(r":2:\d+: remark: this contraction takes the plain path", done.stderr)
