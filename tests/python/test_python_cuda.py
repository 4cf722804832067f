"""GPU tensors, on the mock of the CUDA driver, whose memory is the host's."""

import subprocess

import pytest
from python_helpers import run

PREAMBLE = """
        import ctypes
        add = tw.load(sys.argv[1])
        on_gpu = lambda array, ordinal=0: Foreign(array, device=(2, ordinal))
        x = fenced(np.arange(64, dtype="f"), 0)
"""


@pytest.fixture(scope="module")
def on_mock(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    subprocess.run([build / "tests/bin/write-sample-modules"], cwd=folder, check=True)
    return lambda script: run(
        PREAMBLE + script, folder / "add-gpu.twm", LD_LIBRARY_PATH=str(build / "tests/lib")
    )


def test_results_stay_where_the_arguments_are(on_mock):
    on_mock("""
        for _ in range(4):
            assert add(x, x).tolist() == (2 * x).tolist()
            given = on_gpu(x)
            result = add(given, x)
            assert len(given.streams) == 1 and given.streams[0] > 2
            assert (result.device, result.shape, result.dtype) == ("cuda://0", (64,), "float32")
            assert result.__dlpack_device__() == (2, 0)
            capsule = result.__dlpack__(stream=1)
            assert ctypes.string_at(inside(capsule).data, 256) == (2 * x).tobytes()
            assert np.asarray(add(result, result)).tolist() == (4 * x).tolist()
        capsule = result.__dlpack__(dl_device=(1, 0))
        assert list(inside(capsule).device) == [1, 0]
    """)


def test_misaligned_and_empty_tensors(on_mock):
    on_mock("""
        for view in [x[1:], x[:0]]:
            assert np.asarray(add(on_gpu(view), on_gpu(view))).tolist() == (2 * view).tolist()
    """)


def test_a_consumers_stream_waits_for_a_queued_result(on_mock):
    """The mock's streams run only what is waited for."""
    on_mock("""
        cuda = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        cuda.cuCtxPushCurrent_v2(context)
        def seen_by(stream, result):
            capsule = result.__dlpack__(stream=stream)
            if stream not in (None, -1):
                cuda.cuStreamSynchronize(ctypes.c_void_p(stream))
            return np.frombuffer(ctypes.string_at(inside(capsule).data, 256), "f").tolist()

        total, expected = add(on_gpu(x), on_gpu(x)), 2 * x
        assert seen_by(-1, total) == expected.tolist(), "a stranger's tensors are waited for"
        for stream in [1, 1000, None]:
            total, expected = add(total, total), 2 * expected
            assert seen_by(-1, total) != expected.tolist(), "our own are not"
            assert seen_by(stream, total) == expected.tolist()
    """)


def test_memory_that_another_stream_still_reads_is_not_reused(on_mock):
    on_mock("""
        cuda = ctypes.CDLL("libcuda.so.1")
        context, other = ctypes.c_void_p(), ctypes.c_void_p(1000)
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        cuda.cuCtxPushCurrent_v2(context)
        copy, capsule = np.zeros_like(x), add(on_gpu(x), on_gpu(x)).__dlpack__(stream=other.value)
        places = map(ctypes.c_void_p, [copy.ctypes.data, inside(capsule).data, 256])
        cuda.cuMemcpyDtoDAsync_v2(*places, other)
        del capsule
        np.asarray(add(on_gpu(x), on_gpu(fenced(-x, 0))))
        cuda.cuStreamSynchronize(other)
        assert copy.tolist() == (2 * x).tolist()
    """)


def test_another_gpus_tensor_is_refused(on_mock):
    message = on_mock("""
        try:
            add(x, on_gpu(x, 1))
        except tw.UsageError as error:
            print(error)
    """)
    assert "input 1 of @main is in the memory of GPU 1" in message
