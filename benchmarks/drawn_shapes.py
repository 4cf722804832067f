"""Matmuls, convolutions and attention, drawn at random from the layers of real models.

A shape's hash decides whether it is for tuning or held out, so the two draws never share one,
whatever the versions of the models. `python drawn_shapes.py held-out` prints a draw.
"""

from __future__ import annotations

import hashlib
import importlib
import itertools
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from architectures import OTHERS, TIMED, Architecture, Transformer, Vision, build

DRAWS = ["held-out", "tuning"]
KINDS = ["linear", "convolution", "attention"]
OF_EACH_KIND = 20
# Smaller layers take as long as their launch, and larger results take long to check.
LEAST_WORK, MOST_RESULTS = 1 << 26, 1 << 28
# `kind`, and then the keywords of the function of that name in nvidia_cases.py.
Shape = dict[str, Any]


def sizes_of(model: Architecture) -> list[Architecture]:
    """As it is timed, and as it might be served."""
    if isinstance(model, Vision):
        return [model, replace(model, batch=max(model.batch // 5, 1))]
    if isinstance(model, Transformer):
        # Further layers repeat the first two, and a mask would have no values here.
        model = replace(model, config=model.config | {"num_hidden_layers": 2}, is_masked=False)
        shorter = [int(model.length * share) for share in (0.3, 0.7)]
        return [
            model,
            replace(model, batch=1, length=shorter[1]),
            replace(model, batch=2 * model.batch, length=shorter[0]),
        ]
    return [model]


def shape_of(name: str, result: Any, arguments: dict[Any, Any]) -> Shape | None:
    """`arguments` are those of the PyTorch function of that name, by position or keyword."""

    def argument(position: int, keyword: str, default: Any) -> Any:
        return arguments.get(position, arguments.get(keyword, default))

    def pair(value: Any, first: int) -> list[int]:
        """A 1-D convolution becomes a 2-D one of a single row."""
        sizes = [value] * (x.dim() - 2) if isinstance(value, int) else [*value]
        return [first, *sizes][-2:]

    x = argument(1 if name == "addmm" else 0, "query", None)
    if name in ("linear", "addmm"):
        n, k = result.shape[-1], x.shape[-1]
        shape = {
            "kind": "linear",
            "m": x.numel() // k,
            "n": n,
            "k": k,
            "transposed": name == "linear",
        }
    elif name in ("conv1d", "conv2d"):
        weight = arguments[1]
        k = weight[0].numel()
        shape = {
            "kind": "convolution",
            "image": [x.shape[0], *pair(x.shape[2:], 1), x.shape[1]],
            "outputs": weight.shape[0],
            "taps": pair(weight.shape[2:], 1),
            "stride": pair(argument(3, "stride", 1), 1),
            "padding": pair(argument(4, "padding", 0), 0),
            "groups": argument(6, "groups", 1),
        }
    else:
        keys, mask = argument(1, "key", None), argument(3, "attn_mask", None)
        k = 2 * keys.shape[-2]
        shape = {"kind": "attention", "queries": [*x.shape], "keys": [*keys.shape]}
        shape["causal"] = bool(argument(5, "is_causal", False))
        shape["mask"] = None if mask is None else [*mask.shape]
    is_sized = result.numel() * k >= LEAST_WORK and result.numel() <= MOST_RESULTS
    return shape | {"element": "bf16" if "bfloat" in str(x.dtype) else "f16"} if is_sized else None


def layers_of(model: Architecture) -> list[Shape]:
    """Runs the model on tensors without values."""
    torch = importlib.import_module("torch")
    names = ["linear", "addmm", "conv1d", "conv2d", "scaled_dot_product_attention"]
    found: list[Shape | None] = []

    def record(_: Any, function: Any, types: Any, given: Any = (), keywords: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        # The models ask only whether their inputs are of the usual kind.
        if name in ("__bool__", "__contains__"):
            return name == "__bool__"
        result = function(*given, **(keywords or {}))
        if name in names:
            found.append(shape_of(name, result, dict(enumerate(given)) | (keywords or {})))
        return result

    recorder = type(
        "Recorder", (torch.overrides.TorchFunctionMode,), {"__torch_function__": record}
    )
    for sized in sizes_of(model):
        module, inputs = build(sized, "meta")
        with torch.no_grad(), recorder():
            module(*inputs)
    return [shape for shape in found if shape]


def hash_of(value: object) -> int:
    return int(hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest(), 16)


def draw(which: str) -> list[Shape]:
    """The models take turns, so that none counts for more by having more layers."""
    models = TIMED | OTHERS
    jobs = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as workers:
        layers = dict(zip(models, workers.map(layers_of, models.values()), strict=True))
    drawn: list[Shape] = []
    for kind in KINDS:
        queues = []
        for name in sorted(models, key=lambda name: hash_of([name, kind, which])):
            own = {hash_of(shape): shape for shape in layers[name] if shape["kind"] == kind}
            queues.append([own[key] for key in sorted(own) if DRAWS[key % 2] == which])
        in_turn = itertools.chain(*itertools.zip_longest(*queues))
        distinct = {hash_of(shape): shape for shape in in_turn if shape}
        drawn += [*distinct.values()][:OF_EACH_KIND]
    return drawn


if __name__ == "__main__":
    print(*map(json.dumps, draw(sys.argv[1])), sep="\n")
