"""The driver's flags, printed lines, command files and outputs."""

import csv
import json
import os
import re

import numpy as np
import pytest

SMALL = ["-n", "2", "-c", "4", "-k", "6", "-H", "7", "-W", "5"]


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def signature(tilewright, *flags):
    source = tilewright("conv", *flags, "--emit-mlir=-").stdout
    return re.findall(r"tensor<(\w+)xf32>", source.splitlines()[1])


def test_the_lines_are_miopendrivers(tilewright):
    flags = [*SMALL, "-y", "3", "-x", "2", "-u", "2", "-t", "1", "-w", "1"]
    lines = tilewright("convfp16", *flags).stdout.splitlines()
    time = r"\d+\.\d{6}"
    expected = ["MIOpenDriver convfp16 " + " ".join(flags), "PRNG seed: 12345678"]
    for name, row in [
        ("Forward", "fwd-conv3x2u2, 2, 4, 3, 4, 3, 2, 6, 6912, 848, 288"),
        ("Backward Data", "bwdd-conv3x2u2, 2, 4, 3, 2, 6, 3, 4, 6912, 576, 560"),
        ("Backward Weights", "bwdw-conv3x2u2, 2, 4, 3, 4, 3, 2, 6, 6912, 0, 0"),
    ]:
        expected += [
            f"Wall-clock Time {name} Conv. Elapsed: {time} ms",
            rf"MIOpen {name} Conv. Algorithm: \d, Solution: 0/\S+",
            rf"GPU Kernel Time {name} Conv. Elapsed: {time} ms \(average\)",
            "stats: name, n, c, ho, wo, x, y, k, flopCnt, bytesRead, bytesWritten, GFLOPs, GB/s, "
            "timeMs",
            rf"stats: {row}, \d+, \d+, {time}",
        ]
    for name in [
        "Forward Convolution",
        "Backward Convolution Data",
        "Backward Convolution Weights",
    ]:
        expected.append(rf"{name} Verifies OK on CPU reference \(0 < \S+\)")
    for line, pattern in zip(lines, expected, strict=True):
        assert re.fullmatch(pattern, line), line


def test_flags_shape_the_problem(tilewright):
    assert signature(tilewright) == ["100x3x32x32", "32x3x3x3", "100x32x30x30"]
    last_wins = [*SMALL, "--batchsize", "3", "--out_layout", "nhwc", "-O1", "-g", "0"]
    assert signature(tilewright, *last_wins) == ["3x4x7x5", "6x4x3x3", "3x5x3x6"]
    unused_depth = [*SMALL, "--conv_stride_d", "0", "-S", "-1", "-U", "fp32", "-r", "1"]
    assert signature(tilewright, *unused_depth)[2] == "2x6x5x3"
    assert signature(tilewright, *SMALL, "-z", "same", "-u", "2")[2] == "2x6x4x5"
    assert signature(tilewright, *SMALL, "-z", "same", "-x", "2")[2] == "2x6x7x4"
    assert signature(tilewright, *SMALL, "-z", "valid", "-p", "3")[2] == "2x6x5x3"
    transposed = [*SMALL, "-m", "trans", "-g", "2", "-u", "2", "-Y", "1"]
    assert signature(tilewright, *transposed) == ["2x4x7x5", "4x3x3x3", "2x6x16x7"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("conv --batchsiz 1", "unknown flag --batchsiz; did you mean --batchsize?"),
        ("conv -n", "-n (--batchsize) needs a value"),
        ("conv -n 0", "-n (--batchsize) must be an integer from 1"),
        ("conv -H 1e3", "-H (--in_h) must be an integer"),
        ("conv list.txt", "--commands"),
        ("conv -g 2", "-g (--group_count) 2 does not divide -c (--in_channels) 3"),
        ("conv -y 40", "spans 40, but the padded input's height is 32"),
        ("conv -m trans -q 17", "-q (--pad_w) leaves the output no width"),
        ("conv -H 2000000000 -W 2000000000", "the input would have more than"),
        ("conv -m deconv", "-m (--mode) must be one of conv, trans"),
        ("conv -O HWCN", "-O (--out_layout) must be one of"),
        ("conv -F 8", "-F (--forw) must be an integer from 0 to 7"),
        ("convint8 -F 2", "-F (--forw) 2 is not supported"),
        ("conv -M 2", "-M (--math_type) must be an integer from -1 to 1"),
        ("conv -Z 1", "--tensor_vect"),
        ("conv -L 4", "--vector_length"),
        ("convfp16 -R fp4", "-R (--wei_cast_type) must be one of"),
        ("convint8 -U fp8", "convint8 multiplies integers"),
        ("conv -G 1", "it needs -V 0"),
        ("conv --commands=list.txt --bogus 1", "unknown flag --bogus"),
    ],
)
def test_bad_flags_are_refused_by_name(tilewright, command, message):
    assert message in tilewright.error(*command.split(), code=2)


def test_help_has_both_kinds_of_flags(tilewright):
    for flag in ["--help", "-?"]:
        text = tilewright("convfp16", flag).stdout
        assert "--target" in text
        assert "-#,--conv_stride_d" in text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bytes(8), "the file is too short: a tensor<2x4x7x5xf32> needs 1120 bytes, and it has 8"),
        (bytes(2240), "the file is too long"),
        (b"\x93NUMPY".ljust(1120), "this is a .npy file, not raw elements"),
    ],
    ids=["short", "long", "npy"],
)
def test_a_data_file_is_the_tensor_and_nothing_else(tilewright, write, content, cause):
    line = tilewright.error("conv", *SMALL, "-d", write("in.bin", content))
    assert f"in.bin: error: {cause}" in line


def test_flags_of_miopens_own_change_nothing(tilewright):
    plain = tilewright("conv", *SMALL, "--emit-mlir=-").stdout.splitlines()[1:]
    silent = "-M 0 --math_type 1 -N 1 -J 1 -Q 1 --use_hip_graph 0 --gpubuffer_check 0 -S 0"
    noted = "-S ConvAsm1x1U -s 1 -& 3 -C cache -~ 2 -w 1"
    for flags, notes in [(silent, 0), (noted, 6)]:
        done = tilewright("conv", *SMALL, *flags.split(), "--emit-mlir=-")
        assert done.stdout.splitlines()[1:] == plain
        assert done.stderr.count("does nothing") == len(done.stderr.splitlines()) == notes


def test_partial_sums_may_overflow(tilewright, write):
    flags = ["-n", 1, "-c", 4, "-k", 1, "-H", 1, "-W", 1, "-y", 1, "-x", 1, "-F", 1, "-O0"]
    data = write("in.bin", np.float32([3e38, 3e38, -3e38, -3e38]).tobytes())
    ones = write("ones.bin", np.ones(4, "f4").tobytes())
    assert "Verifies OK" in tilewright("conv", *flags, "-d", data, "-e", ones).stdout


def test_failed_verification_exits_with_1(tilewright, write):
    data = write("in.bin", np.full(280, np.nan, np.float32).tobytes())
    done = tilewright("conv", *SMALL, "-F", 1, "-d", data, code=1)
    assert "Forward Convolution FAILED: inf > " in done.stdout
    assert "in forward, 180 of 180 elements are wrong" in done.stderr
    assert "Convolution" not in tilewright("conv", *SMALL, "-F", 1, "-d", data, "-V", 0).stdout


def test_positive_constant_and_overflowing_data_verify(tilewright, write):
    flags = ["-n", 64, "-c", 4, "-k", 4, "-H", 32, "-W", 32, "-y", 1, "-x", 1, "-F", 4]
    values = np.random.default_rng(0).random(64 * 4 * 32 * 32)
    for base, data in [
        ("conv", values.astype("f4")),
        ("conv", np.full(values.shape, 0.1, "f4")),
        ("convfp16", (values * 99).astype("f2")),
    ]:
        path = write("data.bin", data.tobytes())
        assert "Verifies OK" in tilewright(base, *flags, "-d", path, "-D", path).stdout


def test_the_data_is_signed_and_follows_the_seed(tilewright, tmp_path):
    def data(*flags, **variables):
        environment = os.environ | variables
        tilewright("conv", *SMALL, "-F", 1, "-o", 1, *flags, cwd=tmp_path, env=environment)
        return np.fromfile(tmp_path / "dump_in.bin", np.float32).tolist()

    seeded = data("--seed=5")
    assert seeded == data(MIOPEN_DEBUG_DRIVER_PRNG_SEED="5") != data()
    assert min(seeded) < 0 < max(seeded)
    assert 0 not in seeded


def test_a_pasted_log_runs_and_fills_the_csv(tilewright, write, tmp_path):
    small = " ".join(SMALL)
    lines = [
        "\ufeff# from a log",
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 {small} -F 1",
        "",
        "it's only noise",
        "./bin/MIOpenDriver bnorm -n 2 -m conv -F 1",
        f"  convbfp16 {small} -m conv -F 6  # both gradients",
        "MIOpenDriver convfp64 -n 1",
        f'"/opt/my rocm/MIOpenDriver" conv {small} \\',
        "    -_ 3 '-!' 4 -# 2 -F 1 2>&1 | tee log",
        "MIOpenDriver conv -g 2",
        f"{small} -F 1;",
    ]
    path, table = write("log.txt", "\r\n".join(lines)), tmp_path / "out.csv"
    done = tilewright("conv", "--commands", path, "--csv", table, "-n", 1, code=1)
    assert done.stdout.endswith("4 passed, 2 failed\n")
    assert "log.txt:4: note: skipping 2 lines" in done.stderr
    assert f"[6/6] {path}:11" in done.stderr
    assert "log.txt:7: error: 'convfp64' is not supported" in done.stderr
    rows = rows_of(table.read_text())
    assert [(row["line"], row["direction"], row["status"]) for row in rows] == [
        ("2", "forward", "verified"),
        ("6", "backward_data", "verified"),
        ("6", "backward_weights", "verified"),
        ("7", "", "error"),
        ("8", "forward", "verified"),
        ("10", "", "error"),
        ("11", "forward", "verified"),
    ]
    assert rows[4]["command"] == f"conv {small} -_ 3 -! 4 -# 2 -F 1 -n 1"
    assert "use conv, convfp16" in rows[3]["message"]
    assert float(rows[0]["time_ms"]) > 0


COMMAND = "convfp16 -n 1 -c 2 --in_layout NHWC -S 84 -M 0"
LOGGED = f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {COMMAND}"
PASTED = [
    LOGGED,
    f'"./bin/MIOpenDriver {COMMAND}"',
    f"  '{COMMAND}',",
    f"\u201cMIOpenDriver {COMMAND}\u201d",
    f"- it's slow: `MIOpenDriver {COMMAND}` (twice)",
    f"**{LOGGED}**",
    f"| 3 | `MIOpenDriver {COMMAND}` | 0.25 |",
    f'7,"MIOpenDriver {COMMAND}",0.25,"gfx942"',
    f"7,{COMMAND},0.25",
    f"    12\t{COMMAND}\t0.25",
    json.dumps({"log": LOGGED + "\n", "stream": "stderr"}),
    json.dumps(["MIOpenDriver", *COMMAND.split()]),
    f"subprocess.run({['MIOpenDriver', *COMMAND.split()]}, check=True)",
    f'srun -n 8 bash -c "MIOpenDriver {COMMAND}" > log 2>&1',
    f"#12 0.53 [rank0]: {LOGGED}",
    f"\x1b[32m{LOGGED}\x1b[0m",
    rf"PS C:\rocm> .\MIOpenDriver.exe {COMMAND}",
    f"Try MIOpenDriver {COMMAND}.".replace(" ", "\u00a0"),
]


def commands_in(tilewright, path, code=0):
    """The lines and commands that a file yields, and what is said about it."""
    folder = path.with_suffix("")
    done = tilewright("conv", "--commands", path, "--emit-mlir", folder, code=code)
    found = {each.stem: each.read_text().split("\n")[0][3:] for each in folder.iterdir()}
    return found, done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_command_is_found_however_it_was_pasted(tilewright, write, encoding):
    found, said = commands_in(tilewright, write("log.txt", "\n".join(PASTED).encode(encoding)))
    assert found == {str(line + 1): COMMAND for line in range(len(PASTED))}
    assert said.count("note:") == said.count("-S (--solution) does nothing") == 1


def test_no_command_is_passed_over_in_silence(tilewright, write):
    lines = [
        LOGGED + LOGGED,
        "conv -n 2 && conv -n 3 -\\& 1 # conv -n 4",
        "# MIOpenDriver conv -n 5",
        "MIOpenDriver conv \u2013n 6",
        "conv -n 7, -c 8",
        "conv -n 9 10",
    ]
    found, said = commands_in(tilewright, write("log.txt", "\n".join(lines)), code=1)
    assert found == {"1": COMMAND, "1-2": COMMAND, "2": "conv -n 2", "2-2": "conv -n 3 -& 1"}
    assert "log.txt:2: note: skipping 2 commands in comments" in said
    assert re.findall(r"log.txt:(\d): error: expected a flag", said) == ["4", "5", "6"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_each_line_is_a_command_however_it_ends(tilewright, write, end):
    path = write("log.txt", end.join(["conv -g 2", "", "conv \\", "-g 5", ""]))
    done = tilewright("conv", "--commands", path, code=1)
    assert done.stdout == "0 passed, 2 failed\n"
    assert "log.txt:3: error: -g (--group_count) 5" in done.stderr


def test_a_file_without_commands_is_an_error(tilewright, write):
    path = write("log.txt", b"# nothing\n\x00\xff'\n")
    assert "holds no convolution" in tilewright.error("conv", "--commands", path)


def test_an_emitted_module_runs_on_the_runtime(tilewright, tilewright_runtime, tmp_path):
    flags = ["conv", *SMALL, "-u", 2, "-F", 2]
    tilewright(*flags, "-o", 1, cwd=tmp_path)
    tilewright(*flags, "--emit-module=a.twm", "--emit-mlir=a.mlir", cwd=tmp_path)
    inputs = ["--input=2x6x3x3xf32=@dump_dout.bin", "--input=6x4x3x3xf32=@dump_wei.bin"]
    expected = "--expected_output=2x4x7x5xf32=@dump_bwd_din_cpu.bin"
    assert "SUCCESS" in tilewright_runtime("run", "a.twm", *inputs, expected, cwd=tmp_path).stdout
    assert "SUCCESS" in tilewright("verify", "a.mlir", cwd=tmp_path).stdout


def test_a_command_file_emits_into_a_folder(tilewright, tmp_path):
    folder = tmp_path / "sources"
    tilewright("conv", "--commands=-", "--emit-mlir", folder, input="conv -n 1\n\nconvint8\n")
    assert sorted(path.name for path in folder.iterdir()) == ["1.mlir", "3.mlir"]


def test_emulated_times_are_labelled_and_not_tabulated(tilewright):
    flags = ["--target=gfx942", "--device=emulator", "--csv=-"]
    done = tilewright("convfp16", *SMALL, "-F", 1, "-t", 1, *flags)
    assert "emulated run, not a GPU's" in done.stderr
    assert [(row["status"], row["time_ms"]) for row in rows_of(done.stdout)] == [("verified", "")]


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "sm_90"])
def test_plans_are_matrix_or_depthwise(tilewright, target):
    commands = (
        "convfp16 -n 32 -c 64 -k 96 -H 28 -W 28 -p 1 -q 1\n"
        "convfp16 -n 32 -c 64 -k 64 -H 28 -W 28 -p 1 -q 1 -g 64 -F 1\n"
    )
    flags = ["--commands=-", "--csv=-", "--compile-only", f"--target={target}"]
    *dense, depthwise = rows_of(tilewright("conv", *flags, input=commands).stdout)
    assert [bool(row["instruction"]) for row in dense] == [True] * 3
    assert (depthwise["path"], depthwise["kernels"]) == ("stencil", "1")


@pytest.mark.parametrize("target", ["cpu", "gfx90a", "sm_90"])
def test_no_buffer_holds_an_im2col(tilewright, target, tmp_path):
    problem = "convfp16 -n 32 -c 64 -k 96 -H 28 -W 28 -p 1 -q 1 -F 3"
    tilewright(*problem.split(), "--compile-only", f"--target={target}", f"--dump-dir={tmp_path}")
    (planned,) = tmp_path.glob("*-tw-plan-kernels.mlir")
    outputs = " ".join(re.findall(r"shaped \[(.*?)\]", planned.read_text()))
    sizes = [np.prod([int(n) for n in s.split(",")]) for s in re.findall(r'"([\d, ]+)"', outputs)]
    # An operand may be copied to another layout, with its padding. Its windows are far larger.
    assert 32 * 96 * 28 * 28 <= max(sizes) <= 32 * 96 * 30 * 30


@pytest.mark.parametrize(
    ("size", "stride", "sums"), [(3, 2, 4), (1, 2, 1), (16, 16, 1), (11, 4, 4)]
)
def test_a_strided_data_gradient_multiplies_no_inserted_zeros(tilewright, size, stride, sums):
    image = size + 63 * stride
    flags = ["-H", image, "-W", image, "-y", size, "-x", size, "-u", stride, "-v", stride]
    source = tilewright(
        "conv", "-n", 1, "-c", 16, "-k", 16, *flags, "-F", 2, "--emit-mlir=-"
    ).stdout
    # Each sum's last input has the shape of its reduced loops.
    shapes = re.findall(r"tensor<([\dx]+)xf32>\) outs\(%\d+ : tensor<([\dx]+)xf32>\) \{", source)
    products = sum(np.prod([int(n) for n in "x".join(pair).split("x")]) for pair in shapes)
    assert len(shapes) == sums
    assert 1 <= products / (16 * 16 * size * size * 64 * 64) < 1.07
