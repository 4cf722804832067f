"""Each ATen rule against what PyTorch gave for the same call, with static and dynamic sizes."""

import re
from pathlib import Path

import numpy as np
import pytest
from aten_cases import GROUPS
from aten_program import BACKEND, Program

INPUTS = Path(__file__).parent / "Inputs"
BY_HAND = "syntax.mlir", "random.mlir", "grouped.mlir"
# A few units in the last place, of the result or of the terms that it is a sum of.
TOLERANCES = {"float16": 1e-3, "float32": 5e-6, "float64": 1e-14}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("group", GROUPS)
def test_rules_give_pytorchs_values(run, recorded, cpu_target, group, dynamic):
    program, wanted = Program(dynamic), []
    for case in GROUPS[group]:
        assert case.key in recorded, f"run record.py for {case}"
        program.call(case, *recorded[case.key])
        wanted += [(case, array) for array in recorded[case.key][1]]
    results = run(program.text, program.inputs, *cpu_target, results=len(wanted))
    faults = []
    for got, (case, want) in zip(results, wanted, strict=True):
        tolerance = TOLERANCES.get(want.dtype.name, 0)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0) if "conv" in case.name else 1
        if (got.dtype, got.shape) != (want.dtype, want.shape) or not np.allclose(
            got, want, tolerance, tolerance * scale, equal_nan=True
        ):
            faults.append(f"{case}:\n{got!r}\nshould be\n{want!r}")
    assert not faults, "\n".join(faults)


def test_every_rule_is_tested_documented_and_known_to_the_backend(repository):
    names = set()
    for source in (repository / "compiler/input/torch").glob("*Rules.cpp"):
        table = source.read_text().partition("constexpr Rule rules[]")[2]
        for row in re.findall(r'^    \{((?:"[^"]*"\s*)+),', table, re.MULTILINE):
            names.update(row.replace('"', " ").split())
    assert names == set((BACKEND / "rules.txt").read_text().split())
    written = "".join((INPUTS / name).read_text() for name in BY_HAND)
    by_hand = re.findall(r"torch[\w.]+", written)
    tested = {case.name for cases in GROUPS.values() for case in cases}
    tested |= {name.removeprefix("torch.").removeprefix("aten.") for name in by_hand}
    assert sorted(names - tested) == []

    page = (repository / "docs/reference/torch-ops.md").read_text()
    documented = set(re.findall(r"\w+", " ".join(re.findall("`([^`]*)`", page))))
    stems = {re.sub(r"^(prims?|torch_c)\.", "", name).partition(".")[0] for name in names}
    assert sorted(s for s in stems if not {s, re.sub(r"[123]d", "Nd", s)} & documented) == []
