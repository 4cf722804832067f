"""Random kernels, random programs, matmuls and convolutions through the direct backend."""

import subprocess
import sys

import pytest
from compare_backends import BATCH, SETTINGS, compare
from direct_harness import CHIPS


@pytest.mark.parametrize("turn", range(len(SETTINGS)))
def test_random_kernels_agree_with_llvm(turn):
    verdicts = compare(range(turn * BATCH, (turn + 1) * BATCH))
    assert {seed: text for seed, text in verdicts.items() if not text.startswith("equal")} == {}


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("limit", [512, 32])
def test_random_programs(repository, chip, limit):
    first = 20000 + 1000 * CHIPS.index(chip) + limit
    flags = [f"--target={chip}", "--strict", "--backend=direct", f"--max-registers={limit}"]
    command = [sys.executable, "-m", "tests.generator", f"--seeds={first}:{first + 6}", *flags]
    done = subprocess.run(command, cwd=repository, capture_output=True, text=True, check=False)
    assert done.stdout.endswith("6 passed, 0 failed\n"), done.stdout + done.stderr


@pytest.mark.parametrize("chip", CHIPS)
def test_products_with_and_without_spills(matmuls, run, explain, chip):
    matmuls.add("f16", 256, 128, 192, "mk,nk").add("i8", 37, 19, 141, "km,kn", dynamic=True)
    flags = [f"--target={chip}", "--backend=direct", "--plan=tile_m=128,tile_n=128,split=1"]
    for limit, spills in [("--max-registers=512", False), ("--max-registers=48", True)]:
        assert (explain(matmuls.text, *flags, limit)[0]["resources"]["spills"] > 0) == spills
        matmuls.check(run, *flags, limit)


def test_values_beyond_the_vgprs_live_in_agprs(explain, tilewright):
    text = """!q = tensor<1x1x128x512xf16>
    func.func @main(%q: !q, %k: !q, %v: !q) -> !q {
      %r = tw.attention %q, %k, %v : (!q, !q, !q) -> !q
      return %r : !q
    }"""
    flags = ["--target=gfx950", "--backend=direct", "--plan=tile_m=128,tile_n=64"]
    resources = explain(text, *flags)[0]["resources"]
    assert resources["agprs"] > 0
    assert resources["spills"] == 0
    tilewright("verify", "-", *flags, "--strict", input=text)


@pytest.mark.parametrize("chip", CHIPS)
def test_convolutions_in_all_directions(tilewright, chip):
    shape = "-n 2 -c 16 -H 9 -W 11 -k 24 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -F 0 -V 1"
    done = tilewright(
        "convfp16", *shape.split(), f"--target={chip}", "--backend=direct", "--strict"
    )
    assert done.stdout.count("Verifies OK") == 3
