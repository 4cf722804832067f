"""The HIP interface: whole programs, launches, memory, streams, graphs and threads."""

import ctypes
import os
import re
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from built_tools import unsanitized
from emulator_harness import (
    CHIPS,
    HERE,
    HIP_FLAGS,
    LIBRARY,
    Device,
    HipError,
    address_of,
    build_assembly,
    build_hip,
    device,
    scratch_file,
    tool,
)


def function(name, on=None):
    on = on or device()
    module = on.handle("hipModuleLoadData", build_hip("grid.hip", "gfx942"))
    return on.handle("hipModuleGetFunction", module, name.encode())


def counter():
    return device().upload(np.zeros(1, np.uint32))


def value_of(pointer):
    return device().download(np.zeros(1, np.uint32), pointer)[0]


@pytest.mark.parametrize(
    ("chips", "flags"),
    [
        (CHIPS, ["-fhip-new-launch-api"]),
        (["gfx942"], ["-fno-hip-new-launch-api", "--offload-compress"]),
    ],
)
def test_program_that_registers_its_kernels(chips, flags):
    unlinked, program = scratch_file(suffix=".o"), scratch_file()
    targets = [f"--offload-arch={chip}" for chip in chips]
    tool("clang", *HIP_FLAGS, *targets, *flags, "-c", HERE / "kernels/program.hip", "-o", unlinked)
    tool("clang", unlinked, LIBRARY, "-o", program)

    def run(chip):
        settings = {"TILEWRIGHT_EMULATOR_CHIP": chip, "TILEWRIGHT_EMULATOR_STRICT": "1"}
        environment = {**os.environ, **settings, "LD_LIBRARY_PATH": str(LIBRARY.parent)}
        return subprocess.run(
            [program], env=environment, capture_output=True, text=True, check=True
        )

    for chip in chips:
        done = run(chip)
        assert done.stdout == f"0 192 {14 * 3 + 111} {-962 * 3 + 111}\n0 {192 + 10 + 11}\n"
        assert done.stderr == ""
    if chips != CHIPS:
        assert "has code for gfx942 and the device is gfx950" in run("gfx950").stderr


def test_names_and_versions_that_programs_link_against():
    for version in (5, 6, 7):
        assert (LIBRARY.parent / f"libamdhip64.so.{version}").samefile(LIBRARY)
    versions = tool("llvm-readelf", "-V", LIBRARY).decode()
    assert "hip_4.2" in versions and "hip_6.0" in versions


@pytest.mark.parametrize(("chip", "units", "lds"), [("gfx90a", 104, 64), ("gfx950", 256, 160)])
def test_properties(chip, units, lds):
    properties, value = ctypes.create_string_buffer(1472), ctypes.c_int()
    device(chip).call("hipGetDevicePropertiesR0600", properties, 0)
    assert properties.raw[1160:].startswith(f"{chip}:sramecc+:xnack-\0".encode())
    for attribute, wanted in [(63, units), (74, lds << 10), (87, 64)]:
        device(chip).call("hipDeviceGetAttribute", byref(value), attribute, 0)
        assert value.value == wanted


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("chip", "gfx1100"),
        ("threads", 0),
        ("strict", "yes"),
        ("seed", -1),
        ("severity", "lds-race=loud"),
    ],
)
def test_bad_setting(name, value, capfd):
    with pytest.raises(HipError, match="hipErrorNoDevice"):
        Device(**{name: value})
    assert re.fullmatch(
        f".*TILEWRIGHT_EMULATOR_{name.upper()}: error: .*'{value}'.*\n", capfd.readouterr().err
    )


def test_partial_workgroups_and_a_packed_argument_buffer():
    out = np.zeros((5, 7, 45, 4), np.uint32)
    pointer, size = device().upload(out), c_size_t(8)
    extra = (c_void_p * 5)(1, ctypes.addressof(pointer), 2, ctypes.addressof(size), 3)
    shape = [45, 7, 5, 20, 3, 2, c_size_t(0)]
    device().call(
        "hipExtModuleLaunchKernel", function("places"), *shape, None, None, extra, None, None, 0
    )
    z, y, x = np.indices(out.shape[:3])
    sizes = np.full_like(x, 511)
    np.testing.assert_array_equal(device().download(out, pointer), np.stack([x, y, z, sizes], 3))


@pytest.mark.parametrize("threads", [1, 3])
def test_workgroups_that_wait_for_each_other(threads):
    seen = np.zeros(20, np.uint32)
    image = build_hip("grid.hip", "gfx942")
    device(threads=threads).run(image, "meet", 20, 128, np.zeros(1, np.uint32), seen, 20)
    assert (seen == 20).all()


def test_waiting_for_a_thread_that_is_held_up_is_no_runaway_loop():
    on = device(threads=4, limit=20000)
    kernel, seen = function("meet", on), on.upload(np.zeros(6, np.uint32))
    for _ in range(200):
        on.launch(kernel, 6, 64, [on.upload(np.zeros(1, np.uint32)), seen, ctypes.c_int(6)])
        on.call("hipDeviceSynchronize")


@unsanitized("it holds freed memory back")
def test_memory_does_not_grow_with_the_grid():
    def peak_kibibytes(groups):
        Path("/proc/self/clear_refs").write_text("5")
        device().launch(kernel, groups, 64, [pointer])
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    kernel, pointer = function("increment"), counter()
    small = peak_kibibytes(100)
    assert peak_kibibytes(20000) - small < 2048
    assert value_of(pointer) == 20100


@pytest.mark.parametrize(
    ("grid", "block", "shared", "cause"),
    [
        (0, 64, 0, "along x the grid has 0 work-items"),
        ((1 << 22, 1 << 21, 1 << 21), 1, 0, "the grid has 2^64 workgroups or more"),
        (1, (32, 33), 0, "a workgroup has 1056 work-items"),
        (1, 64, 40000, "it needs 72768 bytes of LDS"),
    ],
)
def test_launch_that_cannot_start(grid, block, shared, cause, capfd):
    with pytest.raises(HipError):
        device().launch(function("increment"), grid, block, [counter()], shared)
    assert f"cannot launch increment: {cause}" in capfd.readouterr().err


@pytest.mark.parametrize(("block", "shared", "fit"), [(64, 0, 2), (2048, 0, 0), (64, 2**64 - 1, 0)])
def test_occupancy(block, shared, fit):
    blocks, name = ctypes.c_int(-1), "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
    device().call(name, byref(blocks), function("increment"), block, c_size_t(shared))
    assert blocks.value == fit


def test_fault_stays_with_its_stream_until_it_is_returned():
    on = device()
    faulty, healthy = on.handle("hipStreamCreate"), on.handle("hipStreamCreate")
    freed = counter()
    kernel = function("increment")
    on.call("hipFree", freed)
    on.launch(kernel, 1, 64, [freed], stream=faulty)
    on.call("hipStreamSynchronize", healthy)
    with pytest.raises(HipError, match="hipErrorIllegalAddress"):
        on.call("hipStreamSynchronize", faulty)
    assert [on.library.hipGetLastError(), on.library.hipGetLastError()] == [700, 0]
    on.call("hipDeviceSynchronize")

    on.launch(kernel, 1, 64, [freed], stream=faulty)
    with pytest.raises(HipError, match="hipErrorIllegalAddress"):
        on.call("hipStreamSynchronize", c_void_p())


def test_bad_handles_and_ranges():
    on, pointer, host = device(), counter(), np.zeros(4, np.uint32)
    for call, status in [
        (("hipStreamSynchronize", c_void_p(0x1234)), "InvalidHandle"),
        (("hipModuleUnload", pointer), "InvalidHandle"),
        (("hipFree", c_void_p(pointer.value + 1)), "InvalidValue"),
        (("hipMemcpyDtoH", address_of(host), pointer, c_size_t(5)), "InvalidValue"),
        (("hipMemset", address_of(host), 1, c_size_t(4)), "InvalidValue"),
        (("hipMalloc", byref(c_void_p()), c_size_t(1 << 50)), "OutOfMemory"),
        (("hipMemPoolDestroy", on.handle("hipDeviceGetDefaultMemPool", 0)), "InvalidValue"),
        (("hipSetDevice", 1), "InvalidDevice"),
    ]:
        with pytest.raises(HipError, match=status):
            on.call(*call)
    assert not host.any()


def test_an_empty_argument_and_no_kernel():
    class Dim3(ctypes.Structure):
        _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]

    on = device()
    on.call("hipConfigureCall", Dim3(1, 1, 1), Dim3(1, 1, 1), c_size_t(0), None)
    on.call("hipSetupArgument", b"", c_size_t(0), c_size_t(0))
    with pytest.raises(HipError, match="hipErrorInvalidDeviceFunction"):
        on.call("hipLaunchByPtr", None)


def test_registered_host_memory_and_fills():
    on, host = device(), np.zeros(7, np.uint16)
    on.call("hipHostRegister", address_of(host), c_size_t(14), 0)
    on.call("hipMemsetD16", address_of(host), 0x102, c_size_t(5))
    on.launch(function("increment"), 3, 64, [address_of(host)])
    on.call("hipHostUnregister", address_of(host))
    assert host.tolist() == [0x105, 0x102, 0x102, 0x102, 0x102, 0, 0]


def test_offsets_past_four_gibibytes():
    on, result = device(), np.zeros(64, np.uint32)
    large = on.handle("hipMalloc", c_size_t(5 << 30))
    body = "s_add_u32 s4, s4, 0\ns_addc_u32 s5, s5, 1\nglobal_store_dword v1, v0, s[4:5]"
    on.run(build_assembly(body, "gfx942"), "kernel", 1, 64, large, large)
    np.testing.assert_array_equal(
        on.download(result, c_void_p(large.value + (4 << 30))), np.arange(64)
    )
    on.call("hipFree", large)


def test_captured_graph_runs_only_when_launched():
    on, pointer, graph = device(), counter(), c_void_p()
    stream, start, stop = (
        on.handle("hipStreamCreate"),
        on.handle("hipEventCreate"),
        on.handle("hipEventCreate"),
    )
    on.call("hipStreamBeginCapture", stream, 0)
    on.launch(function("increment"), 3, 64, [pointer], stream=stream)
    on.call("hipStreamEndCapture", stream, byref(graph))
    executable = on.handle("hipGraphInstantiate", graph, None, None, c_size_t(0))
    assert value_of(pointer) == 0
    on.call("hipEventRecord", start, stream)
    for _ in range(2):
        on.call("hipGraphLaunch", executable, stream)
    on.call("hipEventRecord", stop, stream)
    elapsed = ctypes.c_float()
    on.call("hipEventElapsedTime", byref(elapsed), start, stop)
    assert value_of(pointer) == 6 and elapsed.value > 0


def listed(call, handle):
    count = c_size_t()
    device().call(call, handle, None, byref(count))
    nodes = (c_void_p * count.value)()
    device().call(call, handle, nodes, byref(count))
    return list(nodes)


def test_capture_that_forks_and_joins_can_be_inspected(tmp_path):
    on, pointer, graph = device(), counter(), c_void_p()
    main, side = on.handle("hipStreamCreate"), on.handle("hipStreamCreate")
    event = on.handle("hipEventCreate")

    def capture_of(stream):
        status, number = ctypes.c_int(), ctypes.c_uint64()
        on.call("hipStreamGetCaptureInfo", stream, byref(status), byref(number))
        return number.value if status.value else None

    def follow(later, earlier):
        on.call("hipEventRecord", event, earlier)
        on.call("hipStreamWaitEvent", later, event, 0)

    on.call("hipStreamBeginCapture", main, 0)
    on.call("hipStreamWriteValue32", main, pointer, 10, 0)
    assert capture_of(main) and capture_of(side) is None
    follow(side, main)
    assert capture_of(side) == capture_of(main)
    for stream in (main, side):
        on.launch(function("increment"), 1, 64, [pointer], stream=stream)
    follow(main, side)
    on.launch(function("increment"), 1, 64, [pointer], stream=main)
    on.call("hipStreamEndCapture", main, byref(graph))
    assert capture_of(main) is capture_of(side) is None

    fill, left, right, last = listed("hipGraphGetNodes", graph)
    assert listed("hipGraphGetRootNodes", graph) == [fill]
    assert listed("hipGraphNodeGetDependencies", c_void_p(right)) == [fill]
    assert listed("hipGraphNodeGetDependencies", c_void_p(last)) == [left, right]
    kind = ctypes.c_int()
    on.call("hipGraphNodeGetType", c_void_p(fill), byref(kind))
    assert kind.value == 2
    on.call("hipGraphDebugDotPrint", graph, bytes(tmp_path / "graph.dot"), 0)
    assert (tmp_path / "graph.dot").read_text().count("->") == 4
    on.call("hipGraphLaunch", on.handle("hipGraphInstantiateWithFlags", graph, c_size_t(0)), main)
    assert value_of(pointer) == 13


def test_user_object_lives_as_long_as_a_graph_holds_it():
    on, destroyed = device(), []
    destroy = ctypes.CFUNCTYPE(None, c_void_p)(destroyed.append)
    graph = on.handle("hipGraphCreate", 0)
    held = on.handle("hipUserObjectCreate", c_void_p(7), destroy, 1, 1)
    on.call("hipGraphRetainUserObject", graph, held, 1, 1)
    executable = on.handle("hipGraphInstantiateWithFlags", graph, c_size_t(0))
    on.call("hipGraphDestroy", graph)
    assert not destroyed
    on.call("hipGraphExecDestroy", executable)
    assert destroyed == [7]


def test_mapped_memory_is_shared_and_spans_its_mappings():
    on, step, file = device(), c_size_t(), ctypes.c_int()
    properties, access = struct.pack("4i16x", 1, 1, 1, 0), struct.pack("3i", 1, 0, 3)
    on.call("hipMemGetAllocationGranularity", byref(step), properties, 0)
    both, zero = c_size_t(2 * step.value), c_size_t(0)
    base = on.handle("hipMemAddressReserve", both, zero, None, zero)
    first = on.handle("hipMemCreate", step, properties, zero)
    on.call("hipMemExportToShareableHandle", byref(file), first, 1, zero)
    second = on.handle("hipMemImportFromShareableHandle", byref(file), 1)
    os.close(file.value)
    for offset, handle in [(0, first), (step.value, second)]:
        on.call("hipMemMap", c_void_p(base.value + offset), step, zero, handle, zero)
        on.call("hipMemRelease", handle)
    with pytest.raises(HipError):
        value_of(base)
    on.call("hipMemSetAccess", base, both, access, c_size_t(1))
    on.launch(function("increment"), 3, 64, [base])
    words = on.download(np.zeros((2, step.value // 4), np.uint32), base)
    assert words[:, 0].tolist() == [3, 3] and words.sum() == 6
    on.call("hipMemUnmap", base, both)
    with pytest.raises(HipError):
        value_of(base)
    on.call("hipMemAddressFree", base, both)


def test_sharing_between_processes_is_refused_with_its_cause(capfd):
    with pytest.raises(HipError, match="hipErrorNotSupported"):
        device().call("hipIpcGetMemHandle", ctypes.create_string_buffer(64), counter())
    assert "processes cannot share" in capfd.readouterr().err


def test_copy_node_checks_its_sides():
    on, host, pointer = device(), np.array([7], np.uint32), counter()
    graph = on.handle("hipGraphCreate", 0)

    def add(to, offset=0):
        """HIP_MEMCPY3D: four bytes from the host to the device."""
        sides = [0, 0, 0, 0, 1, host.ctypes.data, 0, 0, 0, 0, offset, 0, 0, 0, 2, 0, to, 0, 0, 0]
        copy = struct.pack("<23Q", *sides, 4, 1, 1)
        on.handle("hipDrvGraphAddMemcpyNode", graph, None, c_size_t(0), copy, None)

    for wrong in [(0, 16), (host.ctypes.data,), (pointer.value, 4)]:
        with pytest.raises(HipError, match="hipErrorInvalidValue"):
            add(*wrong)
    add(pointer.value)
    executable = on.handle("hipGraphInstantiate", graph, None, None, c_size_t(0))
    on.call("hipGraphLaunch", executable, None)
    assert value_of(pointer) == 7


def test_nodes_of_every_type_from_one_call():
    on, pointer, event = device(), counter(), device().handle("hipEventCreate")
    graph, child = on.handle("hipGraphCreate", 0), on.handle("hipGraphCreate", 0)
    host, seen = np.zeros((2, 2, 2), np.uint32), []
    notify = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: seen.append(host.ravel().tolist()))
    arguments = (c_void_p * 1)(ctypes.addressof(pointer))

    def add(to, kind, layout="", *fields):
        """hipGraphNodeParams."""
        params = struct.pack(f"i12x{layout}", kind, *fields).ljust(256, b"\0")
        on.handle("hipGraphAddNode", to, None, c_size_t(0), params)

    kernel = [64, 1, 1, 0, function("increment").value, 3, 1, 1, ctypes.addressof(arguments), 0]
    add(child, 0, "3I2P3IPI", *kernel)
    add(graph, 2, "PI2NIN", pointer.value, 4, 1, 4, 10, 1)
    add(graph, 4, "P", child.value)
    # Four bytes, to the last element of the host's box.
    sides = [0, 0, 0, 0, pointer.value, 4, 4, 1, 0, 4, 1, 1, host.ctypes.data, 8, 8, 2]
    add(graph, 1, "16x19Ni", *sides, 4, 1, 1, 2)
    add(graph, 3, "2P", ctypes.cast(notify, c_void_p).value, 0)
    add(graph, 5)
    add(graph, 7, "P", event.value)
    add(graph, 6, "P", event.value)
    with pytest.raises(HipError, match="hipErrorNotSupported"):
        add(graph, 10)
    on.call("hipGraphDestroy", child)
    on.call("hipGraphLaunch", on.handle("hipGraphInstantiateWithFlags", graph, c_size_t(0)), None)
    assert seen == [[0] * 7 + [13]] and len(listed("hipGraphGetNodes", graph)) == 7


def test_calls_from_many_threads():
    on, pointer, kernel = device(), counter(), function("increment")

    def work(_):
        stream, own = on.handle("hipStreamCreate"), counter()
        on.launch(kernel, 5, 128, [pointer], stream=stream)
        on.launch(function("increment"), 2, 64, [own], stream=stream)
        result = value_of(own)
        on.call("hipFree", own)
        on.call("hipStreamDestroy", stream)
        return result

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(100))) == [2] * 100
    assert value_of(pointer) == 500


def test_printf(capfd):
    layout = "<Q32si4x8sdqQ32x"
    message = struct.pack(layout, 0, b"%03d %s %.2f %lld%% %n%y\n", -7, b"text", 2.5, -(1 << 40), 1)
    device().run(
        build_hip("grid.hip", "gfx942"), "print", 1, 1, np.frombuffer(message, "u8").copy()
    )
    assert capfd.readouterr().out == "-07 text 2.50 -1099511627776% \n"


def test_printf_with_fields_from_arguments(capfd):
    message = struct.pack("<Q16sqdqq80x", 0, b"%.*f%*d\n", -1, 2.5, 2000, 7)
    device().run(
        build_hip("grid.hip", "gfx942"), "print", 1, 1, np.frombuffer(message, "u8").copy()
    )
    assert capfd.readouterr().out == f"2.500000{7:2000}\n"


def test_deadlock_between_workgroups(capfd):
    image, memory = build_hip("grid.hip", "gfx942"), np.zeros(50, np.uint32)
    with pytest.raises(HipError, match="hipErrorLaunchTimeOut"):
        device(limit=1000000).run(image, "meet", 50, 128, memory, memory, 51)
    assert "runaway loop" in capfd.readouterr().err
