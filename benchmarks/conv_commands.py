#!/usr/bin/env python3
"""Long runs of the convolution driver, and the command lists that feed them.

    conv_commands.py plans FILE --target=gfx942          every line gets a fast plan, without spills
    conv_commands.py verify FILE -n 1                    every distinct geometry, at batch 1
    conv_commands.py verify FILE --sample 100 -n 1 --target=gfx942
    conv_commands.py generate 500 > generated.txt        small problems that use every flag
    conv_commands.py areas > areas.txt                   a 1x1 weight gradient, H*W from 1 to 64

FILE holds MIOpenDriver command lines. Flags that are not listed below go to the driver.
"""

import argparse
import csv
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from workloads import TILEWRIGHT

# Input, filter, stride, padding, dilation and output padding, for the depth, height and width.
AXIS_FLAGS = ["!@#$^%", "HyuplY", "WxvqjX"]


def generated_command(draw: random.Random) -> str:
    base = draw.choice(["conv", "conv", "convfp16", "convfp16", "convbfp16", "convint8"])
    rank = draw.choice([1, 2, 2, 2, 3])
    transposed = draw.random() < 0.3
    groups = draw.choice([1, 1, 1, 2, 3, 16])
    widths = [1, 1, 2] if groups == 16 else [1, 3, 8, 16, 19, 32]
    flags: dict[str, int | str] = {
        "_": rank,
        "n": draw.choice([1, 2, 5]),
        "g": groups,
        "c": groups * draw.choice(widths),
        "k": groups * draw.choice(widths),
        "m": "trans" if transposed else "conv",
        "b": int(draw.random() < 0.3),
    }
    for letters in AXIS_FLAGS[-rank:]:
        taps = draw.choice([1, 2, 3] if rank == 3 else [1, 2, 3, 3, 4, 5, 7])
        stride = draw.choice([1, 1, 2] if rank == 3 else [1, 1, 1, 2, 2, 3, 4])
        dilation = draw.choice([1, 1, 1, 2, 3])
        span = (taps - 1) * dilation + 1
        pad = draw.choice([0, 1, span // 2, span])
        least = -((span - 2 * pad - 1) // stride) + 1 if transposed else span - 2 * pad
        size = max(1, least) + draw.randrange(24 // rank)
        values = [size, taps, stride, pad, dilation, draw.randrange(stride)]
        flags.update(zip(letters, values, strict=True))
    layouts = [["NCW", "NWC"], ["NCHW", "NHWC"] * 3 + ["CHWN"], ["NCDHW", "NDHWC"]][rank - 1]
    flags.update({letter: draw.choice(layouts) for letter in "IfO"})
    return " ".join([base, *(f"-{letter} {value}" for letter, value in flags.items())])


def area_commands() -> list[str]:
    """Every way to factor an area gives the same 1x1 problem, so each takes its squarest."""
    commands = []
    for area in range(1, 65):
        width = max(w for w in range(1, 9) if area % w == 0 and w * w <= area)
        commands.append(f"convfp16 -n 16 -c 64 -H {area // width} -W {width} -k 128 -y 1 -x 1 -F 4")
    return commands


def distinct_lines(path: Path, driver_flags: list[str]) -> list[str]:
    """Lines that differ only in a batch or direction that the driver is given count as one."""
    lines = {}
    for line in path.read_text(errors="replace").splitlines():
        key = line
        for names in [("-n", "--batchsize"), ("-F", "--forw")]:
            if set(names) & set(driver_flags):
                key = re.sub(rf"\s({'|'.join(names)})\s+\d+", "", key)
        if "conv" in line and not line.lstrip().startswith("#"):
            lines[key] = line
    return list(lines.values())


def is_fast(row: dict[str, str]) -> bool:
    """Whether it uses matrix instructions, or is depthwise and has a vector plan."""
    words = row["command"].split()
    if row["instruction"] or row["direction"] == "backward_bias":
        return True
    # NVIDIA's matrix instructions would round f32, so its tiles multiply with FMA.
    if words[0] == "conv" and row["target"].startswith("sm_") and "fma" in row["path"]:
        return True
    flags = dict(zip(words[1::2], words[2::2], strict=False))
    groups = flags.get("-g", flags.get("--group_count", "1"))
    channels = flags.get("-c", flags.get("--in_channels", "3"))
    return groups == channels and "plain" not in row["path"]


def run(options: argparse.Namespace, driver_flags: list[str]) -> int:
    lines = distinct_lines(options.file, driver_flags)
    if options.sample:
        lines = random.Random(options.seed).sample(lines, min(options.sample, len(lines)))
    mode = ["--compile-only"] if options.action == "plans" else ["-i", "1", "-V", "1"]
    with tempfile.TemporaryDirectory() as folder:
        table = options.csv or Path(folder) / "results.csv"
        command = [TILEWRIGHT, "conv", "--commands=-", f"--csv={table}"]
        code = subprocess.run(
            [*command, *mode, *driver_flags],
            input="\n".join(lines),
            text=True,
            stdout=subprocess.DEVNULL,
            check=False,
        ).returncode
        rows = list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []
    faults = 0
    for row in rows:
        fault = row["message"]
        if not fault and options.action == "plans":
            fault = "slow plan" if not is_fast(row) else "spills" if row["spills"] != "0" else ""
        if fault:
            faults += 1
            print(f"{fault}: {row['direction']} ({row['path']}) of {row['command']}")
    for kind, count in Counter((row["status"], row["path"]) for row in rows).most_common():
        print(count, *kind)
    print(f"{len(lines)} commands, {len(rows)} rows, {faults} faults")
    return code or int(faults > 0)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    actions = parser.add_subparsers(dest="action", required=True)
    for name in ["plans", "verify"]:
        action = actions.add_parser(name, allow_abbrev=False)
        action.add_argument("file", type=Path)
        action.add_argument("--sample", type=int, help="draw this many lines at random")
        action.add_argument("--seed", type=int, default=0, help="for --sample")
        action.add_argument("--csv", type=Path, help="keep the driver's table")
    generate = actions.add_parser("generate")
    generate.add_argument("count", type=int)
    generate.add_argument("--seed", type=int, default=0)
    actions.add_parser("areas")
    options, driver_flags = parser.parse_known_args()
    if options.action in {"plans", "verify"}:
        return run(options, driver_flags)
    if options.action == "areas":
        print("\n".join(area_commands()))
    else:
        draw = random.Random(options.seed)
        print("\n".join(generated_command(draw) for _ in range(options.count)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
