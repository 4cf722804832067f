"""A quick run of the generator for each target and setting, and tests of the generator itself."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gpus import require_gpu_for

from . import running
from .elements import BF16, F16, F32, F64
from .families import FAMILIES
from .recipes import build, generate
from .rotations import x86_levels
from .shrink import shrink
from .values import known, sum_of_products, sum_over

# Each setting gets seeds of its own, so that together they cover more programs.
SETTINGS = [
    ("0:60", []),
    ("1000:1025", ["-O0"]),
    ("2000:2025", ["-O1"]),
    ("3000:3020", ["-O2", "--threads=1"]),
    ("4000:4020", ["--threads=3", "--codegen-opt=0"]),
    ("5000:5030", ["--family=contractions", "--family=convolutions"]),
    ("6000:6020", ["--family=contractions", "--ukernels=none"]),
    ("7000:7030", ["--rotate=cpus", "--family=layout"]),
    ("8000:8025", ["--verify"]),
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


@pytest.mark.parametrize("level", x86_levels(), ids=lambda level: level.flags[-1])
def test_x86_level(generator, tmp_path, level):
    first = 30000 + 100 * x86_levels().index(level)
    only_compile = [] if level.runs else ["--compile", tmp_path]
    generator(f"--seeds={first}:{first + 35}", *level.flags, *only_compile)
    if not level.runs:
        pytest.skip(f"this CPU cannot run {level.flags[-1]}: its programs were only compiled")


def test_amd(generator):
    generator("--seeds=10000:10090", "--rotate=amd")
    generator("--seeds=10100:10118", "--rotate=amd", "-O0")


def test_small_floats(generator):
    generator("--seeds=11000:11015", "--family=small_floats", "--rotate=cpus")
    generator("--seeds=11100:11106", "--family=small_floats", "--verify")
    generator("--seeds=11200:11230", "--family=small_floats", "--rotate=amd")


def test_modules_run_without_the_compiler(generator, tmp_path):
    generator("--seeds=9000:9010", "--compile", tmp_path)
    generator("--modules", tmp_path)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_gpu_compiles(generator, tmp_path, target):
    generator("--seeds=40", f"--target={target}", "--compile", tmp_path)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_gpu_runs(generator, target):
    require_gpu_for(target)
    generator("--seeds=40", f"--target={target}")


def test_a_recipe_builds_the_same_program_again():
    for seed in range(40):
        case = generate(seed)
        assert build(case.recipe).mlir == case.mlir == generate(seed).mlir


# Every result of attention holds an exponential, and long sums are made to round.
@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"attention", "long_sums"}))
def test_most_results_are_compared_exactly(family):
    results = [value for seed in range(40) for value in generate(seed, [family]).expected]
    assert sum(value.exact for value in results) > 0.4 * len(results)


def test_one_wrong_element_is_found():
    results = [value for seed in range(40) for value in generate(seed).expected]
    exact = [value for value in results if value.data.size and value.exact]
    assert len(exact) > 40
    for want in exact:
        array = want.element.to_file(want.data)
        assert running.difference(array, want) is None
        data = want.data.copy()
        data.flat[-1] = 0 if data.flat[-1] else -1
        assert f"1 of {data.size} wrong" in running.difference(array, replace(want, data=data))


def test_the_sign_of_a_zero_counts_only_where_it_is_known():
    want, got = known(F32, [0.0, -0.0], 0, (False,)), np.zeros(2, np.float32)
    assert running.difference(got, want) is None
    assert "1 of 2 wrong" in running.difference(got, replace(want, signed_zeros=True))


@pytest.mark.parametrize("element", [F16, BF16, F32, F64], ids=str)
def test_the_ends_of_a_range_survive_a_file(element):
    numbers = np.array(element.extremes())
    np.testing.assert_array_equal(element.nearest(numbers), numbers)
    np.testing.assert_array_equal(element.from_file(element.to_file(numbers)), numbers)
    assert element.nearest(element.smallest / 2) == 0


def test_the_bounds_of_long_sums_tell_a_running_sum_from_one_in_blocks():
    terms = np.full((2000, 256), 0.1, np.float32)
    running_sum = np.cumsum(terms)[-1]
    zero, a, ones = known(F32, 0), known(F32, terms.ravel()), known(F32, np.ones(terms.size))
    in_blocks = np.cumsum(np.cumsum(terms, 1)[:, -1])[-1]
    for want, good in [
        (sum_over(zero, a, (0,)), terms.sum()),
        (sum_of_products(zero, a, ones, np.dot, terms.size), in_blocks),
    ]:
        assert running.difference(np.asarray(good), want) is None
        assert running.difference(np.asarray(running_sum), want)


def test_a_program_that_never_ends_is_a_failure(tmp_path):
    assert "no end" in running.execute([sys.executable, "-c", "while True: pass"], tmp_path, 1)


def test_shrinking_keeps_the_cause_and_little_else():
    def fails(case):
        return "linalg.transpose" in case.mlir

    large = next(c for c in map(generate, range(999)) if fails(c) and c.mlir.count("\n") > 60)
    small = shrink(large, fails, seconds=60)
    assert fails(small)
    assert small.mlir.count("\n") < 12
    assert sum(value.data.size for value in small.inputs) < 10
