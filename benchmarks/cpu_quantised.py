"""How fast matmuls of a few rows read 4-bit weights on the CPU, beside the memory's bandwidth.

Needs PyTorch. Each call goes through `torch.compile`, and the calls take turns among enough layers
that no weight stays in a cache. The bandwidth is the best of three ways to read the same number of
bytes: PyTorch's `sum` and `mv`, and a compiled `sum`. Every result is checked.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tilewright  # noqa: F401
import torch
from torch import Tensor

Layer = tuple[Callable[..., Tensor], Sequence[Tensor]]


def nibbles(words: Tensor) -> Tensor:
    shifts = torch.arange(0, 8 * words.element_size(), 4, dtype=words.dtype)
    return (words.unsqueeze(-1) >> shifts) & 15


def random_words(rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    return torch.randint(256, (rows, columns * dtype.itemsize), dtype=torch.uint8).view(dtype)


def along_k(n: int, k: int, group: int) -> Layer:
    """GGUF's Q4_0, and compressed-tensors."""

    def matmul(x: Tensor, pairs: Tensor, scales: Tensor) -> Tensor:
        values = nibbles(pairs).view(len(scales), -1, group).float() - 8
        return x @ (values * scales[..., None]).flatten(1).t()

    return matmul, (random_words(n, k // 2, torch.uint8), torch.rand(n, k // group).half())


def gptq(n: int, k: int, group: int) -> Layer:
    def matmul(x: Tensor, words: Tensor, zeros: Tensor, scales: Tensor) -> Tensor:
        values = nibbles(words).transpose(1, 2).reshape(-1, group, n).float()
        offsets = (nibbles(zeros).view(-1, 1, n) + 1).float()
        return x @ ((values - offsets) * scales[:, None]).flatten(0, 1)

    words, zeros = (random_words(*s, torch.int32) for s in ((k // 8, n), (k // group, n // 8)))
    return matmul, (words, zeros, torch.rand(k // group, n).half())


def awq(n: int, k: int, group: int) -> Layer:
    def matmul(x: Tensor, words: Tensor, zeros: Tensor, scales: Tensor) -> Tensor:
        values, offsets = (
            nibbles(y).unflatten(-1, (2, 4)).transpose(-1, -2).reshape(len(scales), -1, n).float()
            for y in (words, zeros)
        )
        return x @ ((values - offsets) * scales[:, None]).flatten(0, 1)

    words, zeros = (random_words(rows, n // 8, torch.int32) for rows in (k, k // group))
    return matmul, (words, zeros, torch.rand(k // group, n).half())


def torchao(n: int, k: int, group: int) -> Layer:
    def matmul(x: Tensor, packed: Tensor, scales: Tensor) -> Any:
        return torch.ops.aten._weight_int4pack_mm_for_cpu(x.bfloat16(), packed, group, scales)

    return matmul, (random_words(n, k // 2, torch.uint8), torch.rand(k // group, n, 2).bfloat16())


LAYOUTS = {layout.__name__: layout for layout in (along_k, gptq, awq, torchao)}


def seconds(calls: Sequence[Callable[[], object]], rounds: int = 3) -> float:
    """For each call, in the best round."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for call in calls:
            call()
        times.append(time.perf_counter() - start)
    return min(times) / len(calls)


def bandwidth(total: int) -> float:
    matrix, vector = torch.ones(total // (4 * 4096), 4096), torch.ones(4096)
    row_sums = torch.compile(lambda x: x.sum(1), backend="tilewright")
    ways = matrix.sum, partial(torch.mv, matrix, vector), partial(row_sums, matrix)
    return total / min(seconds([way]) for way in ways)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=LAYOUTS, metavar="|".join(LAYOUTS))
    parser.add_argument("--shape", type=int, nargs=2, default=(11008, 4096), metavar=("N", "K"))
    parser.add_argument("--rows", type=int, nargs="+", default=[1])
    parser.add_argument("--groups", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--megabytes", type=int, default=256, help="of all the layers together")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    most = bandwidth(args.megabytes << 20)
    print(f"memory: {most / 1e9:.1f} GB/s\nlayout   group rows     ms   GB/s  share  eager's ms")
    cases = [(x, group, rows) for x in args.layouts for group in args.groups for rows in args.rows]
    for name, group, rows in cases:
        torch.compiler.reset()
        matmul, weights = LAYOUTS[name](args.shape[0], args.shape[1], group)
        size, x = sum(w.nbytes for w in weights), torch.randn(rows, args.shape[1])
        layers = [[w.clone() for w in weights] for _ in range((args.megabytes << 20) // size + 1)]
        run = torch.compile(matmul, backend="tilewright", options={"strict": True})
        got, want = run(x, *weights).float(), matmul(x, *weights).float()
        if (got - want).norm() > (2**-7 if name == "torchao" else 1e-5) * want.norm():
            raise SystemExit(f"{name}: wrong values")
        own = seconds([partial(run, x, *layer) for layer in layers])
        line = f"{name:8}{group:6}{rows:5}{own * 1e3:7.2f}"
        line += f"{size / own / 1e9:7.1f}{size / own / most:7.2f}"
        # Only this layout has a kernel of PyTorch's own.
        if name == "torchao":
            line += f"{seconds([partial(matmul, x, *layer) for layer in layers]) * 1e3:12.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
