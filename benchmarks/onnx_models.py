"""ONNX files through Tilewright, against ONNX Runtime on the CPU.

Needs the packages tilewright[onnx], onnxruntime, onnxscript, torch and transformers. MiniLM is its
published ONNX file. The others are exported from their weights on Hugging Face, into `--folder`,
where their compiled modules are kept too.

Both sides get the same file, and are timed as a call from Python. They take turns, and each side's
median counts.
"""

from __future__ import annotations

import argparse
import importlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tilewright
from architectures import first_result
from workloads import geometric_mean

# The model, and the name and the shape of its input.
EXPORTED = {
    "resnet50": ("microsoft/resnet-50", "pixel_values", (1, 3, 224, 224)),
    "vit": ("google/vit-base-patch16-224", "pixel_values", (1, 3, 224, 224)),
    "whisper": ("openai/whisper-tiny", "input_features", (1, 80, 3000)),
}
TOKENS = 128
# Of the greatest error, relative to the greatest value.
TOLERANCE = 1e-4


def file_of(name: str, folder: Path) -> Path:
    if name == "minilm":
        download = importlib.import_module("huggingface_hub").hf_hub_download
        return Path(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = folder / f"{name}.onnx"
    if not path.exists():
        torch, transformers = map(importlib.import_module, ["torch", "transformers"])
        published, input_, shape = EXPORTED[name]
        model = transformers.AutoModel.from_pretrained(published)
        model = first_result(model.encoder if name == "whisper" else model, [input_]).eval()
        torch.onnx.export(model, (torch.zeros(shape),), path, input_names=[input_], verbose=False)
    return path


def inputs_of(name: str) -> dict[str, Any]:
    random = np.random.default_rng(0)
    if name in EXPORTED:
        _, input_, shape = EXPORTED[name]
        return {input_: random.normal(size=shape).astype(np.float32)}
    ids = random.integers(1000, 30000, (1, TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def compare(name: str, options: argparse.Namespace) -> float:
    source, inputs = file_of(name, options.folder), inputs_of(name)
    saved, weights = (options.folder / f"{name}.{suffix}" for suffix in ("twm", "safetensors"))
    if not options.reuse:
        tilewright.compile(source).save(saved, parameters=weights)
    module = tilewright.load(saved, parameters=weights, threads=options.threads)
    runtime = importlib.import_module("onnxruntime")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    # Its idle threads would otherwise take the cores from the other side.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(source, settings, providers=["CPUExecutionProvider"])

    sides: list[Callable[[], Any]] = [
        lambda: module(**inputs),
        lambda: session.run(None, inputs)[0],
    ]
    got, wanted = (side() for side in sides)
    error = np.abs(got - wanted).max() / np.abs(wanted).max()
    if not error < TOLERANCE:
        raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e}")
    times: list[list[float]] = [[], []]
    for _ in range(options.rounds):
        for side, taken in zip(sides, times, strict=True):
            start = time.perf_counter()
            side()
            taken.append(1000 * (time.perf_counter() - start))
    ours, theirs = map(statistics.median, times)
    print(f"| {name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {error:.1e} |", flush=True)
    return theirs / ours


def main() -> None:
    names = ["minilm", *EXPORTED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--folder", type=Path, default=Path("build/onnx-models"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--reuse", action="store_true", help="time the modules of an earlier run")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | Tilewright, ms | ONNX Runtime, ms | Ratio | Error |")
    print(f"geometric mean: {geometric_mean([compare(x, options) for x in options.models]):.2f}")


if __name__ == "__main__":
    main()
