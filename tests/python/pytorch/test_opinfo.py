"""A seeded part of `opinfo.py`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from torch_helpers import torch  # noqa: F401

SCRIPT = Path(__file__).with_name("opinfo.py")


@pytest.mark.parametrize(
    ("flags", "least"),
    [
        (["--ops=400", "--samples=3"], 800),
        (["--ops=24", "--samples=2", "--seed=1", "--dynamic"], 30),
        (["--ops=40", "--samples=2", "--seed=2", "--gradients", "--dtypes=float32,bfloat16"], 30),
    ],
    ids=["static", "dynamic", "gradients"],
)
def test_pytorchs_operator_samples(tmp_path, flags, least):
    results = tmp_path / "results.jsonl"
    command = [sys.executable, SCRIPT, *flags, f"--results={results}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    outcomes = [json.loads(line)["outcome"] for line in results.read_text().splitlines()]
    assert outcomes.count("right") >= least
