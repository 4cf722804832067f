"""Which HIP library is chosen, and what is said of one that cannot be used."""

import sys
from pathlib import Path

import pytest
from built_tools import Tool
from rocm_harness import HERE, environment, library

python = Tool(sys.executable)
INPUTS = ["--input=2xf32=1 2", "--input=f32=3"]
PRINT_DEVICE = """import ctypes, sys, tilewright
for path in sys.argv[2:]: ctypes.CDLL(path)
print(tilewright.load(sys.argv[1], device="hip://1").device)"""


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """`named[name]` is a ROCm whose GPUs have that name."""
    files = {
        "loaded": "libamdhip64-1a2b3c4d.so.6",
        "root": "libamdhip64.so.6",
        "searched": "libamdhip64.so",
    }
    folder = tmp_path_factory.mktemp("rocms")
    return {
        name: library(folder / name / "lib" / file, HERE / "NamedHip.c", f'-DNAME="{name}"')
        for name, file in files.items()
    }


def test_a_loaded_library_comes_first_and_then_rocm_path(named, scale, tmp_path):
    def chosen(root, *loaded):
        env = environment(LD_LIBRARY_PATH=named["searched"].parent, ROCM_PATH=root)
        return python("-c", PRINT_DEVICE, scale, *loaded, env=env).stdout

    assert chosen(named["root"].parents[1], named["loaded"]) == "loaded (gfx942)\n"
    assert chosen(named["root"].parents[1]) == "root (gfx942)\n"
    assert chosen(tmp_path) == "searched (gfx942)\n"


def test_the_callers_gpu_stays_current(named, scale):
    done = python(HERE / "caller_with_a_gpu.py", named["loaded"], scale, env=environment())
    assert done.stdout == "loaded (gfx942)\n" * 2


def lacking_a_dependency(path):
    gone = library(path.parent / "libgone.so", "-xc", "/dev/null")
    library(path, "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed", gone)
    gone.unlink()


FAULTS = {
    "libgone.so: cannot open shared object file": lacking_a_dependency,
    "invalid ELF header": lambda path: path.write_text("not a library\n" * 100),
    "lacks the function hipInit": lambda path: library(path, "-xc", "/dev/null"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_why_a_library_cannot_be_used(tilewright_runtime, named, scale, tmp_path, cause):
    broken = tmp_path / "lib/libamdhip64.so"
    broken.parent.mkdir()
    FAULTS[cause](broken)
    # No other library is taken in its place.
    env = environment(ROCM_PATH=tmp_path, LD_LIBRARY_PATH=named["searched"].parent)
    refused = tilewright_runtime.error("run", scale, *INPUTS, "--device=hip", env=env)
    emulated = tilewright_runtime("run", scale, *INPUTS, env=env)
    load = "import sys, tilewright; tilewright.load(sys.argv[1])"
    raised = python("-c", load, scale, env=env, code=1).stderr.splitlines()[-1]
    listed = tilewright_runtime("--list_devices", env=env)
    for message in (refused, emulated.stderr, raised, listed.stderr):
        assert str(broken) in message
        assert cause in message
    assert emulated.stdout.endswith("2xf32=3 6\n")
    assert emulated.stderr.endswith("so this runs on the emulator\n")
    assert not tilewright_runtime("run", scale, *INPUTS, "--device=emulator", env=env).stderr


def test_a_gpu_of_another_kind_is_named(tilewright, repository, named):
    env = environment(ROCM_PATH=named["root"].parents[1], TILEWRIGHT_EMULATOR_CHIP="gfx942")
    source = repository / "examples/c/scale.mlir"
    line = tilewright.error("run", source, "--target=gfx90a", "--device=hip", *INPUTS, env=env)
    assert "found only root (gfx942), root (gfx942)" in line


def test_where_hip_was_looked_for(tilewright_runtime, scale, tmp_path):
    probe = "import ctypes.util; print(ctypes.util.find_library('amdhip64'))"
    if python("-c", probe).stdout != "None\n" or Path("/opt/rocm").exists():
        pytest.skip("this machine has a HIP of its own")
    env = environment(ROCM_PATH=tmp_path)
    line = tilewright_runtime.error("run", scale, *INPUTS, "--device=hip", env=env)
    assert f"libamdhip64.so is not under ROCM_PATH ({tmp_path})" in line
