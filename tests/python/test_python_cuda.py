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


def test_views_and_empty_tensors(on_mock):
    on_mock("""
        for view in [x[1:], x[::3], x[::-2], x[:0]]:
            assert np.asarray(add(on_gpu(view), on_gpu(view))).tolist() == (2 * view).tolist()
    """)


def test_another_gpus_tensor_is_refused(on_mock):
    message = on_mock("""
        try:
            add(x, on_gpu(x, 1))
        except tw.UsageError as error:
            print(error)
    """)
    assert "input 1 of @main is in the memory of GPU 1" in message
