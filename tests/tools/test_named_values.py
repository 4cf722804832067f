"""Inputs and results by name, and in .npz archives."""

import numpy as np
import pytest

SOURCE = """func.func @main(%a: tensor<?xf32> {tw.name = "x"},
    %b: tensor<?xf32> {iree.abi.name = "y.0"})
    -> (tensor<?xf32> {tw.name = "difference"}, tensor<?xf32> {tw.name = "first"}) {
  %d = arith.subf %a, %b : tensor<?xf32>
  return %d, %a : tensor<?xf32>, tensor<?xf32>
}"""
X, Y = np.array([5, 7], np.float32), np.array([1, 2], np.float32)


@pytest.fixture(scope="module")
def module(tilewright, tmp_path_factory):
    path = tmp_path_factory.mktemp("named") / "named.twm"
    tilewright("compile", "-", "-o", path, input=SOURCE)
    return path


def test_values_go_by_name_in_any_order(tilewright_runtime, module, tmp_path):
    np.save(tmp_path / "y.npy", Y)
    inputs = f"--input=y.0=@{tmp_path}/y.npy", "--input=x=2xf32=5 7"
    done = tilewright_runtime(
        "run", module, *inputs, "--output=first=-", "--expected_output=difference=2xf32=4 5"
    )
    assert "result[1]" in done.stdout
    assert "result[0]" not in done.stdout
    tilewright_runtime("run", module, *inputs, "--expected_output=first=2xf32=4 5", code=1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_go_in_and_out(tilewright_runtime, module, tmp_path, save):
    save(tmp_path / "named.npz", **{"y.0": Y, "x": X})
    save(tmp_path / "numbered.npz", X, Y)
    tilewright_runtime("run", module, "--input=@named.npz", "--output=@out.npz", cwd=tmp_path)
    results = np.load(tmp_path / "out.npz")
    assert {name: x.tolist() for name, x in results.items()} == {
        "difference": [4, 5],
        "first": [5, 7],
    }
    tilewright_runtime(
        "run", module, "--input=@numbered.npz", "--expected_output=@out.npz", cwd=tmp_path
    )


def test_without_names_an_archive_goes_in_its_order(tilewright, repository, tmp_path):
    np.savez(tmp_path / "in.npz", values=X, factor=np.float32(2))
    tilewright(
        "run",
        repository / "examples/c/scale.mlir",
        "--input=@in.npz",
        "--output=@out.npz",
        cwd=tmp_path,
    )
    assert np.load(tmp_path / "out.npz")["arr_0"].tolist() == [10, 14]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--input=x=2xf32"], 'the input "y.0" is missing'),
        (["--input=z=2xf32"], "the names are x, y.0"),
        (["--input=2xf32", "--input=x=2xf32"], "x is given twice"),
        (["--input=x=2xi32", "--input=2xf32"], 'input "x" of @main must be'),
        (["--input=@other.npz"], 'nothing is called "z"'),
        (["--input=x=@good.npz"], "give an .npz file alone"),
        (["--input=@good.npz", "--output=z=-"], "the names are difference, first"),
        (["--input=@good.npz", "--output=@a.npz", "--output=-"], "takes every result"),
    ],
)
def test_mistakes_are_named(tilewright_runtime, module, tmp_path, flags, cause):
    np.savez(tmp_path / "other.npz", x=X, z=Y)
    np.savez(tmp_path / "good.npz", X, Y)
    assert cause in tilewright_runtime.error("run", module, *flags, cwd=tmp_path)


def test_a_damaged_archive_is_an_error_or_the_same_values(tilewright_runtime, module, tmp_path):
    np.savez_compressed(tmp_path / "whole.npz", X, Y)
    whole = (tmp_path / "whole.npz").read_bytes()
    damaged = [whole[:i] + b"\xff\xff" + whole[i + 2 :] for i in range(0, len(whole), 7)]
    for content in [*damaged, whole[:-9], whole[:40], b""]:
        (tmp_path / "in.npz").write_bytes(content)
        done = tilewright_runtime("run", module, "--input=@in.npz", cwd=tmp_path, code=None)
        assert "2xf32=4 5" in done.stdout if done.returncode == 0 else done.returncode == 1
