"""Attention beside PyTorch's scaled_dot_product_attention, with checked values.

    attention.py compile DIR [--only WORDS] [flags for tilewright]
    attention.py run DIR [--only WORDS] [--device cuda] [--tool tilewright-runtime]

On a GPU the peer is the fastest of PyTorch's backends, and both sides replay a CUDA graph. On the
CPU both use every core. Medians count.
"""

from __future__ import annotations

import argparse
import importlib
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nvidia import SECONDS, best_backend, cpu_ms
from workloads import TILEWRIGHT, json_of, output_of, tensor


@dataclass
class Case:
    name: str
    batch: int
    heads: int
    shared_heads: int
    queries: int
    keys: int
    depth: int
    element: str = "f16"
    causal: bool = False

    @property
    def shapes(self) -> list[list[int]]:
        shared = [self.batch, self.shared_heads, self.keys, self.depth]
        return [[self.batch, self.heads, self.queries, self.depth], shared, shared]

    @property
    def flops(self) -> float:
        scores = self.batch * self.heads * self.queries * self.keys
        return scores * self.depth * (2 if self.causal else 4)

    @property
    def text(self) -> str:
        q, k, v = (tensor(shape, self.element) for shape in self.shapes)
        return (
            f"func.func @main(%q: {q}, %k: {k}, %v: {v}) -> {q} {{\n"
            f"  %r = tw.attention {'causal ' * self.causal}%q, %k, %v : ({q}, {k}, {v}) -> {q}\n"
            f"  return %r : {q}\n}}\n"
        )


CASES = [
    Case("sdxl_self_4096", 2, 10, 10, 4096, 4096, 64),
    Case("sdxl_self_1024", 2, 20, 20, 1024, 1024, 64),
    Case("sdxl_cross_4096", 2, 10, 10, 4096, 64, 64),
    Case("sdxl_cross_1024", 2, 20, 20, 1024, 64, 64),
    Case("sdxl_vae", 1, 1, 1, 16384, 16384, 512),
    Case("llama_prefill", 4, 32, 8, 2048, 2048, 128, causal=True),
    Case("llama_decode", 4, 32, 8, 1, 8192, 128),
    Case("one_shared_head", 1, 32, 1, 4145, 4145, 256),
    Case("f32_bert", 1, 12, 12, 384, 384, 64, "f32"),
    Case("f32_self_1024", 2, 20, 20, 1024, 1024, 64, "f32"),
    Case("f32_causal", 1, 8, 2, 2048, 2048, 128, "f32", causal=True),
]


def run(torch: Any, case: Case, module: Path, device: str, tool: str) -> bool:
    """Returns whether the values were right."""
    kind = {"f16": torch.float16, "f32": torch.float32}[case.element]
    inputs = [torch.randn(shape, device=device).to(kind) for shape in case.shapes]
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention,
        *inputs,
        is_causal=case.causal,
        enable_gqa=case.heads != case.shared_heads,
    )
    theirs, backend = (cpu_ms(attend), "cpu") if device == "cpu" else best_backend(torch, attend)
    with tempfile.TemporaryDirectory() as scratch:
        flags = [f"--output=@{scratch}/out.npy", *[f"--min-time={SECONDS}"] * (device != "cpu")]
        for i, value in enumerate(inputs):
            np.save(f"{scratch}/{i}.npy", value.cpu().numpy())
            flags.append(f"--input=@{scratch}/{i}.npy")
        ours = json_of(tool, "bench", module, *flags)["median_ms"]
        got = torch.from_numpy(np.load(f"{scratch}/out.npy")).to(device).double()
    want = attend().double()
    right = bool(
        (got - want).abs().max() <= want.abs().max() * (2e-3 if kind.itemsize == 2 else 1e-5)
    )
    print(
        f"{case.name:18}{backend:10}{theirs * 1000:10.1f} us  ours{ours * 1000:10.1f} us"
        f"{case.flops / ours / 1e9:9.3f} TFLOP/s  {theirs / ours:.2f}x" + " WRONG" * (not right),
        flush=True,
    )
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("action", choices=["compile", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="words, of which a case's name must hold one")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tool", default=f"{TILEWRIGHT}-runtime")
    options, flags = parser.parse_known_args()
    modules = [
        (case, options.folder / f"{case.name}.twm")
        for case in CASES
        if any(word in case.name for word in options.only.split(","))
    ]
    if options.action == "compile":
        options.folder.mkdir(parents=True, exist_ok=True)
        for case, module in modules:
            output_of(TILEWRIGHT, "compile", "-", "-o", module, *flags, text=case.text)
        return
    torch = importlib.import_module("torch")
    name = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(name, "PyTorch", torch.__version__)
    right = [run(torch, case, module, options.device, options.tool) for case, module in modules]
    raise SystemExit(not all(right))


if __name__ == "__main__":
    main()
