"""Builds AMD kernels with LLVM's tools and runs them through the emulator's HIP interface."""

import ctypes
import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", HERE.parent.parent / "build"))
LIBRARY = BUILD / "lib/tilewright/emulator/libamdhip64.so"
CHIPS = ["gfx90a", "gfx942", "gfx950"]
SCRATCH = tempfile.TemporaryDirectory(prefix="tilewright-emulator-")


@functools.cache
def llvm_program(name):
    """From the LLVM that the build used. One that lacks clang borrows the build's."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    settings = dict(re.findall(r"^(\w+):\w+=(.*)$", cache, re.MULTILINE))
    program = Path(settings["MLIR_DIR"]).parents[2] / "bin" / name
    return settings["CMAKE_C_COMPILER"] if name == "clang" and not program.exists() else program


def tool(name, *arguments, stdin=None):
    program = llvm_program(name)
    if isinstance(stdin, str):
        stdin = stdin.encode()
    plain = {**os.environ, "LD_PRELOAD": ""}  # a sanitizer would only slow LLVM's tools
    done = subprocess.run(
        [program, *map(str, arguments)], input=stdin, capture_output=True, check=False, env=plain
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def scratch_file(content=b"", suffix=""):
    handle, path = tempfile.mkstemp(suffix, dir=SCRATCH.name)
    os.write(handle, content)
    os.close(handle)
    return Path(path)


HIP_FLAGS = ["-x", "hip", "-std=c++20", "-nogpuinc", "-nogpulib", "-O2", f"-I{HERE / 'kernels'}"]


@functools.cache
def compile_hip(source, chip, *flags):
    """Assembly for a file of kernels/, or for source text."""
    if source.endswith(".hip"):
        source = (HERE / "kernels" / source).read_text()
    device = ["--offload-device-only", "--no-gpu-bundle-output", f"--offload-arch={chip}"]
    return tool("clang", *HIP_FLAGS, *device, *flags, "-S", "-", "-o-", stdin=source).decode()


@functools.cache
def assemble(text, chip, features=""):
    options = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}", f"-mattr={features}", "-filetype=obj"]
    unlinked = scratch_file(tool("llvm-mc", *options, stdin=text))
    return tool("ld.lld", "-shared", "--threads=1", unlinked, "-o", "-")


def build_hip(source, chip, *flags):
    return assemble(compile_hip(source, chip, *flags), chip)


PROLOGUE = """
  s_load_dwordx4 s[4:7], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
"""


def assembly_kernels(bodies, lds=0, vgprs=128, agprs=64, scratch=0, directives=""):
    """Kernels of two pointers. Each body starts with them in s[4:5] and s[6:7], the workgroup's
    number in s2, the work-item's in v0, and four times that in v1."""
    text, metadata = "", ""
    pointer = "{.size: 8, .offset: %d, .value_kind: global_buffer, .address_space: global}"
    for name, body in bodies.items():
        text += f"""
.text
.globl {name}
.p2align 8
.type {name},@function
{name}:
{PROLOGUE}
{body}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel {name}
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_group_segment_fixed_size {lds}
  .amdhsa_private_segment_fixed_size {scratch}
  .amdhsa_next_free_vgpr {vgprs + agprs}
  .amdhsa_accum_offset {vgprs}
  .amdhsa_next_free_sgpr 40
  {directives or ".amdhsa_float_denorm_mode_32 3"}
.end_amdhsa_kernel
"""
        metadata += f"""
  - {{.name: {name}, .symbol: {name}.kd, .kernarg_segment_size: 16, .kernarg_segment_align: 8,
     .group_segment_fixed_size: {lds}, .private_segment_fixed_size: {scratch}, .wavefront_size: 64,
     .sgpr_count: 40, .vgpr_count: {vgprs + agprs}, .agpr_count: {agprs},
     .max_flat_workgroup_size: 1024, .args: [{pointer % 0}, {pointer % 8}]}}"""
    return f"""{text}
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:{metadata}
...
.end_amdgpu_metadata
"""


def build_assembly(body, chip, features="-xnack", **resources):
    """One kernel named `kernel`, or a dictionary of bodies by name."""
    bodies = body if isinstance(body, dict) else {"kernel": body}
    return assemble(assembly_kernels(bodies, **resources), chip, features)


class HipError(Exception):
    """Its text is the name of the status."""


def address_of(array):
    return ctypes.c_void_p(array.ctypes.data)


class Device:
    """A private copy of the library, since each reads its settings only once."""

    def __init__(self, **settings):
        variables = {f"TILEWRIGHT_EMULATOR_{k.upper()}": str(v) for k, v in settings.items()}
        self.library = ctypes.CDLL(str(scratch_file(LIBRARY.read_bytes(), ".so")))
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        self.library.tilewrightEmulatorCounts.restype = ctypes.c_char_p
        before = dict(os.environ)
        os.environ.update(variables)
        try:
            self.call("hipInit", 0)
        finally:
            os.environ.clear()
            os.environ.update(before)

    def call(self, name, *arguments):
        status = getattr(self.library, name)(*arguments)
        if status:
            raise HipError(self.library.hipGetErrorName(status).decode())

    def handle(self, name, *arguments):
        result = ctypes.c_void_p()
        self.call(name, ctypes.byref(result), *arguments)
        return result

    def upload(self, array):
        size = ctypes.c_size_t(array.nbytes)
        pointer = self.handle("hipMalloc", size)
        self.call("hipMemcpyHtoD", pointer, address_of(array), size)
        return pointer

    def download(self, array, pointer):
        self.call("hipMemcpyDtoH", address_of(array), pointer, ctypes.c_size_t(array.nbytes))
        return array

    def launch(self, function, grid, block, values, shared=0, stream=None):
        grid, block = ((*np.atleast_1d(size).tolist(), 1, 1)[:3] for size in (grid, block))
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self.call("hipModuleLaunchKernel", function, *grid, *block, shared, stream, pointers, None)

    def run(self, image, name, grid, block, *arguments, shared=0):
        """`image` is bytes or a file. Arrays are copied in and back; an int is 32 bits."""
        loader = "hipModuleLoad" if isinstance(image, Path) else "hipModuleLoadData"
        module = self.handle(loader, bytes(image))
        values = [
            self.upload(a)
            if isinstance(a, np.ndarray)
            else ctypes.c_int(a)
            if isinstance(a, int)
            else a
            for a in arguments
        ]
        arrays = [
            (a, v) for a, v in zip(arguments, values, strict=True) if isinstance(a, np.ndarray)
        ]
        try:
            function = self.handle("hipModuleGetFunction", module, name.encode())
            self.launch(function, grid, block, values, shared)
            self.call("hipDeviceSynchronize")
            for array, pointer in arrays:
                self.download(array, pointer)
        finally:
            for _, pointer in arrays:
                self.call("hipFree", pointer)
            self.call("hipModuleUnload", module)

    def counts(self):
        return json.loads(self.library.tilewrightEmulatorCounts(1))["kernels"]


@functools.cache
def device(chip="gfx942", strict=1, **settings):
    return Device(chip=chip, strict=strict, **settings)


def run_assembly(body, chip="gfx942", inputs=None, outputs=64, block=64, on=None, **resources):
    """Runs one workgroup with s[4:5] at `inputs`, and returns the dwords at s[6:7]."""
    inputs = np.arange(1024, dtype=np.uint32) if inputs is None else np.ascontiguousarray(inputs)
    result = np.zeros(outputs, np.uint32)
    image = build_assembly(body, chip, **resources)
    (on or device(chip)).run(image, "kernel", 1, block, inputs, result)
    return result
