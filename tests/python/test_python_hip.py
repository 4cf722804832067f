"""Tensors in an AMD GPU's memory, with the emulator as the process's own HIP library."""

import pytest
from python_helpers import INSERT_ROW, run

PREAMBLE = '''
        import ctypes
        hip = ctypes.CDLL("libamdhip64.so")

        class OnGpu(Foreign):
            """`view` of a copy of `whole` on the GPU."""
            def __init__(self, whole, view=lambda x: x):
                super().__init__(view(whole), device=(10, 0))
                self.whole, self.memory = whole, ctypes.c_void_p()
                assert hip.hipMalloc(ctypes.byref(self.memory), -(-whole.nbytes // 256) * 256) == 0
                assert hip.hipMemcpyHtoD(self.memory, whole.ctypes, whole.nbytes) == 0

            def __dlpack__(self, stream=None):
                capsule = super().__dlpack__(stream)
                inside(capsule).data += self.memory.value - self.whole.ctypes.data
                return capsule

        def compiled(source):
            return tw.compile(source, target="gfx942", device="hip")
'''

ROWS, WEIGHT = "tensor<?x16xf32>", "tensor<16x16xf32>"
MATMULS = "\n".join(
    f"%y{i + 1} = linalg.matmul ins(%y{i}, %w : {ROWS}, {WEIGHT}) outs(%x : {ROWS}) -> {ROWS}"
    for i in range(6)
)
LAYERS = f"""func.func @main(%x: {ROWS}, %w: {WEIGHT}) -> {ROWS} {{
  %y0 = arith.negf %x : {ROWS}
  {MATMULS}
  return %y6 : {ROWS}
}}"""


@pytest.fixture
def on_emulator(build):
    path = str(build / "lib/tilewright/emulator")
    return lambda script, *more: run(PREAMBLE + script, *more, LD_LIBRARY_PATH=path)


def test_strided_tensors_are_gathered_on_the_gpu(on_emulator):
    on_emulator("""
        views = [np.transpose, lambda x: x[1::2, ::-3], lambda x: x[:, 2:3], lambda x: x[3:]]
        for dtype, element in [("f", "f32"), ("b", "i8")]:
            same = compiled(identity(f"tensor<?x?x{element}>"))
            whole = np.arange(7 * 11).astype(dtype).reshape(7, 11)
            for view in views:
                result = same(OnGpu(whole, view))
                assert result.device == "hip://0"
                assert np.asarray(result).tolist() == view(whole).tolist()
    """)


def test_repeated_calls_with_changing_sizes_and_addresses(on_emulator):
    """They come to share an arena and to be replayed as graphs."""
    on_emulator(
        """
        layers, w = compiled(sys.argv[1]), np.roll(np.eye(16, dtype="f"), 1, 0)
        weight, kept = OnGpu(w), []
        for call, rows in enumerate([5, 5, 5, 5, 9, 5, 9, 9, 9, 5, 5]):
            x = small_integers(rows, 16) + call
            y = -x
            for _ in range(6):
                y = y @ w + x
            given = OnGpu(x) if call % 3 == 0 else x
            kept = [*kept[-1:], (layers(given, weight), y)]
            assert all(np.asarray(got).tolist() == wanted.tolist() for got, wanted in kept)
        """,
        LAYERS,
    )


def test_an_updated_argument_is_written_in_the_gpus_memory(on_emulator):
    on_emulator(
        """
        insert, cache = compiled(sys.argv[1]), OnGpu(np.zeros((8, 4), "f"))
        for row in range(5):
            insert(np.full(4, row + 1, "f"), cache, row)
        now = np.empty((8, 4), "f")
        assert hip.hipMemcpyDtoH(now.ctypes, cache.memory, now.nbytes) == 0
        assert now[:, 3].tolist() == [1, 2, 3, 4, 5, 0, 0, 0]
        """,
        INSERT_ROW,
    )
