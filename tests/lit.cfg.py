"""lit's settings for the IR tests: the .mlir files under tests/compiler, but for Inputs folders."""

import os
import sys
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

sys.path.insert(0, str(tests))
from gpus import has_gpu_for  # noqa: E402

if has_gpu_for("sm_90"):
    config.available_features.add("hopper-gpu")
