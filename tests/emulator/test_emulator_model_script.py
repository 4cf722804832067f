"""benchmarks/amd_model.py names a row that it cannot predict, and says why."""

import subprocess
import sys

import pytest
from emulator_harness import HERE

SCRIPT = HERE.parent.parent / "benchmarks/amd_model.py"
ROW = {"gfx": "gfx950", "cu_num": "256", "family": "bf16gemm", "M": "64", "N": "64", "K": "512"}
ROW |= {"splitK": "2", "bias": "False", "outdtype": "bfloat16", "us": "5", "kernel": "kernel"}
ROW |= {"co_path": "hsa/gfx950/bf16gemm/split.co"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"M": "0"}, "M is '0', not an integer from 1"),
        ({"splitK": ""}, "splitK is '', not an integer from 0"),
        ({"splitK": "1"}, "only with a splitK of 2 or more"),
        ({"family": "f4gemm"}, "not among gfx950's kernels of the family f4gemm"),
        ({"co_path": "\xff.co"}, "is not a file"),
    ],
)
def test_a_bad_row_gets_one_error(tmp_path, change, cause):
    kernel = tmp_path / ROW["co_path"]
    kernel.parent.mkdir(parents=True)
    kernel.touch()
    listed = "knl_name,co_name,tileM,tileN,splitK\nkernel,split.co,64,64,1\n"
    (kernel.parent / "list.csv").write_text(listed)
    table, row = tmp_path / "rows.csv", ROW | change
    table.write_text(f"{','.join(row)}\n{','.join(row.values())}\n", "latin-1")
    command = [sys.executable, SCRIPT, tmp_path, table]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    (error,) = done.stderr.splitlines()
    assert done.returncode == 1 and error.startswith(f"{table}:2: error:") and cause in error
