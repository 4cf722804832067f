"""`tune`, the file that it writes, and `bench --trace`."""

import itertools
import json
import shutil

import pytest

MATMULS = """func.func @main(%a: tensor<40x96xf32>, %b: tensor<96x72xf32>, %c: tensor<40x72xf32>,
    %d: tensor<72x48xf32>, %e: tensor<40x48xf32>) -> tensor<40x48xf32> {
  %m = linalg.matmul ins(%a, %b : tensor<40x96xf32>, tensor<96x72xf32>)
      outs(%c : tensor<40x72xf32>) -> tensor<40x72xf32>
  %n = linalg.matmul ins(%m, %d : tensor<40x72xf32>, tensor<72x48xf32>)
      outs(%e : tensor<40x48xf32>) -> tensor<40x48xf32>
  return %n : tensor<40x48xf32>
}"""
BRIEFLY = ["--min-time=0", "--warmup-time=0", "--threads=1"]


@pytest.fixture
def source(write):
    return write("matmuls.mlir", MATMULS)


@pytest.fixture(scope="module")
def emitted(tilewright, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    (folder / "matmuls.mlir").write_text(MATMULS)
    tilewright("tune", "matmuls.mlir", "--candidates=3", "--emit-candidates=c", cwd=folder)
    return folder / "c"


def plans(tilewright, *arguments):
    kernels = json.loads(tilewright("explain", "--json", *arguments).stdout)["kernels"]
    return [set(kernel["plan"].split()) for kernel in kernels if kernel["instruction"]]


def tuning(kernels, **fields):
    heading = {"format": "tilewright-tuning", "version": 1, "target": "cpu"}
    return json.dumps({**heading, "kernels": kernels, **fields})


def test_tuned_plans_are_saved_and_right(tilewright, source, tmp_path):
    saved = tmp_path / "plans.json"
    done = tilewright("tune", source, "--candidates=2", "-o", saved, *BRIEFLY)
    assert "tuned 2 kernels on cpu" in done.stdout
    kernels = json.loads(saved.read_text())["kernels"]
    assert [kernel["source"] for kernel in kernels] == [f"{source}:3:8", f"{source}:5:8"]
    assert all(0 < kernel["ms"] <= kernel["default_ms"] for kernel in kernels)
    assert tilewright("verify", source, f"--tuning={saved}").stderr == ""


def test_a_saved_plan_is_the_one_that_was_timed(tilewright, source, emitted, write):
    first, second = json.loads((emitted / "candidates.json").read_text())["kernels"]
    rows = [{"key": first["key"], "plan": first["plans"][2]}, {"key": second["key"], "plan": ""}]
    tuned = plans(tilewright, source, f"--tuning={write('plans.json', tuning(rows))}")
    usual, timed = plans(tilewright, emitted / "0.twm"), plans(tilewright, emitted / "2.twm")
    assert tuned == [timed[0], usual[1]]
    assert timed[0] != usual[0]


def test_the_runtime_alone_leaves_out_a_wrong_candidate(
    tilewright, tilewright_runtime, emitted, write, tmp_path
):
    folder, saved = shutil.copytree(emitted, tmp_path / "c"), tmp_path / "plans.json"
    wrong = write("wrong.mlir", MATMULS.replace("return %n", "return %e"))
    tilewright("compile", wrong, "-o", folder / "1.twm")
    done = tilewright_runtime("tune", folder, "-o", saved, *BRIEFLY, code=1)
    assert done.stderr.count("is left out: result 0 of @main differs") == 1
    listed = json.loads((folder / "candidates.json").read_text())["kernels"]
    for kernel, known in zip(json.loads(saved.read_text())["kernels"], listed, strict=True):
        assert kernel["plan"] in {"", known["plans"][2]}

    flags = ["-o", tmp_path / "none.json", f"--compare-with={folder / '1.twm'}", *BRIEFLY]
    assert "differs" in tilewright_runtime.error("tune", emitted, *flags)
    assert not (tmp_path / "none.json").exists()


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[" * 100000, "nests more than 32"),
        (tuning([])[:-1] + ",\n}", "parse error at line 2, column 1"),
        ("[]", "not a tilewright-tuning file"),
        (tuning([], version=2), "its version is 2"),
        (tuning([], target="sm_90"), "these plans are for sm_90, not for cpu"),
        (tuning([{"key": 5, "plan": ""}]), "malformed"),
        (tuning([{"key": "ab", "plan": "m0=1;n0=8"}]), "malformed"),
        (tuning([{"key": "ab", "plan": "tile_m=64"}]), "not 'tile_m=64'"),
        (tuning([{"key": "ab", "plan": "m0=4"}, {"key": "ab", "plan": ""}]), "two plans"),
    ],
    ids=["nested", "syntax", "other", "version", "target", "type", "letters", "choice", "twice"],
)
def test_a_bad_tuning_file_is_named(tilewright, source, write, text, cause):
    path = write("plans.json", text)
    line = tilewright.error("explain", source, f"--tuning={path}")
    assert line.startswith(f"{path}: error: ")
    assert cause in line


def test_plans_for_another_program_get_a_warning(tilewright, source, write):
    path = write("plans.json", tuning([{"key": "ab", "plan": ""}]))
    assert "none of its kernels" in tilewright("explain", source, f"--tuning={path}").stderr


def test_a_plan_that_is_not_followed_gets_a_warning(tilewright, source, emitted, write):
    first, second = json.loads((emitted / "candidates.json").read_text())["kernels"]
    rows = [
        {"key": first["key"], "plan": "n0=5"},
        {"key": second["key"], "plan": second["plans"][1]},
        {"key": "ab", "plan": "m0=4"},
        {"key": "cd", "plan": ""},
    ]
    flag = f"--tuning={write('plans.json', tuning(rows))}"
    unfit, absent = tilewright("explain", source, flag).stderr.splitlines()
    assert f"the plan n0=5 does not fit kernel {first['key']} at {source}:3:8" in unfit
    assert absent.endswith("has no kernel for 1 of its plans: ab")
    assert f"at {source}:5:8" in tilewright("explain", source, flag, "-O1").stderr


def test_a_key_outlives_what_is_fused_and_yields_to_plan(tilewright, emitted, write):
    key = json.loads((emitted / "candidates.json").read_text())["kernels"][1]["key"]
    fused = MATMULS.replace("return %n", "%r = math.exp %n : tensor<40x48xf32> return %r")
    saved = write("plans.json", tuning([{"key": key, "plan": "m0=2"}]))
    flags = [write("fused.mlir", fused), f"--tuning={saved}"]
    assert {"m0=2", f"key={key}"} <= plans(tilewright, *flags)[1]
    assert {"m0=4", f"key={key}"} <= plans(tilewright, *flags, "--plan=m0=4")[1]


def test_tuning_needs_an_output_and_a_real_device(tilewright, source, tmp_path):
    assert "-o FILE" in tilewright.error("tune", source, code=2)
    flags = ["--target=gfx90a", "--device=emulator", "-o", tmp_path / "plans.json"]
    assert "needs a real device" in tilewright.error("tune", source, *flags)


def test_a_trace_has_each_launch_inside_its_call(tilewright, source, tmp_path):
    trace = tmp_path / "trace.json"
    timing = json.loads(tilewright("bench", source, "--json", f"--trace={trace}", *BRIEFLY).stdout)
    call, *launches = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
    assert call["name"] == "@main"
    assert len(launches) == sum(kernel["launches"] for kernel in timing["kernels"])
    assert launches[-1]["args"]["source"] == f"{source}:5:8"
    for before, after in itertools.pairwise(launches):
        assert before["ts"] + before["dur"] <= after["ts"] + 1e-6
    assert launches[-1]["ts"] + launches[-1]["dur"] == pytest.approx(call["dur"])
