"""The host's time for a call through torch.compile, beside Inductor's.

    python benchmarks/calls.py [--device=cuda]

The graphs do next to no work, so what is timed is the way to the kernels. On a GPU the time ends
when the call returns, and Inductor runs both with and without CUDA graphs.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

CALLS, ROUNDS = 100, 40


class Weights(torch.nn.Module):  # type: ignore[misc]
    """Many arguments, which fuse into few kernels."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.terms = torch.nn.ParameterList(torch.randn(64) for _ in range(count))

    def forward(self, x: torch.Tensor) -> Any:
        return sum(self.terms, x)


def layers(count: int) -> torch.nn.Module:
    """A launch and two arguments for each layer."""
    return torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(count)))


MODELS = {
    "trivial": torch.nn.ReLU,
    "200 weights": lambda: Weights(200),
    "200 layers": lambda: layers(200),
}


def microseconds(calls: dict[str, Callable[..., Any]], x: torch.Tensor) -> dict[str, float]:
    """The median for each, from rounds in which they take turns."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            spent = 0.0
            for _ in range(CALLS):
                start = time.perf_counter()
                call(x)
                spent += time.perf_counter() - start
                # A full queue would make the host wait for the GPU.
                if x.is_cuda:
                    torch.cuda.synchronize()
            times[name].append(spent / CALLS * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=MODELS, action="append")
    flags = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    backends = {
        "tilewright": {"backend": "tilewright", "options": {"strict": True}},
        "inductor": {},
    }
    if flags.device != "cpu":
        backends["inductor with graphs"] = {"mode": "reduce-overhead"}
    for name in flags.only or MODELS:
        model, x = MODELS[name]().to(flags.device), torch.randn(1, 64, device=flags.device)
        calls = {}
        for backend, options in backends.items():
            # Dynamo tries a function's graphs in turn, so each backend gets a function of its own.
            forward = eval("lambda x: model(x)", {"model": model})
            calls[backend] = torch.compile(forward, fullgraph=True, **options)
            for _ in range(5):
                torch.testing.assert_close(calls[backend](x), model(x), rtol=1e-3, atol=1e-3)
        for backend, spent in microseconds(calls, x).items():
            print(f"{name:12} {backend:21} {spent:8.1f} µs", flush=True)


if __name__ == "__main__":
    main()
