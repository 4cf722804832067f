"""The runtime's HIP device, on the emulator."""

import json
import re

import pytest

INPUTS = ["--input=2xf32=1 2", "--input=2xf32=10"]


def test_auto_falls_back_to_the_emulator_and_says_so(tilewright_runtime, modules):
    if "hip://" in tilewright_runtime("--list_devices").stdout:
        pytest.skip("this machine has an AMD GPU")
    done = tilewright_runtime("run", modules / "add-amd.twm", *INPUTS)
    assert done.stdout.endswith("2xf32=11 12\n")
    # A HIP that is installed adds why it found none.
    note = r"note: there is no gfx90a GPU here( \(.*\))?, so this runs on the emulator\n"
    assert re.fullmatch(note, done.stderr)
    line = tilewright_runtime.error("run", modules / "add-amd.twm", *INPUTS, "--device=hip")
    assert "no AMD GPU can run code for gfx90a" in line


def test_the_emulator_agrees_with_the_cpu(tilewright_runtime, modules):
    flags = ["--device=emulator", "--strict", "--compare-with", modules / "add.twm"]
    done = tilewright_runtime("run", modules / "add-amd.twm", *flags)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("1 passed, 0 failed", "")


def test_bench_gives_counts_and_no_time(tilewright_runtime, modules):
    command = ["bench", modules / "add-amd.twm", "--device=emulator"]
    report = json.loads(tilewright_runtime(*command, "--json").stdout)
    assert report["emulated"]
    assert '"add"' in json.dumps(report["counts"])
    assert not [key for key in report if key.endswith("_ms")]
    assert "no GPU was timed" in tilewright_runtime(*command).stdout


def test_a_read_just_past_a_buffer_is_a_fault(tilewright_runtime, modules):
    done = tilewright_runtime("run", modules / "overrun-amd.twm", "--device=emulator", code=1)
    assert "failed: " in done.stderr.splitlines()[-1]
    assert done.stdout == ""
