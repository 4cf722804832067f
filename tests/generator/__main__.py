"""Runs random programs and compares their results with NumPy's. Other flags go to tilewright.

    python3 -m tests.generator --seeds 1000 --target=cpu -O1
    python3 -m tests.generator --seeds 40:50 --verify

For a machine that has tilewright-runtime and NumPy but no compiler:

    python3 -m tests.generator --seeds 500 --target=sm_90 --compile DIR    # here
    python3 -m tests.generator --modules DIR --tool ./tilewright-runtime   # there
"""

import argparse
import multiprocessing
import os
import shutil
import sys
from functools import partial
from pathlib import Path

# The processes are the parallelism, and BLAS reads this when NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from . import running
from .families import FAMILIES
from .recipes import generate
from .shrink import shrink

BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", Path(__file__).resolve().parents[2] / "build"))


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
    add("--family", action="append", choices=FAMILIES, help="use only these kinds of op")
    add("--jobs", type=int, default=os.cpu_count(), help="default: one process a core")
    add("--tool", help="default: the built tilewright, or for --modules tilewright-runtime")
    add("--failures", type=Path, default=BUILD / "failures", help="where failing cases are kept")
    add("--shrink", type=float, default=20, metavar="SECONDS", help="for each failure; default 20")
    modes = parser.add_mutually_exclusive_group().add_argument
    modes("--print", action="store_true", help="only print the programs")
    modes("--verify", action="store_true", help="compare with `tilewright verify`, not NumPy")
    modes("--compile", type=Path, metavar="DIR", help="only compile, into DIR")
    modes("--modules", type=Path, metavar="DIR", help="check what --compile left in DIR")
    options, options.flags = parser.parse_known_args()
    tool = options.tool or BUILD / "bin" / ("tilewright" + "-runtime" * bool(options.modules))
    if not options.print and not shutil.which(tool):
        parser.error(f"cannot run {tool}")
    options.tool = os.path.abspath(shutil.which(tool) or tool)
    return options


def try_seed(options, seed):
    """Returns the seed and its fault, if any."""
    case = generate(seed, options.family)
    mode = "compile" if options.compile else "verify" if options.verify else "run"
    check = partial(running.check, mode=mode, tool=options.tool, flags=options.flags)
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
    if not options.modules:
        faults = {case.mlir: fault}

        def still_fails(smaller):
            faults[smaller.mlir] = other = check(smaller)
            return other and running.kind(other) == running.kind(fault)

        case = shrink(case, still_fails, options.shrink)
        fault = faults[case.mlir]
    kept = options.failures / str(seed)
    running.keep(case, fault, kept, mode, options.tool, options.flags)
    return seed, f"{fault} ({kept})"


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
    failed = 0
    with multiprocessing.Pool(options.jobs) as pool:
        for seed, fault in pool.imap_unordered(partial(try_seed, options), seeds):
            if fault:
                failed += 1
                print(f"seed {seed}: {fault}", flush=True)
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return 1 if failed or not seeds else 0


if __name__ == "__main__":
    sys.exit(main())
