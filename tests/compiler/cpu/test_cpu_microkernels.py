"""Every row of Tiles.def: natively, from its portable build, or under qemu-user."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

TABLE = (Path(__file__).parents[3] / "compiler/cpu/ukernels/Tiles.def").read_text()
KINDS = re.findall(r'^TW_KIND\((\w+), +(\w+), +"(\w+)"', TABLE, re.MULTILINE)
BASE = {
    "avx2": (32, ["--triple=x86_64-linux-gnu", "--cpu=x86-64-v3"]),
    "avx512": (64, ["--triple=x86_64-linux-gnu", "--cpu=x86-64-v4"]),
    "neon": (16, ["--triple=aarch64-linux-gnu", "--cpu=generic"]),
}
CPUINFO = {"avxvnni": "avx_vnni", "avx512vnni": "avx512_vnni", "avx512bf16": "avx512_bf16"}
# bf16pairs has no plan of its own: it stands in for bf16dot at run time.
X86 = [row for row in KINDS if row[0] != "neon" and row[1] != "bf16pairs"]
PORTABLE_BF16 = [*BASE["avx512"][1], "--cpu-features=+avx512bf16", "--ukernels=portable"]


def every_tile(matmuls, registers, kind, feature):
    """Adds a matmul for each tile, and returns flags that choose this kind, and its names."""
    vector_bytes, flags = BASE[registers]
    flags = [*flags, f"--cpu-features=+{feature}"]
    element = re.match(r"b?[fi]\d+", kind)[0]
    tiles = re.findall(rf"X\({registers}, kind, (\d+), (\d+)\)", TABLE)
    tiles = [tile for tile in tiles if tile[0] != "1" or kind != "bf16dot"]
    assert tiles, f"Tiles.def has no tile for {registers}"
    lanes = vector_bytes // (8 if element == "f64" else 4)
    for rows, vectors in tiles:
        columns = max(int(vectors) * lanes - 1, lanes)
        # A longer K would take a narrow matmul to the dot path.
        matmuls.add(element, int(rows), columns, min(29, 4 * lanes - 1))
    return flags, {f"tw_mmt4d_{registers}_{kind}_{rows}x{vectors}v" for rows, vectors in tiles}


def microkernels_in(dump):
    emitted = next(dump.glob("*emit-kernels.mlir")).read_text()
    return set(re.findall(r'instruction = "(\w+)"', emitted))


@pytest.mark.parametrize(("registers", "kind", "feature"), X86)
@pytest.mark.parametrize("build", ["all", "portable"])
def test_x86(matmuls, run, tmp_path, build, registers, kind, feature):
    have = Path("/proc/cpuinfo").read_text().split() if platform.machine() == "x86_64" else []
    if build == "all" and CPUINFO.get(feature, feature) not in have:
        pytest.skip(f"this CPU lacks {feature}; the portable build runs in its place")
    flags, names = every_tile(matmuls, registers, kind, feature)
    matmuls.check(run, *flags, f"--ukernels={build}", f"--dump-dir={tmp_path}/dump")
    assert microkernels_in(tmp_path / "dump") == names


@pytest.mark.parametrize(
    ("cpu", "element", "instruction"),
    [
        ("alderlake", "i8", r"\{vex\}\s+vpdpbusd\s.*ymm"),
        ("alderlake", "i16", r"\{vex\}\s+vpdpwssd\s.*ymm"),
        ("znver4", "i8", r"vpdpbusd\s.*zmm"),
        ("znver4", "bf16", r"vdpbf16ps\s.*zmm"),
        ("skylake-avx512", "i8", r"vpmaddwd\s.*zmm"),
    ],
)
def test_x86_instructions(matmuls, tilewright, tmp_path, cpu, element, instruction):
    flags = ["--triple=x86_64-linux-gnu", f"--cpu={cpu}", f"--dump-dir={tmp_path}"]
    text = matmuls.add(element, 96, 192, 256).text
    tilewright("compile", "-", "-o", tmp_path / "m.twm", *flags, input=text)
    assert re.search(instruction, next(tmp_path.glob("*mmt4d.s")).read_text())


def test_vnni_takes_signed_bytes_across_blocks(matmuls, run):
    matmuls.add("i8", 67, 101, 333, "mk,nk", dynamic=True).add("i8", 40, 70, 130, "km,kn")
    matmuls.check(run, *BASE["avx2"][1], "--cpu-features=+avxvnni", "--ukernels=portable",
                   "--plan=kc=64")  # fmt: skip


def test_bf16_dot_products_keep_denormals(matmuls, run):
    """The instruction flushes them, and so does its portable build."""
    matmuls.add("bf16", 9, 40, 70)
    a, b = np.ones((9, 70), np.float32), np.zeros((70, 40), np.float32)
    a[3], b[69, 33], b[5, 2] = 2.0**-70, 2.0**-70, 2.0**-130
    for given, values in zip(matmuls.inputs, (a, b), strict=False):
        (values.view(np.uint32) >> 16).astype(np.uint16).tofile(given.split("@")[1])
    matmuls.inputs[2] = np.zeros((9, 40), np.float32)
    matmuls.expected = [(a.astype(np.float64) @ b).astype(np.float32)]
    assert matmuls.expected[0][3, 33] == 2.0**-140
    matmuls.check(run, *PORTABLE_BF16)


def driver_of(emitted, input_bytes, result_bytes):
    """A program without a C library that reads the inputs, launches, and writes the results."""
    sizes = {f"arg{i}": size for i, size in enumerate(input_bytes)}
    declarations, steps = [], [f"move(63, 0, v{name}, {size});" for name, size in sizes.items()]
    launch = r"%(\w+) = host.launch @(\w+) grid\(%c(\d+)_\w+\) ins\((.*?) :.*bytes\(%c(\d+)_"
    for result, kernel, tasks, inputs, size in re.findall(launch, emitted):
        sizes[result] = int(size)
        arguments = ", ".join(f"v{name}" for name in [*re.findall(r"%(\w+)", inputs), result])
        declarations.append(f"void {kernel}(void **, long, long, void *);")
        steps.append(f"{kernel}((void *[]){{{arguments}}}, 0, {tasks}, vscratch);")
    results = re.findall(r"%(\w+)", re.search(r"return (.*) :", emitted)[1])
    steps += [f"move(64, 1, v{r}, {n});" for r, n in zip(results, result_bytes, strict=True)]
    sizes["scratch"] = 4 << 20
    declarations += [f"_Alignas(256) char v{name}[{size + 256}];" for name, size in sizes.items()]
    return f"""{" ".join(declarations)}
    static long call(long number, long a, void *b, long c) {{
      register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = (long)b,
                    x2 asm("x2") = c;
      asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
      return x0;
    }}
    static void move(long number, long file, char *data, long bytes) {{
      for (long done; bytes > 0; data += done, bytes -= done)
        if ((done = call(number, file, data, bytes)) <= 0) call(93, 1, 0, 0);
    }}
    void _start(void) {{ {" ".join(steps)} call(93, 0, 0, 0); }}"""


@pytest.mark.parametrize(("kind", "feature"), [row[1:] for row in KINDS if row[0] == "neon"])
def test_aarch64(matmuls, tilewright, build, tmp_path, kind, feature):
    qemu = shutil.which("qemu-aarch64")
    if not qemu:
        pytest.skip("qemu-user is not installed")
    flags, names = every_tile(matmuls, "neon", kind, feature)
    element = re.match(r"b?[fi]\d+", kind)[0]
    matmuls.add(element, 37, 50, 700, "mk,nk").add(element, 3, 30, 100, "mk,nk")
    flags += [f"--dump-dir={tmp_path}", "--plan=kc=256"]
    tilewright("compile", "-", "-o", tmp_path / "m.twm", *flags, input=matmuls.text)
    assert microkernels_in(tmp_path) == names

    inputs = [
        Path(given.split("@")[1]).read_bytes() if isinstance(given, str) else given.tobytes()
        for given in matmuls.inputs
    ]
    expected = [array.tobytes() for array in matmuls.expected]
    emitted = next(tmp_path.glob("*emit-kernels.mlir")).read_text()
    (tmp_path / "main.c").write_text(driver_of(emitted, map(len, inputs), map(len, expected)))
    clang = re.search(r"TILEWRIGHT_CLANG:\w+=(.*)", (build / "CMakeCache.txt").read_text())[1]
    command = [clang, "--target=aarch64-linux-gnu", "-march=armv8.6-a", "-nostdlib", "-static"]
    command += ["-fuse-ld=lld", *tmp_path.glob("*.s"), "-x", "c", "main.c", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    done = subprocess.run(
        [qemu, "-cpu", "max", tmp_path / "main"],
        input=b"".join(inputs),
        capture_output=True,
        check=True,
    )
    type_ = matmuls.expected[0].dtype
    np.testing.assert_array_equal(
        np.frombuffer(done.stdout, type_), np.frombuffer(b"".join(expected), type_)
    )
