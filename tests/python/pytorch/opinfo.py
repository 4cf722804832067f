"""Compares the backend with eager PyTorch on the samples of PyTorch's own operator tests.

python opinfo.py --jobs=16 --results=opinfo.jsonl   # every sample of every op, in four types
python opinfo.py --dtypes=int64 --dynamic sort topk

Each sample also runs with NaNs, infinities and zeros among its values. Each op also gets empty
tensors, and a binary op gets Python numbers on either side.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import signal
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from multiprocessing.connection import wait
from pathlib import Path

OUTCOMES = ["right", "refused", "not traced", "wrong", "crash"]
FAILURES = {"wrong", "crash"}
BATCH = 32
SECONDS_FOR_A_BATCH = 900


def recorded(path):
    """The last line on each case."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {(r["op"], r["dtype"], r["case"]): r for r in map(json.loads, lines)}


def chosen_ops(flags):
    from opinfo_cases import OPS

    unknown = set(flags.names) - set(OPS) - {op.name for op in OPS.values()}
    if unknown:
        raise SystemExit(f"PyTorch has no OpInfo named {', '.join(sorted(unknown))}")
    ops = [op for op in OPS.values() if not flags.names or {op.name, op.full_name} & {*flags.names}]
    tasks = [(op, dtype) for op in ops for dtype in flags.dtypes.split(",")]
    random.Random(flags.seed).shuffle(tasks)
    return tasks[: flags.ops]


def _end_if_gpu_is_lost():
    """After a fault on the GPU every call fails, so this worker makes way for a new one."""
    import torch

    try:
        torch.cuda.synchronize()
    except RuntimeError:
        signal.raise_signal(signal.SIGTERM)


def work(flags, next_task):
    """Takes an op and a type at a time, until there are none left."""
    warnings.simplefilter("ignore")
    import torch
    from opinfo_cases import cases_of, gradient_cases_of
    from opinfo_run import outcomes_of

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch._C._set_cudnn_allow_tf32(False)
    tasks, known = chosen_ops(flags), recorded(flags.results)
    settled = {key for key, record in known.items() if record["outcome"] not in FAILURES}
    gc.freeze()

    def record(name, dtype, cases, outcomes, seconds=0):
        with flags.results.open("ab", buffering=0) as file:
            for case, (outcome, detail) in zip(cases, outcomes, strict=True):
                line = {"op": name, "dtype": dtype, "case": case.label, "call": str(case)}
                line |= {"outcome": outcome, "detail": detail, "seconds": seconds / len(cases)}
                file.write(json.dumps(line).encode() + b"\n")

    while True:
        with next_task.get_lock():
            number = next_task.value
            next_task.value += 1
        if number >= len(tasks):
            return
        op, dtype = tasks[number]
        name, element = op.full_name, getattr(torch, dtype)
        if element not in op.supported_dtypes(flags.device):
            continue
        if flags.failed and all(k in settled for k in known if k[:2] == (name, dtype)):
            continue
        cases = []
        for group in (gradient_cases_of if flags.gradients else cases_of)(
            op, element, flags.device
        ):
            random.Random(f"{flags.seed} {name} {dtype}").shuffle(group)
            cases += group[: None if flags.failed else flags.samples]
        cases = [c for c in cases if (name, dtype, c.label) not in settled]
        cases = [c for c in cases if not flags.failed or (name, dtype, c.label) in known]
        for start in range(0, len(cases), BATCH):
            batch = [c for c in cases[start : start + BATCH] if c.eager(c.tensors) is not None]
            if not batch:
                continue
            # These lines stand if the process does not live to write others.
            record(name, dtype, batch, [("crash", "the process died or hung")] * len(batch))
            signal.alarm(SECONDS_FOR_A_BATCH)
            began = sum(os.times()[:4])
            outcomes = outcomes_of(batch, flags.dynamo or flags.dynamic, flags.dynamic)
            signal.alarm(0)
            record(name, dtype, batch, outcomes, sum(os.times()[:4]) - began)
            if flags.device == "cuda":
                _end_if_gpu_is_lost()


def sweep(flags):
    """Returns whether every worker ended well. One that a signal ends is replaced."""
    context = multiprocessing.get_context("spawn")
    next_task, workers, ended_well = context.Value("i", 0), {}, True
    deadline = flags.minutes and time.monotonic() + 60 * flags.minutes

    def start():
        worker = context.Process(target=work, args=(flags, next_task), daemon=True)
        worker.start()
        workers[worker.sentinel] = worker

    for _ in range(flags.jobs):
        start()
    while workers:
        if deadline and time.monotonic() > deadline:
            next_task.value = 2**30
        for sentinel in wait(list(workers), timeout=1):
            worker = workers.pop(sentinel)
            worker.join()
            if worker.exitcode:
                print(f"a worker ended with {worker.exitcode}", flush=True)
                ended_well = False
            if worker.exitcode < 0 < next_task.value < 2**30:
                start()
    return ended_well


def report(records):
    """Prints the failures and the totals. Returns whether there are results, and all are good."""
    totals, failures = defaultdict(Counter), defaultdict(list)
    for record in records:
        totals[record["dtype"]][record["outcome"]] += 1
        if record["outcome"] in FAILURES:
            failures[record["op"], record["dtype"], record["outcome"]].append(record)
    for (name, dtype, outcome), (first, *rest) in sorted(failures.items()):
        more = f" and {len(rest)} more" if rest else ""
        print(f"{outcome}: {name} in {dtype}, {first['case']}{more}: ({first['call']})")
        print(f"    {first['detail'][:400]}")
    print(f"{'':10}{'ops':>12}" + "".join(f"{outcome:>12}" for outcome in OUTCOMES))
    for dtype, counts in sorted(totals.items()):
        ops = len({record["op"] for record in records if record["dtype"] == dtype})
        print(f"{dtype:10}{ops:12}" + "".join(f"{counts[outcome]:12}" for outcome in OUTCOMES))
    return bool(totals) and not failures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="ops, by default all")
    add("--dtypes", default="float32,float16,bfloat16,int64")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--jobs", type=int, default=1)
    add("--results", type=Path, help="a file to continue from: only new and failed cases run")
    add("--failed", action="store_true", help="run only the cases that failed in that file")
    add("--ops", type=int, help="draw this many pairs of an op and a type")
    add("--samples", type=int, help="draw this many of PyTorch's cases for each, and of ours")
    add("--seed", type=int, default=0)
    add("--minutes", type=float, help="start no op after this long")
    add("--gradients", action="store_true", help="compare the inputs' gradients, not the results")
    add("--dynamo", action="store_true", help="go through torch.compile, which is slower")
    add("--dynamic", action="store_true", help="the same, with dynamic sizes")
    flags = parser.parse_args()
    # Each module is used once.
    os.environ["TILEWRIGHT_CACHE_MB"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        flags.results = flags.results or Path(folder, "results.jsonl")
        ended_well = sweep(flags)
        return not (report(list(recorded(flags.results).values())) and ended_well)


if __name__ == "__main__":
    raise SystemExit(main())
