"""Runs fuzzers for some CPU time each. Flags that it does not know go to libFuzzer.

Under FOLDER/fuzz/NAME are the corpus, which later runs start from, the log, and any finding.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from fuzz_seeds import SEEDS, write_seeds  # noqa: E402

FLAGS = ["-timeout=10", "-print_final_stats=1"]
OWN_FLAGS = {
    "torch": ["-max_len=8192", "-detect_leaks=0"],
    "module": ["-max_len=32768"],
    "code-object": ["-max_len=16384"],
    "literals": ["-max_len=512"],
    "conv": ["-max_len=512"],
}


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def fuzz(name, build, seconds, flags):
    """Prints one line, and returns whether the fuzzer found nothing."""
    folder = build / "fuzz" / name
    write_seeds(name, folder / "corpus")
    command = [build / f"tests/bin/fuzz-{name}", "corpus", *FLAGS, *OWN_FLAGS.get(name, [])]
    command += [f"-dict={HERE}/dictionaries/{name}.txt", *flags]
    environment = dict(os.environ)
    if "-detect_leaks=0" in command:  # an exception that passes through MLIR's frames leaks
        environment["ASAN_OPTIONS"] += ":detect_leaks=0"
    spent = 0
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as process,
    ):
        while process.poll() is None and (spent := cpu_seconds(process)) < seconds:
            time.sleep(1)
        process.send_signal(signal.SIGUSR1)
    text = (folder / "log").read_text(errors="replace")
    runs, edges = (
        ["0", *re.findall(pattern, text)][-1]
        for pattern in (r"number_of_executed_units: (\d+)", r" cov: (\d+)")
    )
    verdict = f"FAILED, see {folder}/log" if process.returncode else "no finding"
    print(f"{name}: {spent:.0f} s, {runs} inputs, {edges} edges: {verdict}", flush=True)
    return process.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="a build with libFuzzer")
    parser.add_argument("--only", action="append", choices=SEEDS, help="may repeat")
    parser.add_argument("--seconds", type=int, default=600)
    options, flags = parser.parse_known_args()
    with ThreadPoolExecutor(int(os.environ.get("JOBS", 1))) as pool:
        runs = [
            pool.submit(fuzz, name, options.folder.resolve(), options.seconds, flags)
            for name in options.only or SEEDS
        ]
    return 0 if all(run.result() for run in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
