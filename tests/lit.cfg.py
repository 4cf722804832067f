"""lit's settings for the IR tests: the .mlir files under tests/compiler, but for Inputs folders."""

import os
import subprocess
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
build = Path(os.environ.get("TILEWRIGHT_BUILD", tests.parent / "build")).resolve()


def llvm_tools():
    """The folder of FileCheck, `not` and split-file in the LLVM that the build used."""
    cache = build / "CMakeCache.txt"
    if not cache.exists():
        lit_config.fatal(f"{build} holds no build: run make, or set TILEWRIGHT_BUILD")
    for line in cache.read_text().splitlines():
        if line.startswith("MLIR_DIR:"):
            return Path(line.partition("=")[2]).parents[2] / "bin"
    return lit_config.fatal(f"{cache} does not name MLIR_DIR")


config.name = "Tilewright"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "tests" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), str(build / "tests" / "bin"), str(llvm_tools()), os.environ["PATH"]]
)

probe = [build / "bin" / "tilewright", "run", "-", "--target=sm_90"]
if not subprocess.run(probe, input=b"func.func @f() { return }", capture_output=True).returncode:
    config.available_features.add("hopper-gpu")
