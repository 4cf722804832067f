"""Runs random programs and compares their results with NumPy's. Other flags go to tilewright.

    python3 -m tests.generator --seeds 1000 --target=cpu -O1
    python3 -m tests.generator --seeds 40:50 --verify
    python3 -m tests.generator --seeds 20000 --rotate cpus --shrink 0

For a machine that has tilewright-runtime and NumPy but no compiler:

    python3 -m tests.generator --seeds 500 --target=sm_90 --compile DIR    # here
    python3 -m tests.generator --modules DIR --tool ./tilewright-runtime   # there
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

# The processes are the parallelism, and BLAS reads this when NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from . import running
from .families import FAMILIES, SELECTIONS
from .recipes import generate
from .rotations import ROTATIONS, Setting
from .shrink import shrink

BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", Path(__file__).resolve().parents[2] / "build"))
PROGRESS_SECONDS = 30


def seed_range(text):
    return range(*map(int, text.split(":")))


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python3 -m tests.generator",
        description=__doc__,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--seeds", type=seed_range, default=range(100), help="N, or FIRST:END; default 100")
    add(
        "--family",
        action="append",
        choices=SELECTIONS,
        metavar="NAME",
        help=f"use only {', '.join(FAMILIES)}, or one step, as layout.pad",
    )
    add("--rotate", choices=ROTATIONS, help="give each seed the next of these targets")
    add("--jobs", type=int, default=os.cpu_count(), help="default: one process a core")
    add("--tool", help="default: the built tilewright, or for --modules tilewright-runtime")
    add("--failures", type=Path, default=BUILD / "failures", help="where failing cases are kept")
    add(
        "--shrink",
        type=float,
        default=20,
        metavar="SECONDS",
        help="for each failure; default 20, and 0 for none",
    )
    add(
        "--timeout",
        type=int,
        default=running.SECONDS,
        metavar="SECONDS",
        help="of CPU time for each program; default %(default)s",
    )
    modes = parser.add_mutually_exclusive_group().add_argument
    modes("--print", action="store_true", help="only print the programs")
    modes("--verify", action="store_true", help="compare with `tilewright verify`, not NumPy")
    modes("--compile", type=Path, metavar="DIR", help="only compile, into DIR")
    modes("--modules", type=Path, metavar="DIR", help="check what --compile left in DIR")
    options, options.flags = parser.parse_known_args()
    if options.rotate and (options.compile or options.modules):
        parser.error("--rotate goes with neither --compile nor --modules")
    tool = options.tool or BUILD / "bin" / ("tilewright" + "-runtime" * bool(options.modules))
    if not options.print and not shutil.which(tool):
        parser.error(f"cannot run {tool}")
    options.tool = os.path.abspath(shutil.which(tool) or tool)
    options.settings = ROTATIONS[options.rotate]() if options.rotate else [Setting([])]
    return options


def setting_of(options, seed):
    return options.settings[seed % len(options.settings)]


def try_seed(options, seed):
    """Returns the seed and its fault, if any."""
    case = generate(seed, options.family)
    setting = setting_of(options, seed)
    mode = (
        "compile" if options.compile or not setting.runs else "verify" if options.verify else "run"
    )
    flags = setting.flags + options.flags
    check = partial(
        running.check, mode=mode, tool=options.tool, flags=flags, seconds=options.timeout
    )
    folder = options.compile or options.modules
    module = folder and folder.resolve() / f"{seed}.twm"
    if options.compile:
        module.unlink(missing_ok=True)
        module.with_suffix(".mlir").write_text(case.mlir)
    elif module and module.with_suffix(".mlir").read_text() != case.mlir:
        return seed, "the module is of another program: use the same generator and --family"
    fault = check(case, module=module)
    if not fault:
        return seed, None
    if options.shrink and not options.modules:
        faults = {case.mlir: fault}

        def still_fails(smaller):
            faults[smaller.mlir] = other = check(smaller)
            return other and running.kind(other) == running.kind(fault)

        case = shrink(case, still_fails, options.shrink)
        fault = faults[case.mlir]
    kept = options.failures / str(seed)
    running.keep(case, fault, kept, mode, options.tool, flags)
    return seed, f"{fault} ({kept})"


def sweep(options, seeds):
    """Prints each failure as it comes, and now and then how far it is. Returns how many failed."""
    failed, start = 0, time.monotonic()
    reported = start
    with multiprocessing.Pool(options.jobs) as pool:
        results = pool.imap_unordered(partial(try_seed, options), seeds)
        for done, (seed, fault) in enumerate(results, 1):
            if fault:
                failed += 1
                label = " ".join([f"seed {seed}", *setting_of(options, seed).flags])
                print(f"{label}: {fault}", flush=True)
            if (now := time.monotonic()) > reported + PROGRESS_SECONDS:
                reported, left = now, (now - start) / done * (len(seeds) - done)
                progress = f"{done} of {len(seeds)}, {failed} failed, {left / 60:.0f} min to go"
                print(progress, file=sys.stderr, flush=True)
        # Lets the workers end by themselves, so that `time` counts them.
        pool.close()
        pool.join()
    return failed


def main():
    options = parse_arguments()
    seeds = options.seeds
    if options.print:
        print("// -----\n".join(generate(seed, options.family).mlir for seed in seeds), end="")
        return 0
    if options.compile:
        options.compile.mkdir(parents=True, exist_ok=True)
    if options.modules:
        seeds = sorted(int(module.stem) for module in options.modules.glob("*.twm"))
    failed = sweep(options, seeds)
    for setting in options.settings:
        if not setting.runs:
            count = sum(setting_of(options, seed) is setting for seed in seeds)
            print(f"{count} only compiled, since this machine cannot run {' '.join(setting.flags)}")
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return 1 if failed or not seeds else 0


if __name__ == "__main__":
    sys.exit(main())
