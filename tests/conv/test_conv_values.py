"""The driver's results and its reference, against NumPy and on generated problems."""

import csv
import itertools
import subprocess
import sys

import numpy as np
import pytest


def taps(weights, output_sizes, strides, dilations):
    """Each tap's weights, and the slice of the padded image that it meets."""
    for tap in itertools.product(*map(range, weights.shape[3:])):
        window = [
            slice(t * d, t * d + (o - 1) * s + 1, s)
            for t, d, o, s in zip(tap, dilations, output_sizes, strides, strict=True)
        ]
        yield (..., *tap), (..., *window)


def convolve(image, weights, features, groups, strides, pads, dilations):
    """From channels-first tensors: the features, and the gradients of the image and the weights."""
    split = [t.reshape(t.shape[0], groups, -1, *t.shape[2:]) for t in (image, features)]
    x, y = np.pad(split[0], [(0, 0)] * 3 + [(p, p) for p in pads]), split[1]
    w = weights.reshape(groups, -1, *weights.shape[1:])
    dx, dy, dw = np.zeros_like(x), np.zeros_like(y), np.zeros_like(w)
    for tap, window in taps(w, y.shape[3:], strides, dilations):
        dy += np.einsum("ngc...,gkc->ngk...", x[window], w[tap])
        dx[window] += np.einsum("ngk...,gkc->ngc...", y, w[tap])
        rows = [t.reshape(*t.shape[:3], -1) for t in (x[window], y)]
        dw[tap] = np.einsum("ngcp,ngkp->gkc", *rows)
    inner = [slice(p, p + size) for p, size in zip(pads, image.shape[2:], strict=True)]
    return dy.reshape(features.shape), dx[(..., *inner)].reshape(image.shape), dw.reshape(-1)


def stored(tensor, layout):
    if layout == "CHWN":
        return np.moveaxis(tensor, 0, -1).ravel()
    return (np.moveaxis(tensor, 1, -1) if layout.endswith("C") else tensor).ravel()


# Each axis is (image, filter, stride, pad, dilation).
@pytest.mark.parametrize("mode", ["conv", "trans"])
@pytest.mark.parametrize(
    ("groups", "layouts", "axes"),
    [
        (1, "NCHW NCHW NCHW", [(9, 3, 2, 1, 1), (11, 2, 1, 0, 3)]),
        (2, "NHWC CHWN NCHW", [(14, 7, 4, 2, 1), (8, 1, 2, 0, 1)]),
        (3, "CHWN NHWC NHWC", [(7, 3, 2, 4, 2), (12, 2, 3, 0, 1)]),
        (1, "NWC NCW NCW", [(23, 4, 3, 2, 2)]),
        (2, "NDHWC NCDHW NDHWC", [(5, 2, 2, 0, 1), (4, 3, 1, 1, 1), (6, 2, 1, 2, 2)]),
    ],
)
def test_files_and_dumps_agree_with_numpy(tilewright, tmp_path, mode, groups, layouts, axes):
    sizes, filters, strides, pads, dilations = zip(*axes, strict=True)
    outputs, rests = zip(
        *(divmod(i + 2 * p - d * (f - 1) - 1, s) for i, f, s, p, d in axes), strict=True
    )
    draw = np.random.default_rng(0)
    image, weights, features = (
        draw.integers(-9, 10, shape).astype(np.float32)
        for shape in [(2, 6, *sizes), (12, 6 // groups, *filters), (2, 12, *np.add(outputs, 1))]
    )
    forward, backward, dw = convolve(image, weights, features, groups, strides, pads, dilations)
    x, dy = image, features
    if mode == "trans":
        x, dy, forward, backward = features, image, backward, forward
    bias = np.arange(dy.shape[1], dtype=np.float32)
    forward += bias.reshape(-1, *[1] * len(axes))

    in_layout, filter_layout, out_layout = layouts.split()
    inputs = {
        "in": stored(x, in_layout),
        "wei": stored(weights, filter_layout),
        "bias": bias,
        "dout": stored(dy, out_layout),
    }
    flags = ["-m", mode, "-_", len(axes), "-n", 2, "-c", x.shape[1], "-k", dy.shape[1]]
    flags += ["-g", groups, "-I", in_layout, "-f", filter_layout, "-O", out_layout, "-b", 1]
    values = zip(x.shape[2:], filters, strides, pads, dilations, rests, strict=True)
    for letters, axis in zip(["!@#$^%", "HyuplY", "WxvqjX"][-len(axes) :], values, strict=True):
        for letter, value in zip(letters, axis, strict=True):
            flags += [f"-{letter}", value]
    for letter, (name, tensor) in zip("deaD", inputs.items(), strict=True):
        tensor.tofile(tmp_path / name)
        flags += [f"-{letter}", name]
    assert tilewright("conv", *flags, "-o", 1, cwd=tmp_path).stdout.count("Verifies OK") == 4

    results = {
        "fwd_out": stored(forward, out_layout),
        "bwd_din": stored(backward, in_layout),
        "bwd_dwei": stored(dw.reshape(weights.shape), filter_layout),
        "bwd_db": dy.sum(axis=(0, *range(2, dy.ndim))),
    }
    dumps = inputs | {f"{n}_{side}": t for n, t in results.items() for side in ["gpu", "cpu"]}
    for name, expected in dumps.items():
        got = np.fromfile(tmp_path / f"dump_{name}.bin", np.float32)
        np.testing.assert_array_equal(got, expected, err_msg=name)


def test_int8_sums_in_i32(tilewright, tmp_path):
    flags = "-n 1 -c 64 -k 8 -H 5 -W 5 -o 1"
    assert tilewright("convint8", *flags.split(), cwd=tmp_path).stdout.count("Verifies OK") == 1
    image = np.fromfile(tmp_path / "dump_in.bin", np.int8).reshape(1, 64, 5, 5).astype(int)
    weights = np.fromfile(tmp_path / "dump_wei.bin", np.int8).reshape(8, 64, 3, 3).astype(int)
    assert image.min() < -100 < 100 < image.max()
    expected = convolve(image, weights, np.zeros((1, 8, 3, 3), int), 1, [1, 1], [0, 0], [1, 1])[0]
    got = np.fromfile(tmp_path / "dump_fwd_out_gpu.bin", np.int32)
    np.testing.assert_array_equal(got, expected.ravel())


@pytest.mark.parametrize(
    ("seed", "count", "flags"),
    [
        (10, 14, []),
        (11, 6, ["--data=random"]),
        (12, 6, ["-O0"]),
        (13, 4, ["--target=gfx90a", "--device=emulator"]),
        (14, 4, ["--target=gfx942", "--device=emulator", "--data=random"]),
        (15, 4, ["--target=gfx950", "--device=emulator"]),
    ],
)
def test_generated_problems_verify(tilewright, repository, seed, count, flags):
    script = repository / "benchmarks/conv_commands.py"
    commands = subprocess.check_output(
        [sys.executable, script, "generate", str(count), f"--seed={seed}"], text=True
    )
    done = tilewright("conv", "--commands=-", "--csv=-", "-i", 1, *flags, input=commands)
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert {row["status"] for row in rows} == {"verified"}
    assert len({row["line"] for row in rows}) == count


@pytest.mark.parametrize(
    "flags",
    [
        "-H 1 -W 1 -y 1 -x 1 -p 1 -q 1 -u 5 -v 5",  # Only padding is ever read.
        "-H 2 -W 3 -y 5 -x 5 -p 2 -q 2 -u 7 -v 4",  # The stride is longer than the image.
        "-H 3 -W 3 -y 1 -x 2 -u 3 -v 3 -Y 4 -X 1 -m trans -b 1",  # Some outputs are only bias.
    ],
)
def test_degenerate_windows_verify(tilewright, flags):
    done = tilewright("conv", "-n", 2, "-c", 2, "-k", 3, *flags.split())
    assert done.stdout.count("Verifies OK") >= 3


FP8_PROBLEM = "-n 2 -c 32 -H 9 -W 7 -k 24 -y 3 -x 3 -p 1 -q 1 -I NHWC -f NHWC -O NHWC"


@pytest.mark.parametrize(
    ("command", "target", "instruction"),
    [
        ("convfp8 -b 1 -u 2", "cpu", ""),
        ("convbfp8 --data=random", "cpu", ""),
        ("convfp16 -U bf16 -R fp8 -T bf8 -b 1 -m trans --data=random", "cpu", ""),
        ("convfp8 --data=random", "mi300x", "fp8_fp8"),
        ("convfp16 -U fp8 -R fp8 -T bf8", "gfx942", "8_fp8"),
        ("convbfp8 -F 1", "gfx950", "f8f6f4"),
    ],
)
def test_fp8_commands_and_casts(tilewright, command, target, instruction):
    done = tilewright(*command.split(), *FP8_PROBLEM.split(), f"--target={target}", "--csv=-")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert {row["status"] for row in rows} == {"verified"}
    assert instruction in rows[0]["instruction"]


def test_casts_round_and_saturate(tilewright, tmp_path):
    np.float16([1.06, -1000, 0.3]).tofile(tmp_path / "in.bin")
    np.float16([2.3]).tofile(tmp_path / "filter.bin")
    flags = "-n 1 -c 1 -k 1 -H 1 -W 3 -y 1 -x 1 -F 1 -o 1 -d in.bin -e filter.bin -U fp8 -R bf8"
    tilewright("convfp16", *flags.split(), cwd=tmp_path)
    got = np.fromfile(tmp_path / "dump_fwd_out_gpu.bin", np.float16)
    assert got.tolist() == [2.5 * x for x in (1, -240, 0.3125)]
