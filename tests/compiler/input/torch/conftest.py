"""With TILEWRIGHT_EVERY_TARGET=1, these tests run on every target that needs no GPU."""

import os
from pathlib import Path

import numpy as np
import pytest

CPU, GFX90A = ("--target=cpu",), ("--target=gfx90a",)
EVERY_TARGET = [CPU] + [
    (f"--target={chip}", f"--backend={backend}")
    for chip in ("gfx90a", "gfx942", "gfx950")
    for backend in ("llvm", "direct")
]


def pytest_generate_tests(metafunc):
    """Each of these arguments holds the flags for one target, by default the one it names."""
    for name, usual in {"cpu_target": CPU, "amd_target": GFX90A}.items():
        if name in metafunc.fixturenames:
            every = os.environ.get("TILEWRIGHT_EVERY_TARGET")
            metafunc.parametrize(name, EVERY_TARGET if every else [usual], ids=" ".join)


@pytest.fixture(scope="session")
def recorded():
    """For each case's key: the form of its results, and their values."""
    found = {}
    with np.load(Path(__file__).parent / "Inputs" / "aten.npz") as arrays:
        for name, array in arrays.items():
            key, form, _ = name.split("-")
            found.setdefault(key, (form, []))[1].append(array)
    return found
