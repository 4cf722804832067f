"""Each fuzz target on its seeds, and on every input that once made it fail."""

from pathlib import Path

import pytest
from built_tools import built
from fuzz_seeds import SEEDS, write_seeds

FINDINGS = Path(__file__).parent / "findings"


@pytest.mark.parametrize("name", SEEDS)
def test_seeds_and_findings(name, tmp_path):
    write_seeds(name, tmp_path)
    files = [*tmp_path.iterdir(), *(FINDINGS / name).glob("*")]
    done = built(f"tests/bin/fuzz-{name}")(*files)
    assert done.stderr.count("Executed ") == len(files) > 0
