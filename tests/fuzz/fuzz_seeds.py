"""Valid inputs for each fuzzer to start from, made by the compiler and by the tests' writers."""

import io
import json
import lzma
import re
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from built_tools import BUILD, REPOSITORY
from parameter_files import irpa, safetensors

TESTS = REPOSITORY / "tests"
EXAMPLE = REPOSITORY / "examples/c/scale.mlir"


def tilewright(*arguments):
    command = [BUILD / "bin/tilewright", *arguments]
    return subprocess.run(command, capture_output=True, check=True).stdout


def modules():
    yield from (path.read_bytes() for path in sorted(TESTS.glob("format/stored/*/cpu.twm")))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([BUILD / "tests/bin/write-sample-modules"], cwd=folder, check=True)
        yield from (path.read_bytes() for path in sorted(Path(folder).glob("*.twm")))
    yield tilewright("compile", EXAMPLE, "--target=sm_80")


def arrays():
    for i, dtype in enumerate(["?", "i1", ">i2", "u4", "i8", "f2", "V2", ">f4", "f8"]):
        file = io.BytesIO()
        for shape in [(2, 3, 2), (), (0, 4)][: 1 + i % 3]:
            array = np.ones(shape, dtype, order="CF"[i % 2])
            np.lib.format.write_array(file, array, version=(1 + i % 3, 0))
        yield file.getvalue()


def archives():
    data = irpa([("weight", bytes(range(16))), ("", b"")])
    yield data
    yield irpa([("w", bytes(8))], described={"w": {"dtype": "float16", "shape": [2, 2]}})
    yield irpa([("old", None), ("bias", (b"\0\x38", 6))], chained=True) + data


def tensor_files():
    yield safetensors()
    yield safetensors(w=("F32", bytes(16), 2, 2), mask=("BOOL", b"\1", 1), q=("U8", b"", 0, 3))


def literals():
    yield "f32 i1 index\n-3.5e2\ntrue\n0x10"
    yield "2x2xi32 ?x3xui8\n2x2xi32=[[1,2],[3,-4]]\n1x3xui8=0xFF 7 +8"
    yield "?x?xf16 3xbf16 f64\n4x?xf16=random\n3xbf16=inf -nan 0x1p-3\nrandom"
    yield "5xi4 3xi2 0xi64\n5xi4=-8\n3xi8=1 0 -2\n0xsi64"


def command_lines():
    yield "convfp16 -n 2 -c 8 -H 9 -W 7 -k 4 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -g 2 -t 1 -w 1"
    yield "./MIOpenDriver conv -_ 3 -! 5 -@ 2 -# 2 -$ 1 -^ 2 -m trans -% 1 -b 1 -F 6 > log"
    yield '\ufeff# note\r\n[x] convint8 --in_layout NHWC \\\r\n --pad_mode=same -d "a b"; ls\n'
    yield "-_ 1 -W 20 -j 3 -I CHWN -f NWC -O NCW\nconvbfp16 -z valid -U bf16 -S -1\nother"


def code_objects():
    for chip, backend in [("gfx90a", "llvm"), ("gfx942", "direct"), ("gfx950", "llvm")]:
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"--target={chip}", f"--backend={backend}", f"--dump-dir={folder}"]
            tilewright("compile", EXAMPLE, *flags)
            yield (image := min(Path(folder).glob("*.hsaco")).read_bytes())
    name = b"hipv4-amdgcn-amd-amdhsa--gfx950:xnack-"
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 128, len(image), len(name)) + name
    yield (bundle := head.ljust(128, b"\0") + image)
    packed = zlib.compress(bundle)
    yield struct.pack("<4sHH3Q", b"CCOB", 3, 0, 32 + len(packed), len(bundle), 0) + packed
    yield (BUILD / "tests/tools/Add.hsaco").read_bytes()


def tuning_files():
    yield from (path.read_bytes() for path in sorted(TESTS.glob("format/stored/*/*.json")))
    yield json.dumps({"format": "tilewright-tuning", "version": 1, "target": "cpu", "kernels": []})


def sources():
    torch = TESTS / "compiler/input/torch"
    sys.path.insert(0, str(torch))
    from aten_cases import GROUPS
    from aten_program import Program

    recorded = {}
    with np.load(torch / "Inputs/aten.npz") as results:
        for name, array in results.items():
            key, form, _ = name.split("-")
            recorded.setdefault(key, (form, []))[1].append(array)
    for i, case in enumerate(case for group in GROUPS.values() for case in group):
        program = Program(dynamic=i % 3 == 0)
        program.call(case, *recorded[case.key])
        yield program.text
    yield lzma.decompress((torch / "Inputs/layers.mlir.xz").read_bytes())
    for path in [torch / "Inputs/syntax.mlir", *sorted(torch.parent.glob("Inputs/*.mlir"))]:
        yield (text := path.read_text())
        yield from (m[0] for m in re.finditer(r"^( *)\w+\.func .*?^\1}", text, re.M | re.S))


SEEDS = {
    "module": modules,
    "npy": arrays,
    "irpa": archives,
    "safetensors": tensor_files,
    "literals": literals,
    "conv": command_lines,
    "code-object": code_objects,
    "tuning": tuning_files,
    "torch": sources,
}


def write_seeds(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(SEEDS[name]()):
        (folder / f"seed-{i}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
