"""A quick run of the generator for each target and setting, and tests of the generator itself."""

import subprocess
import sys
from dataclasses import replace

import pytest

from . import running
from .families import FAMILIES
from .recipes import build, generate
from .shrink import shrink

# Each setting gets seeds of its own, so that together they cover more programs.
SETTINGS = [
    ("0:120", []),
    ("1000:1030", ["-O0"]),
    ("2000:2030", ["-O1"]),
    ("3000:3030", ["-O2", "--threads=1"]),
    ("4000:4030", ["--threads=3", "--codegen-opt=0"]),
    ("5000:5040", ["--family=contractions", "--family=convolutions"]),
    ("6000:6030", ["--family=contractions", "--ukernels=none"]),
    ("7000:7030", ["--cpu=generic"]),
    ("8000:8030", ["--verify"]),
]
GPU_TARGETS = ["sm_80", "sm_90"]


@pytest.fixture
def generator(repository, tilewright):
    def run(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "tests.generator", "--shrink=2", *map(str, arguments)],
            cwd=repository,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.endswith(" passed, 0 failed\n")

    return run


@pytest.mark.parametrize(("seeds", "flags"), SETTINGS, ids=[" ".join(s[1]) for s in SETTINGS])
def test_cpu(generator, seeds, flags):
    generator(f"--seeds={seeds}", *flags)


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx950"])
def test_amd(generator, chip):
    first = 10000 + 100 * int(chip[3:], 16)
    generator(f"--seeds={first}:{first + 30}", f"--target={chip}", "--strict")
    generator(f"--seeds={first + 30}:{first + 36}", f"--target={chip}", "--strict", "-O0")


def test_modules_run_without_the_compiler(generator, tmp_path):
    generator("--seeds=9000:9010", "--compile", tmp_path)
    generator("--modules", tmp_path)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_gpu_compiles(generator, tmp_path, target):
    generator("--seeds=40", f"--target={target}", "--compile", tmp_path)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_gpu_runs(generator, tilewright, write, tmp_path, target):
    source = write("empty.mlir", "func.func @main() { return }")
    tilewright("compile", source, f"--target={target}", "-o", tmp_path / "empty.twm")
    if tilewright("run", tmp_path / "empty.twm", code=None).returncode:
        pytest.skip(f"no GPU here runs {target}: its random programs were only compiled")
    generator("--seeds=40", f"--target={target}")


def test_a_recipe_builds_the_same_program_again():
    for seed in range(40):
        case = generate(seed)
        assert build(case.recipe).mlir == case.mlir == generate(seed).mlir


# Every result of attention holds an exponential.
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "attention"])
def test_most_results_are_compared_exactly(family):
    results = [value for seed in range(40) for value in generate(seed, [family]).expected]
    assert sum(value.exact for value in results) > 0.4 * len(results)


def test_one_wrong_element_is_found():
    results = (value for seed in range(40) for value in generate(seed).expected)
    for want in (value for value in results if value.data.size and value.exact):
        array = want.element.to_file(want.data)
        assert running.difference(array, want) is None
        data = want.data.copy()
        data.flat[-1] = 0 if data.flat[-1] else -1
        assert f"1 of {data.size} wrong" in running.difference(array, replace(want, data=data))


def test_shrinking_keeps_the_cause_and_little_else():
    def fails(case):
        return "linalg.transpose" in case.mlir

    large = next(c for c in map(generate, range(999)) if fails(c) and c.mlir.count("\n") > 60)
    small = shrink(large, fails, seconds=60)
    assert fails(small)
    assert small.mlir.count("\n") < 12
    assert sum(value.data.size for value in small.inputs) < 10
