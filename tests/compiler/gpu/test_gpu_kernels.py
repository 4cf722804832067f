"""Row kernels, transposes and convolutions on the GPU path."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

INPUTS = Path(__file__).parent / "Inputs"
ROWS, CONVOLUTIONS = ((INPUTS / f"{name}.mlir").read_text() for name in ("rows", "convolutions"))


@pytest.fixture
def ptx(tilewright, tmp_path):
    def kernels(text, *flags):
        tilewright("explain", "-", "--target=sm_90", f"--dump-dir={tmp_path}", *flags, input=text)
        paths = sorted(tmp_path.glob("*.ptx"))
        assert paths
        return paths

    return kernels


@pytest.mark.parametrize("text", [ROWS, CONVOLUTIONS], ids=["rows", "convolutions"])
def test_values(tilewright, target, text):
    tilewright("verify", "-", target, "--strict", input=text)


def test_rows_share_a_vector_and_span_a_cluster(explain):
    plans = [kernel["plan"] for kernel in explain(ROWS, "--target=sm_90")]
    assert "rows=8" in plans[0]
    assert any("cluster=4" in plan for plan in plans)


def test_convolutions_reach_wgmma_through_a_copy_with_the_channels_last(explain):
    paths = [kernel["path"] for kernel in explain(CONVOLUTIONS, "--target=sm_90")]
    assert paths[:3] == ["vector", "vector", "wgmma"]
    assert paths.count("wgmma") == 2
    paths = [
        kernel["path"] for kernel in explain(CONVOLUTIONS, "--target=sm_90", "--plan=relayout=0")
    ]
    assert "wgmma" not in paths


def test_run_time_sizes_get_a_choice_of_tiles(matmuls, explain):
    kernels = explain(matmuls.add("f16", 64, 64, 64, "mk,nk", True).text, "--target=sm_90")
    kernels = [kernel for kernel in kernels if "odd_sizes" not in kernel["name"]]
    assert [kernel["path"] for kernel in kernels] == ["wgmma"] * 5 + ["matrix"]
    suffixes = [kernel["name"].removeprefix("k0_wgmma") for kernel in kernels]
    assert suffixes == ["_n64", "_n128", "_n160", "", "_long", "_any"]


def test_a_kernel_takes_its_tensor_maps_and_waits_before_it_reads(matmuls, ptx):
    (path,) = ptx(matmuls.add("f16", 512, 512, 512).text, "--plan=split=1")
    code = path.read_text()
    assert len(re.findall(r"\.param \.align 64 \.b8 \w+\[128\]", code)) == 3
    first_read = re.search(r"ld\.global|cp\.async", code).start()
    assert 0 < code.index("griddepcontrol.wait") < first_read
    assert "ld.global.nc" not in code


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
def test_ptxas_takes_the_kernels(ptx, tmp_path):
    for path in ptx(ROWS + CONVOLUTIONS):
        assert "mul.hi.u32" not in path.read_text()
        subprocess.run(["ptxas", "-arch=sm_90a", path, "-o", tmp_path / "cubin"], check=True)
