"""Builds the libraries that stand in for parts of ROCm."""

import os
import re
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "emulator"))
from emulator_harness import LIBRARY, tool  # noqa: E402

__all__ = ["HERE", "environment", "library", "tool", "with_stand_in"]


def environment(**settings):
    """The tests' own, without what would choose a HIP library or a GPU."""
    chosen = ("ROCM_PATH", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    kept = {name: value for name, value in os.environ.items() if name not in chosen}
    return kept | {name: str(value) for name, value in settings.items()}


def compile_shared(source, *flags):
    tool("clang", "-fPIC", f'-DEMULATOR="{LIBRARY.resolve()}"', source, *flags)


def library(path, source, *flags):
    """Builds a shared library, whose soname is its file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compile_shared(source, "-shared", f"-Wl,-soname,{path.name}", "-o", path, *flags)
    return path


def hsa_symbols(path, which):
    return set(re.findall(r"\bhsa_\w+", tool("llvm-nm", which, path).decode()))


def with_stand_in(rocm, root):
    """Makes `root` a ROCm like `rocm`, but for its libhsa-runtime64."""
    (root / "lib").mkdir()
    for path in (rocm / "lib").glob("*.so*"):
        if not path.name.startswith("libhsa-runtime64"):
            (root / "lib" / path.name).symlink_to(path)
    code, versions = root / "hsa.o", root / "hsa.map"
    compile_shared(HERE / "StandInHsa.cpp", "-c", "-std=c++20", f"-I{rocm}/include", "-o", code)
    versions.write_text("ROCR_1 { global: hsa_*; local: *; };")
    # HIP binds all its imports as it is loaded, also those that it will never call.
    rest = hsa_symbols(rocm / "lib/libamdhip64.so", "-Du") - hsa_symbols(code, "--defined-only")
    aliases = [f"-Wl,--defsym={name}=unsupported" for name in rest]
    flags = ["-lstdc++", f"-Wl,--version-script={versions}", *aliases]
    library(root / "lib/libhsa-runtime64.so.1", code, *flags)
    return root
