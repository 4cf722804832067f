"""Runs Triton kernels under `tilewright emulate`, with NumPy in the place of PyTorch."""

import ctypes

import numpy as np
import triton
import triton.language as tl

hip = ctypes.CDLL("libamdhip64.so")


class Tensor:
    def __init__(self, array):
        self.array, self.dtype = array, array.dtype.name
        assert hip.hipHostRegister(ctypes.c_void_p(self.data_ptr()), array.nbytes, 0) == 0

    def data_ptr(self):
        return self.array.ctypes.data

    def ptr_range(self):
        """A small tensor lets Triton use buffer instructions."""
        return self.array.nbytes


def launch(kernel, grid, *arguments, **options):
    values = [Tensor(a) if isinstance(a, np.ndarray) else a for a in arguments]
    kernel[grid](*values, **options)
    assert hip.hipDeviceSynchronize() == 0
    for value in values:
        if isinstance(value, Tensor):
            hip.hipHostUnregister(ctypes.c_void_p(value.data_ptr()))


@triton.jit
def matmul(a, b, c, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        at = start + tl.arange(0, STEP)
        left = tl.load(a + rows * k + at[None, :], (rows < m) & (at[None, :] < k), 0)
        right = tl.load(b + at[:, None] * n + columns, (at[:, None] < k) & (columns < n), 0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))


@triton.jit
def softmax(x, y, total, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + at, at < width, -float("inf"))
    terms = tl.exp(row - tl.max(row))
    tl.store(y + tl.program_id(0) * width + at, tl.cumsum(terms / tl.sum(terms)), at < width)
    tl.atomic_add(total, tl.argmax(row, 0))


@triton.jit
def attention(q, k, v, out, length, TILE: tl.constexpr):
    block = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    queries = tl.load(q + tl.program_id(0) * TILE * TILE + block)
    most, total = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, length, TILE):
        scores = tl.dot(queries, tl.trans(tl.load(k + start * TILE + block)))
        larger = tl.maximum(most, tl.max(scores, 1))
        terms, scale = tl.exp(scores - larger[:, None]), tl.exp(most - larger)
        sums = tl.dot(
            terms.to(tl.float16), tl.load(v + start * TILE + block), sums * scale[:, None]
        )
        most, total = larger, total * scale + tl.sum(terms, 1)
    tl.store(out + tl.program_id(0) * TILE * TILE + block, sums / total[:, None])


@triton.jit
def scaled_matmul(a, a_scales, b, b_scales, c, A: tl.constexpr, B: tl.constexpr):
    """64 x 256 by 256 x 64, in block-scaled formats."""
    a_bytes: tl.constexpr = 128 if A == "e2m1" else 256
    b_bytes: tl.constexpr = 128 if B == "e2m1" else 256
    line, blocks = tl.arange(0, 64), tl.arange(0, 8)[None, :]
    left = tl.load(a + line[:, None] * a_bytes + tl.arange(0, a_bytes)[None, :])
    right = tl.load(b + line[None, :] * b_bytes + tl.arange(0, b_bytes)[:, None])
    left_scales = tl.load(a_scales + line[:, None] * 8 + blocks)
    right_scales = tl.load(b_scales + line[:, None] * 8 + blocks)
    product = tl.dot_scaled(left, left_scales, A, right, right_scales, B)
    tl.store(c + line[:, None] * 64 + line[None, :], product)


def scaled_operand(rng, kind):
    """The bytes, the scales, and the values that they stand for."""
    choice = rng.integers(0, 5, (64, 256))
    codes = {"e2m1": [0, 2, 5, 10, 12], "e4m3": [0, 0x38, 0x44, 0xB8, 0xC0]}[kind]
    data = np.array(codes, np.uint8)[choice]
    if kind == "e2m1":
        data = np.ascontiguousarray(data[:, ::2] | data[:, 1::2] << 4)
    scales = rng.integers(126, 130, (64, 8), dtype=np.uint8)
    return data, scales, np.array([0, 1, 3, -1, -2])[choice] * 2.0 ** (scales.repeat(32, 1) - 127.0)


def main():
    rng = np.random.default_rng(0)
    for m, n, k, tile, waves, dtype in [
        (256, 256, 320, 128, 8, "f2"),
        (77, 130, 99, 64, 4, "f2"),
        (64, 64, 64, 32, 2, "f4"),
    ]:
        a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in [(m, k), (k, n)])
        c = np.zeros((m, n), np.float32)
        grid = (triton.cdiv(m, tile), triton.cdiv(n, tile))
        launch(matmul, grid, a, b, c, m, n, k, tile, 64 if tile == 128 else 32, num_warps=waves)
        np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))

    x = rng.normal(0, 2, (9, 781)).astype(np.float32)
    y, total = np.zeros_like(x), np.zeros(1, np.int32)
    launch(softmax, (9,), x, y, total, 781, 1024)
    terms = np.exp(x.astype(float))
    np.testing.assert_allclose(y, (terms / terms.sum(1, keepdims=True)).cumsum(1), 1e-5)
    assert total == x.argmax(1).sum()

    q, k, v = (rng.normal(0, 0.5, (256, 64)).astype(np.float16) for _ in range(3))
    out = np.zeros((256, 64), np.float32)
    launch(attention, (4,), q, k, v, out, 256, 64)
    terms = np.exp(q.astype(float) @ k.T.astype(float))
    np.testing.assert_allclose(out, terms @ v / terms.sum(1, keepdims=True), 0, 1e-3)

    for kinds in [("e2m1", "e2m1"), ("e4m3", "e2m1"), ("e4m3", "e4m3")]:
        left, right = (scaled_operand(rng, kind) for kind in kinds)
        c = np.zeros((64, 64), np.float32)
        launch(scaled_matmul, (1,), *left[:2], *right[:2], c, *kinds)
        np.testing.assert_array_equal(c, left[2] @ right[2].T)


if __name__ == "__main__":
    main()
