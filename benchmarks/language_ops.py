"""The ops of language models that are not plain matmuls, beside eager PyTorch on one CPU thread.

    python benchmarks/language_ops.py [NAME...]

Each time is the least of several calls, in the thread's own CPU time. Values are compared first,
unless they are random.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch

F = torch.nn.functional
Case = tuple[Callable[..., Any], list[Any]]
CALLS = 9


def attention(filled: int) -> Case:
    def step(q: Any, k: Any, v: Any, mask: Any) -> Any:
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    mask = (torch.arange(2048) < filled).expand(4, 1, 1, -1).clone()
    return step, [torch.randn(4, 32, 1, 64), *(torch.randn(4, 8, 2048, 64) for _ in "kv"), mask]


def experts(rows: int) -> Case:
    ends = torch.randint(8, (rows,)).bincount(minlength=8).cumsum(0).int()
    x, weights = torch.randn(rows, 768).bfloat16(), (torch.randn(8, 1536, 768) / 28).bfloat16()
    return lambda x, w, ends: torch._grouped_mm(x, w.mT, ends), [x, weights, ends]


def index_add(places: int, rows: int, *width: int) -> Case:
    inputs = [
        torch.zeros(places, *width),
        torch.randint(places, (rows,)),
        torch.randn(rows, *width),
    ]
    return lambda x, i, values: x.index_add(0, i, values), inputs


def sample(logits: Any) -> Any:
    best = logits.topk(50)
    return best.indices.gather(1, best.values.softmax(1).multinomial(1))


CASES: dict[str, Callable[[], Case]] = {
    "attention-200": lambda: attention(200),
    "attention-2048": lambda: attention(2048),
    "experts-2": lambda: experts(2),
    "experts-1024": lambda: experts(1024),
    "index_add-rows": lambda: index_add(5000, 20000, 128),
    "index_add-elements": lambda: index_add(50000, 300000),
    "random-dropout": lambda: (lambda x: F.dropout(x, 0.1), [torch.randn(1024, 1024)]),
    "random-top-k": lambda: (sample, [torch.randn(8, 128256)]),
}


def milliseconds(function: Callable[..., Any], inputs: list[Any]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.thread_time()
        function(*inputs)
        times.append(time.thread_time() - start)
    return min(times) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}; default all")
    names = parser.parse_args().names or CASES
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    for name in names:
        torch.compiler.reset()
        function, inputs = CASES[name]()
        ours = torch.compile(function, backend="tilewright", options={"strict": True})
        got, want = ours(*inputs), function(*inputs)
        if not name.startswith("random"):
            torch.testing.assert_close(got, want, rtol=2e-2, atol=1e-3)
        eager, own = milliseconds(function, inputs), milliseconds(ours, inputs)
        print(f"{name}: eager {eager:.3g} ms, Tilewright {own:.3g} ms, ratio {eager / own:.2f}")


if __name__ == "__main__":
    main()
