"""Published models through torch.compile, against PyTorch, Inductor, IREE and ONNX Runtime.

Needs the packages tilewright, torch, timm, transformers, iree-base-compiler, iree-base-runtime,
onnxruntime and onnxscript. The weights come from Hugging Face.

Each side has a process of its own, and is timed as a call from Python. Rounds alternate between
the sides, and each side's best median counts. Every result is compared with PyTorch eager's.
Tilewright has two sides: with `pack_weights=True`, which is how the other compilers hold weights,
and by default, which reads them in place on every call, as PyTorch eager does.
With `--target`, nothing is timed: the models run on that target, or its emulator, and are compared.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import importlib
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from architectures import first_result
from cpu_peers import IREE_FLAGS
from workloads import geometric_mean, iree_compile, output_of, worker

MODELS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "distilbert": "distilbert/distilbert-base-uncased",
    "gpt2": "openai-community/gpt2",
}
TOKENS = 128
# Of the greatest error, relative to the greatest value.
TOLERANCE = 1e-4
Call = Callable[[], Any]


def load(name: str) -> tuple[Any, tuple[Any, ...]]:
    """A module that gives one tensor, and its inputs."""
    torch = importlib.import_module("torch")
    if name == "resnet18":
        model = importlib.import_module("timm").create_model(f"hf_hub:{MODELS[name]}", True)
    else:
        transformers = importlib.import_module("transformers")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        auto = transformers.AutoModelForCausalLM if name == "gpt2" else transformers.AutoModel
        flags = {"use_cache": False} if name == "gpt2" else {}
        model = first_result(
            auto.from_pretrained(MODELS[name]), ["input_ids", "attention_mask"], **flags
        )
    # The files are mapped at odd addresses, which would slow the sides that read weights in place.
    for weight in model.parameters():
        weight.data = weight.data.clone()
    return model.eval(), tuple(map(torch.from_numpy, inputs_of(name)))


def inputs_of(name: str) -> list[Any]:
    generator = np.random.default_rng(0)
    if name == "resnet18":
        return [generator.standard_normal((1, 3, 224, 224), np.float32)]
    return [generator.integers(1000, 20000, (1, TOKENS)), np.ones((1, TOKENS), np.int64)]


def in_torch(name: str, options: argparse.Namespace, /, **flags: Any) -> Call:
    torch = importlib.import_module("torch")
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    model, inputs = load(name)
    run = torch.compile(model, dynamic=False, fullgraph=True, **flags) if flags else model
    return lambda: run(*inputs).numpy()


def tilewright(name: str, options: argparse.Namespace, *, packs: bool) -> Call:
    chosen = {"target": options.target, "pack_weights": packs, "strict": True}
    return in_torch(name, options, backend="tilewright", options=chosen)


def inductor(name: str, options: argparse.Namespace) -> Call:
    """With freezing, which is its `pack_weights`."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(options.cache / "inductor")
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    return in_torch(name, options, backend="inductor")


def export_onnx(name: str, path: Path) -> None:
    importlib.import_module("torch").onnx.export(*load(name), path, verbose=False)


def export_iree(name: str, path: Path) -> None:
    torch = importlib.import_module("torch")
    importer = importlib.import_module("iree.compiler.extras.fx_importer").FxImporter()
    table = torch.export.default_decompositions().materialize()
    norms = [
        torch.ops.aten._native_batch_norm_legit,
        torch.ops.aten._native_batch_norm_legit_no_training,
    ]
    table |= torch._decomp.get_decompositions(norms)
    model, inputs = load(name)
    for module in model.modules():  # the importer looks for every buffer in the state
        module._non_persistent_buffers_set.clear()
    with torch.no_grad():
        importer.import_frozen_program(torch.export.export(model, inputs).run_decompositions(table))
    with path.open("wb") as file:
        importer.module.operation.write_bytecode(file)


def exported(export: Callable[[str, Path], None], name: str, path: Path) -> Path:
    """Made elsewhere, so that no peer shares a process with PyTorch."""
    if not path.exists():
        with worker() as other:
            other.submit(export, name, path).result()
    return path


def onnx_runtime(name: str, options: argparse.Namespace) -> Call:
    path = exported(export_onnx, name, options.cache / f"{name}.onnx")
    runtime = importlib.import_module("onnxruntime")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = runtime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    feeds = dict(zip((x.name for x in session.get_inputs()), inputs_of(name), strict=True))
    return lambda: session.run(None, feeds)[0]


def iree(name: str, options: argparse.Namespace) -> Call:
    # Without constant evaluation, the weights are packed at load and not in the compiler.
    flags = [*IREE_FLAGS, "--iree-opt-const-eval=false", *options.iree_flag]
    flags.append("--iree-llvmcpu-stack-allocation-limit=1048576")  # the layer norms need more
    path = options.cache / f"{name}-{hashlib.sha256(str(flags).encode()).hexdigest()[:8]}.vmfb"
    if not path.exists():
        source = exported(export_iree, name, options.cache / f"{name}.mlirbc")
        output_of(iree_compile(), source, "-o", path, *flags)
    runtime, device = iree_device(options.threads)
    module = runtime.load_vm_module(runtime.VmModule.mmap(device.vm_instance, str(path)), device)
    inputs = [runtime.asdevicearray(device.device, x) for x in inputs_of(name)]
    return lambda: module.main(*inputs).to_host()


@cache
def iree_device(threads: int) -> tuple[Any, Any]:
    runtime = importlib.import_module("iree.runtime")
    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    return runtime, runtime.Config("local-task")


SIDES: dict[str, Callable[[str, argparse.Namespace], Call]] = {
    "Tilewright packed": partial(tilewright, packs=True),
    "Tilewright in place": partial(tilewright, packs=False),
    "PyTorch eager": in_torch,
    "Inductor": inductor,
    "IREE": iree,
    "ONNX Runtime": onnx_runtime,
}
OURS, PEERS = [*SIDES][:2], [*SIDES][3:]
# In a side's process: its call for each model.
CALLS: dict[str, Call] = {}


def prepare(side: str, name: str, options: argparse.Namespace) -> Any:
    # Keeps malloc from returning each result's pages, which every side would pay for again.
    for trim_or_map_threshold, size in ((-1, 1 << 30), (-3, 32 << 20)):
        ctypes.CDLL(None).mallopt(trim_or_map_threshold, size)
    CALLS[name] = SIDES[side](name, options)
    return np.array(CALLS[name]())


def median_ms(name: str, options: argparse.Namespace) -> float:
    clock = time.process_time if options.cpu_time else time.perf_counter
    CALLS[name]()
    times: list[float] = []
    while sum(times) < options.seconds or len(times) < 3:
        start = clock()
        CALLS[name]()
        times.append(clock() - start)
    time.sleep(0.1)  # its threads spin for a while
    return statistics.median(times) * 1000


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each median")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    parser.add_argument("--iree-flag", action="append", default=[])
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / "build/models")
    return parser.parse_args()


def main() -> None:
    options = parse()
    options.cache.mkdir(parents=True, exist_ok=True)
    is_timed = options.target == "cpu"
    sides = [*OURS, "PyTorch eager", *(options.peers if is_timed else [])]
    best: dict[tuple[str, str], float] = defaultdict(lambda: float("inf"))
    with ExitStack() as stack:
        workers = {side: stack.enter_context(worker()) for side in sides}
        for name in options.models:
            results = {side: workers[side].submit(prepare, side, name, options) for side in sides}
            want = results.pop("PyTorch eager").result()
            for side, result in results.items():
                error = np.abs(result.result() - want).max() / np.abs(want).max()
                print(f"{name}, {side}: error {error:.1e}", flush=True)
                if not error <= TOLERANCE:
                    raise SystemExit("that is not PyTorch's result")
        for _ in range(options.rounds if is_timed else 0):
            for name in options.models:
                for side in sides:
                    taken = workers[side].submit(median_ms, name, options).result()
                    best[name, side] = min(best[name, side], taken)
    if not best:
        return
    print(f"| Milliseconds, on {options.threads} threads | {' | '.join(sides)} |")
    print("|---" * (len(sides) + 1) + "|")
    for name in options.models:
        print(f"| {name} | {' | '.join(f'{best[name, side]:.1f}' for side in sides)} |")
    for ours in OURS:
        ratios = (
            geometric_mean([best[name, side] / best[name, ours] for name in options.models])
            for side in sides
        )
        print(f"| Times as long as {ours} | {' | '.join(f'{r:.2f}' for r in ratios)} |")


if __name__ == "__main__":
    main()
