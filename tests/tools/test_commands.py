"""The commands that need no compiler, their command lines, and how they fail."""

import json
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from built_tools import unsanitized

INPUTS = ["--input=2xf32=1 2", "--input=2xf32=10"]
QUICK = ["--min-time=0", "--warmup-time=0"]


def test_the_runtime_is_one_small_file(tilewright_runtime, modules, tmp_path):
    libraries = subprocess.check_output(["ldd", tilewright_runtime.path], text=True)
    if re.search(rb"__[at]san_init", tilewright_runtime.path.read_bytes()):
        pytest.skip("a build with sanitizers links their libraries")
    assert set(re.findall(r"(lib\S+)\.so\S* =>", libraries)) <= {"libc", "libm"}
    copy = shutil.copy(tilewright_runtime.path, tmp_path)
    printed = subprocess.check_output([copy, "run", modules / "addFloor.twm", *INPUTS], env={})
    assert printed.endswith(b"2xf32=11 12\n")


def test_a_module_on_standard_input(tilewright_runtime, modules):
    module = (modules / "add.twm").read_bytes()
    done = tilewright_runtime("run", "--module=-", *INPUTS, input=module, text=False)
    assert done.stdout.endswith(b"2xf32=11 12\n")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:3], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"\n", "corrupt"),
        (lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:], "checksum"),
        (lambda data: data.replace(b"\r\n", b"\n"), "copied as text"),
        (lambda data: b"func.func @main() { return }", "not a Tilewright module"),
    ],
)
def test_a_damaged_module_is_one_error_line(tilewright_runtime, modules, write, damage, cause):
    path = write("bad.twm", damage((modules / "add.twm").read_bytes()))
    line = tilewright_runtime.error("run", path, *INPUTS)
    assert line.startswith(f"{path}: error: ")
    assert cause in line


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--function=mian", "did you mean @main?"),
        ("--target=sm_90", "compiled for cpu"),
        ("--device=cuda", "cannot run on --device=cuda"),
        ("--output=@/absent/c.npy", "/absent/c.npy: error: cannot write"),
        ("--flagfile=absent", "absent: error: cannot read"),
    ],
)
def test_flags_that_do_not_fit_the_module(tilewright_runtime, modules, flag, cause):
    assert cause in tilewright_runtime.error("run", modules / "add.twm", *INPUTS, flag)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "a command is missing"),
        ("rnu m.twm", "did you mean 'run'?"),
        ("compile m.mlir", "has no compiler"),
        ("run", "needs a file"),
        ("run m.twm --input=2xf32=1 2", "quote a value"),
        ("run m.twm --inptu=1", "did you mean --input?"),
        ("run m.twm --expected-output=1", "did you mean --expected_output?"),
        ("run m.twm --input", "needs a value"),
        ("run m.twm --threads=0", "from 1 to 1024"),
        ("run m.twm --threads=2x", "from 1 to 1024"),
        ("run m.twm --seed=-1", "from 0 up"),
        ("run m.twm --device=vulkan", "must be one of"),
        ("run m.twm --output=c.npy", "@FILE"),
        ("run m.twm --expected_rtol=nan", "must be a number"),
        ("run m.twm --iree-hip-targt=gfx90a", "did you mean --iree-hip-target?"),
        ("bench m.twm --json=perhaps", "json"),
    ],
)
def test_bad_usage(tilewright_runtime, words, cause):
    assert cause in tilewright_runtime.error(*words.split(), code=2)


@pytest.mark.parametrize("words", ["--help", "run --help", "help bench", "test -h"])
def test_help_has_examples(tilewright_runtime, words):
    assert "Examples:\n  tilewright-runtime " in tilewright_runtime(*words.split()).stdout


def test_iree_run_flags_in_a_flag_file(tilewright_runtime, modules, write):
    lines = [
        f"\ufeff--module={modules / 'add.twm'}",
        "# a comment",
        "",
        '--input="2xf32=1 2"',
        "--input=2xf32=10 20",
        "--device=local-task",
        "--task_topology_group_count=3",
        "--device_allocator=caching",
        "--hip_use_streams=true",
    ]
    done = tilewright_runtime("run", "--flagfile", write("flags", "\r\n".join(lines)))
    assert done.stdout.endswith("2xf32=11 22\n")
    assert done.stderr == (
        "note: these IREE flags do nothing here: --device_allocator --hip_use_streams\n"
    )


def test_a_flag_file_that_includes_itself(tilewright_runtime, write, tmp_path):
    flag = f"--flagfile={tmp_path / 'flags'}"
    write("flags", flag)
    assert "nested more than" in tilewright_runtime.error("run", flag)


def test_tests_are_counted_and_start_afresh(tilewright_runtime, modules):
    done = tilewright_runtime("test", modules / "checks.twm", code=1)
    assert done.stdout.splitlines() == [
        "PASS @sets_global",
        "PASS @sees_fresh_global",
        "FAIL @fails",
        "FAIL @stops",
        "SKIP @helper: it takes arguments",
        "2 passed, 2 failed",
    ]
    failed, stopped = done.stderr.splitlines()
    assert re.match(r"test.mlir:\d+:1: error: check.expect_eq failed: at \[0\] got 1", failed)
    assert re.match(r"test.mlir:\d+:1: error: division by zero", stopped)
    one = tilewright_runtime("test", modules / "checks.twm", "--function=sets_global")
    assert one.stdout.endswith("1 passed, 0 failed\n")
    assert "no test to run" in tilewright_runtime.error("test", modules / "add.twm")


def test_a_failed_check_fails_run(tilewright_runtime, modules):
    line = tilewright_runtime.error("run", modules / "checks.twm", "--function=fails")
    assert "check.expect_eq failed" in line


def test_bench_completes_its_inputs(tilewright_runtime, modules):
    command = ["bench", modules / "add.twm", *QUICK, "--input=77xf32=random", "--threads=1"]
    report = json.loads(tilewright_runtime(*command, "--json", "--min-samples=9").stdout)
    assert report["inputs"] == ["77xf32", "77xf32"]
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert (report["samples"], report["device"]) == (9, "cpu (1 thread)")
    assert [(row["name"], row["launches"]) for row in report["kernels"]] == [("add", 1)]
    assert re.search(r"median [\d.]+ us", tilewright_runtime(*command, "--time_unit=us").stdout)


def test_many_gpu_modules_in_one_process(tilewright_runtime, modules, mock_cuda, tmp_path):
    """Neither a wrong result nor a fault may stop the modules after it."""
    for folder in ("gpu", "cpu"):
        (tmp_path / folder).mkdir()
    for name, kernel in {"a": "add", "b": "addFloor", "c": "crash", "d": "add"}.items():
        shutil.copy(modules / f"{kernel}-gpu.twm", tmp_path / "gpu" / f"{name}.twm")
        shutil.copy(modules / "add.twm", tmp_path / "cpu" / f"{name}.twm")
    files = [*(f"gpu/{name}.twm" for name in "abcd"), "--compare-with=cpu"]
    options = {"code": 1, "env": mock_cuda, "cwd": tmp_path}

    done = tilewright_runtime("run", *files, **options)
    assert done.stdout.endswith("2 passed, 2 failed\n")
    wrong, fault = done.stderr.splitlines()
    assert wrong.startswith("gpu/b.twm: error: result 0 of @main differs")
    assert fault.startswith("gpu/c.twm: error: a kernel failed")

    lines = tilewright_runtime("bench", *files, *QUICK, "--json", **options).stdout.splitlines()
    keys = ("file", "median_ms", "graph", "relative_error")
    assert [tuple(json.loads(line)[key] for key in keys) for line in lines] == [
        ("gpu/a.twm", 0.25, True, 0),
        ("gpu/d.twm", 0.25, True, 0),
    ]


def test_devices_are_listed(tilewright_runtime, mock_cuda):
    listed = tilewright_runtime("run", "--list_devices", env=mock_cuda).stdout
    assert listed.startswith("cpu\t")
    assert "cuda://0\tMock (sm_90)\n" in listed


@unsanitized("it adds a warning of its own when a signal handler leaves a large stack")
@pytest.mark.parametrize("module", ["crash", "overflowStack", "emptySlot"])
def test_a_bug_is_exit_70_with_a_reproducer(tilewright_runtime, modules, tmp_path, module):
    path, inputs = modules / f"{module}.twm", [] if module == "emptySlot" else INPUTS
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    line = tilewright_runtime.error("run", path, *inputs, "--threads=2", code=70, env=environment)
    assert line.startswith("internal error: ")
    reproducer = Path(line.split()[-1])
    assert f"tilewright-runtime run {path}" in reproducer.read_text()
    assert reproducer.with_suffix(".input").read_bytes() == path.read_bytes()


def test_a_closed_pipe_is_no_signal(tilewright_runtime, modules):
    reader, writer = os.pipe()
    os.close(reader)
    command = [tilewright_runtime.path, "run", modules / "add.twm", *INPUTS]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert done.returncode == 1
    assert done.stderr == "standard output: error: cannot write the file: Broken pipe\n"


def limit(kind, amount):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (amount, amount))}


@pytest.mark.parametrize("sign", "@+")
def test_a_failed_write_leaves_the_old_file(tilewright_runtime, modules, write, tmp_path, sign):
    old = write("c.bin", "old")
    command = ["run", modules / "add.twm", *["--input=900000xf32"] * 2, f"--output={sign}{old}"]
    assert "too large" in tilewright_runtime.error(
        *command, **limit(resource.RLIMIT_FSIZE, 1 << 20)
    )
    assert old.read_text() == "old"
    assert list(tmp_path.iterdir()) == [old]


@unsanitized("its shadow memory needs terabytes of addresses")
def test_a_limit_on_address_space(tilewright_runtime, modules):
    small = limit(resource.RLIMIT_AS, 200 << 20)
    command = ["run", modules / "add.twm", "--threads=64"]
    assert "=2 2 " in tilewright_runtime(*command, *["--input=999xf32=1"] * 2, **small).stdout
    assert "out of memory" in tilewright_runtime.error(*command, "--input=99000000xf32", **small)
