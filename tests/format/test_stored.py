"""Files that earlier releases wrote. Nothing under stored/ may ever be changed or made again."""

import hashlib
import json
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gpus import require_gpu_for
from parameter_files import safetensors

STORED = Path(__file__).parent / "stored"
SCHEMA = Path(__file__).parents[2] / "format/Module.fbs"
NEWEST = int(re.search(r"formatVersion = (\d+)", SCHEMA.with_suffix(".h").read_text())[1])
VERSIONS = range(1, NEWEST + 1)
MODULES = [(version, target) for version in VERSIONS for target in ("cpu", "gfx90a", "sm_90")]
WEIGHT = np.float32(np.arange(12).reshape(4, 3) - 5) / 8


@pytest.fixture(params=MODULES, ids=str)
def module(request):
    version, target = request.param
    path = STORED / f"{version}/{target}.twm"
    assert int.from_bytes(path.read_bytes()[8:12], "little") == version
    if target == "cpu" and platform.machine() != "x86_64":
        pytest.skip("the stored CPU modules are for x86-64")
    require_gpu_for(target)
    return path


def test_a_stored_module_runs(tilewright_runtime, module, write, tmp_path):
    weights = write("weights", safetensors(weight=("F32", WEIGHT.tobytes(), 4, 3)))

    def run(function, *inputs, outputs=(), code=0):
        flags = [f"--function={function}", f"--parameters=model={weights}", "--strict"]
        for i, value in enumerate(inputs):
            if isinstance(value, np.ndarray):
                np.save(tmp_path / f"{i}.npy", value)
                value = f"@{tmp_path}/{i}.npy"
            flags.append(f"--input={value}")
        flags += [f"--output=@{tmp_path / name}" for name in outputs]
        return tilewright_runtime("run", module, *flags, code=code)

    def result(*call):
        run(*call, outputs=["result.npy"])
        return np.load(tmp_path / "result.npy")

    rng = np.random.default_rng(0)
    x, y, a, b, c = (
        np.float32(rng.integers(-8, 9, shape) / 8)
        for shape in [(5, 4), (2, 3), (256, 128), (128, 256), (256, 256)]
    )
    layer = np.vstack([np.exp(x @ WEIGHT) + np.array([1, 2, 3]), y])
    np.testing.assert_allclose(result("layer", x, y), layer, rtol=1e-6)
    assert "program.mlir:19:8: error" in run("layer", x, x, code=1).stderr
    np.testing.assert_array_equal(result("product", np.float16(a), np.float16(b), c), a @ b + c)
    assert result("loop", "6xi32=7", "3xi32=1 0 3").tolist() == [41, 42, 43, 44, 7, 7]

    run("packed", "5xi4=-8 7 0 -1 3", 0.5, outputs=["below", "narrow"])
    assert list((tmp_path / "below").read_bytes()) == [1, 0, 1, 1, 0]
    bits = np.float32([-8, 7, 0, -1, 3]).view(np.uint32) >> 16
    np.testing.assert_array_equal(np.fromfile(tmp_path / "narrow", np.uint16), bits)

    run("checks", 1, 0, "2xf32=1 2")
    failed = re.findall(r"expect_(\w+) failed", run("checks", 0, 1, "2xf32=1 3", code=1).stderr)
    assert failed == ["true", "false", "eq", "almost_eq"]

    u = 2**32 - 301
    wanted = [-297, -305, -1204, -75, u // 4, -1, 3, -76, -75, u // 4 + 1, -301, 4, 4, -301]
    wanted += [-301 & 4, -301 | 4, -301 ^ 4, -301 << 4, -301 >> 4, u >> 4]
    wanted += [0, 1, 1, 1, 0, 0, -301, -45, u]
    printed = re.findall(r"i\d+=(-?\d+)", run("integers", -301, 4).stdout)
    assert list(map(int, printed)) == wanted


@pytest.mark.parametrize("module", [x for x in MODULES if x[0] >= 2], indirect=True, ids=str)
def test_a_stored_module_updates_checks_and_reads_small_floats(tilewright_runtime, module, write):
    weights = write("weights", safetensors(weight=("F32", WEIGHT.tobytes(), 4, 3)))

    def run(function, inputs, outputs=(), code=0):
        flags = [f"--function={function}", f"--parameters=model={weights}", "--strict"]
        flags += [f"--input={value}" for value in inputs]
        flags += [f"--expected_output={value}" for value in outputs]
        return tilewright_runtime("run", module, *flags, code=code)

    updated = "4x2xf32=1 1 6 8 1 1 1 1", "4x2xf32=0 0 3 4 0 0 0 0", "2xf32=6 8"
    run("update", ["2xf32=3 4", "4x2xf32=0", "2xf32=0", 1], updated)
    run("look_up", ["4xf32=5 6 7 8", "2xi64=3 0"], ["2xf32=8 5"])
    error = run("look_up", ["4xf32=5 6 7 8", "2xi64=3 4"], code=1).stderr
    assert re.search(r"program.mlir:\d+:12: error: .*index 4, .* size 4", error)
    run("small_floats", ["2xf8E4M3FN=448 -0.5", "2xf4E2M1FN=1.5 6"], ["2xf32=672 -3"])


@pytest.mark.parametrize("target", ["cpu", "gfx90a", "sm_90"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_module_explains_itself(tilewright, version, target):
    report = json.loads(tilewright("explain", STORED / f"{version}/{target}.twm", "--json").stdout)
    assert report["target"] == target
    (matmul,) = (k for k in report["kernels"] if k["source"] == "program.mlir:25:8")
    assert matmul["ops"] == ["linalg.matmul"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_schema_has_only_grown(version):
    subprocess.run(["flatc", "--conform", STORED / f"{version}/Module.fbs", SCHEMA], check=True)


def test_every_instruction_is_in_a_stored_module(write, tmp_path):
    words = set()
    for path in STORED.glob("*/*.twm"):
        tables = write("tables", path.read_bytes()[32:])
        flags = ["--json", "--raw-binary", "--defaults-json", "--no-warnings", "-o", tmp_path]
        subprocess.run(["flatc", *flags, SCHEMA, "--", tables], check=True)
        text = (tmp_path / "tables.json").read_text()
        words.update(re.findall(r'(?:action_type|op|kind): "(\w+)"', text))
    schema = re.sub("//.*", "", SCHEMA.read_text())
    for name in ["union Action", "enum Arithmetic", "enum CheckKind", "enum ArgumentKind"]:
        members = re.findall(r"\w+", re.search(name + r"[^{]*{([^}]*)}", schema)[1])
        assert members and set(members) - words == set()


# What docs/reference/plans.md defines for each kernel of tuned.mlir.
PROBLEMS = {
    "tuned.mlir:4:8": "1 product f16 f16 1 512 768 2048 along across",
    "tuned.mlir:11:8": "1 product i8 i8 1 1? 512 1024 along along",
    "tuned.mlir:18:8": "1 product bf16 bf16 1 128 2048 576 along window",
    "tuned.mlir:24:8": "1 rows f32 300 4096 4096 along",
    "tuned.mlir:34:8": "1 attention f16 8 512 64 256 64",
}


@pytest.mark.parametrize("target", ["cpu", "gfx942", "sm_90"])
def test_each_stored_plan_is_followed(tilewright, target):
    flags = [f"--target={target}", f"--tuning={target}.json", "--codegen-opt=0", "--json"]
    flags += ["--triple=x86_64-linux-gnu", "--cpu=x86-64-v3"] if target == "cpu" else []
    done = tilewright("explain", "tuned.mlir", *flags, cwd=STORED / "1")
    assert done.stderr == ""
    kernels = json.loads(done.stdout)["kernels"]
    entries = json.loads((STORED / f"1/{target}.json").read_text())["kernels"]
    assert any(entry["plan"] for entry in entries)
    for entry in entries:
        assert entry["key"] == hashlib.sha256(PROBLEMS[entry["source"]].encode()).hexdigest()[:12]
        own = [kernel for kernel in kernels if f"key={entry['key']}" in kernel["plan"]]
        assert {kernel["source"] for kernel in own} == {entry["source"]}
        for choice in filter(None, entry["plan"].split(",")):
            if choice == "relayout=0":
                assert len(own) == 1
            elif choice.startswith("wgmma"):
                assert own[0]["instruction"].startswith("wgmma") == (choice == "wgmma=1")
            else:
                assert any(choice in kernel["plan"].split() for kernel in own), choice
