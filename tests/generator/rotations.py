"""Lists of targets that a run goes round, one for each seed."""

import platform
from dataclasses import dataclass
from pathlib import Path

# What each level adds to the one before it, as /proc/cpuinfo spells it.
X86_LEVELS = {
    "x86-64": "sse2",
    "x86-64-v2": "cx16 popcnt ssse3 sse4_1 sse4_2",
    "x86-64-v3": "abm avx avx2 bmi1 bmi2 f16c fma movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


@dataclass(frozen=True)
class Setting:
    flags: list
    # If this machine cannot run the code, it is only compiled.
    runs: bool = True


def x86_levels():
    present, needed, settings = set(Path("/proc/cpuinfo").read_text().split()), set(), []
    triple = ["--triple=x86_64-linux-gnu"] * (platform.machine() != "x86_64")
    for level, features in X86_LEVELS.items():
        needed.update(features.split())
        settings.append(Setting([*triple, f"--cpu={level}"], needed <= present))
    return settings


def cpus():
    arm = Setting(["--triple=aarch64-linux-gnu", "--cpu=neoverse-v1"], runs=False)
    return [*x86_levels(), Setting([]), arm]


def amd():
    """One round in five takes the two-dimensional grids of huge launches."""
    return [
        Setting([f"--target={chip}", f"--backend={backend}", "--strict", *grid])
        for grid in [[]] * 4 + [["--plan=grid_x=3"]]
        for backend in ("llvm", "direct")
        for chip in ("gfx90a", "gfx942", "gfx950")
    ]


ROTATIONS = {"x86": x86_levels, "cpus": cpus, "amd": amd}
