"""The symbolic checker catches faults that are planted in an allocation."""

import random
import re

import pytest
from compare_backends import run
from direct_harness import INPUTS, binaries_of, opt
from kernel_generator import module

RIGHT = (INPUTS / "allocated.mlir").read_text()


def place(name, register):
    return re.search(rf"!{name} = .*, (\d+)>", RIGHT)[0], f"!{name} = !amdgcn.{register}"


# The text to replace, its replacement, and the complaint.
FAULTS = {
    "a loop overwrites its initial value": (*place("first", "vgpr<1, 2>"), "at 'v_cmp_lt_u32', v2"),
    "a loop overwrites what its next turn reads": (
        *place("temporary", "vgpr<1, 0>"),
        "at 'v_add_u32', v0",
    ),
    "one side overwrites a scalar of the other": (
        *place("scalar", "sgpr<1, 2>"),
        "at 'v_add_u32', s2",
    ),
    "the saved lanes are overwritten": (*place("saved", "sgpr<2, 2>"), "at 'yield', s3"),
    "a tie is broken": (*place("shifted", "vgpr<1, 5>"), "the tied operand v4 is not v5"),
    "a copy is missing": ('amdgcn.move "v2 = v1"', "", "at 'loop', v2"),
    "a reload takes the wrong slot": ("v4 = slot0", "v4 = slot1", "at 'pack', v4"),
}


def test_the_right_allocation_passes(tilewright_opt):
    tilewright_opt("--tw-amdgcn-check", input=RIGHT)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault(tilewright_opt, fault):
    old, new, complaint = FAULTS[fault]
    text = RIGHT.replace(old, new)
    if "sgpr<1, 2>" in new:
        text = text.replace("v2 = s3", "v2 = s2")
    if "!first" in new:
        text = text.replace('amdgcn.move "v2 = v1"', "")
    assert complaint in tilewright_opt("--tw-amdgcn-check", input=text, code=1).stderr


def test_whatever_it_accepts_runs_right(tilewright_opt):
    """Drops or misdirects one move at a time, in a real allocation with spills."""
    seed, settings = 3, '{amdgcn.chip = "gfx942", amdgcn.max_registers = 24}'
    source = f"module attributes {settings} {{ gpu.module @kernels {{ {module([seed])} }} }}"
    lines = opt(
        source, *(f"--tw-amdgcn-{s}" for s in ("translate", "legalize", "allocate"))
    ).splitlines()

    def result(text):
        last = (f"--tw-amdgcn-{s}" for s in ("flatten", "insert-waits", "fix-hazards", "emit"))
        return run(binaries_of(opt(text, *last))[0], "gfx942", seed)

    expected, caught = result("\n".join(lines)), 0
    assert isinstance(expected, bytes)
    moves = [i for i, line in enumerate(lines) if re.search(r'amdgcn\.move "[a-z]+\d+ =', line)]
    for turn, i in enumerate(random.Random(0).sample(moves, 24)):
        neighbour = re.sub(r"\d+", lambda number: str(int(number[0]) ^ 1), lines[i], count=1)
        text = "\n".join([*lines[:i], neighbour if turn % 2 else "", *lines[i + 1 :]])
        if "does not hold" in tilewright_opt("--tw-amdgcn-check", input=text, code=None).stderr:
            caught += 1
        else:
            assert result(text) == expected, lines[i]
    assert caught >= 20
