"""The predicted time of GEMMs, convolutions and attention, with the direct backend and with LLVM.

Both get the same kernels. The times are the emulator's predictions; no GPU is involved. The direct
backend's scheduler was tuned on the shapes of `--shapes=tuning`, so figures come from the others.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable

from workloads import TILEWRIGHT, Function, geometric_mean, json_of, matmul, tensor


def gemm(m: int, n: int, k: int, element: str = "f16", transposed: bool = True) -> str:
    f, result = matmul(m, n, k, element, transposed=transposed)
    return f.text(result if element == "i8" else f.narrow(result, element))


def conv(batch: int, side: int, channels: int, filters: int, window: int = 3) -> str:
    f, pad = Function(), window // 2
    image = f.argument([batch, side, side, channels], "f16")
    weights = f.argument([filters, window, window, channels], "f16")
    padded = f.padded(image, [0, pad, pad, 0])
    like = [(image, 0), (image, 1), (image, 2), (weights, 0)]
    result = f.contraction("n,h+r,w+s,c;k,r,s,c->n,h,w,k", padded, weights, like)
    return f.text(f.narrow(result, "f16"))


def attention(heads: int, length: int, depth: int, element: str = "f16", mask: str = "") -> str:
    t = tensor([1, heads, length, depth], element)
    return (
        f"func.func @main(%q: {t}, %k: {t}, %v: {t}) -> {t} {{\n"
        f"  %r = tw.attention {mask} %q, %k, %v : ({t}, {t}, {t}) -> {t}\n"
        f"  return %r : {t}\n}}\n"
    )


Case = tuple[Callable[..., str], tuple[object, ...]]
SHAPES: dict[str, list[Case]] = {
    "tuning": [
        (gemm, (4096, 4096, 4096)),
        (gemm, (2048, 1280, 1280)),
        (gemm, (8192, 640, 2560, "bf16", False)),
        (gemm, (2048, 10240, 1280, "i8")),
        (conv, (2, 64, 640, 640)),
        (conv, (2, 128, 320, 320)),
        (attention, (20, 4096, 64)),
        (attention, (32, 2048, 128, "bf16", "causal")),
    ],
    "held-out": [
        (gemm, (2048, 1280, 5120)),
        (gemm, (8192, 5120, 640)),
        (gemm, (2048, 14336, 4096, "bf16")),
        (gemm, (3000, 3000, 3000, "f16", False)),
        (gemm, (128, 4096, 4096, "bf16")),
        (gemm, (8192, 640, 2560, "i8")),
        (gemm, (2048, 2048, 1024, "f32")),
        (conv, (2, 32, 1280, 1280)),
        (conv, (1, 256, 256, 256)),
        (conv, (32, 28, 128, 128)),
        (conv, (32, 14, 1024, 256, 1)),
        (attention, (40, 1024, 64)),
        (attention, (16, 4096, 128)),
        (attention, (24, 1500, 64, "bf16", "causal")),
        (attention, (8, 2048, 256)),
    ],
}


def predicted_microseconds(program: str, chip: str, backend: str) -> float:
    flags = [f"--target={chip}", f"--backend={backend}", "--time"]
    kernels = json_of(TILEWRIGHT, "explain", "-", *flags, text=program)["kernels"]
    return 1000 * sum(float(kernel.get("predicted_ms", 0)) for kernel in kernels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx942", choices=["gfx942", "gfx950"])
    parser.add_argument("--shapes", default="held-out", choices=list(SHAPES))
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    print("Predicted microseconds with LLVM and with the direct backend, and their ratio.")
    for make, arguments in SHAPES[options.shapes]:
        llvm, direct = (
            predicted_microseconds(make(*arguments), options.target, backend)
            for backend in ("llvm", "direct")
        )
        ratios.setdefault(make.__name__, []).append(llvm / direct)
        name = " ".join(map(str, [make.__name__, *arguments]))
        print(f"{name:40} {llvm:9.1f} {direct:9.1f} {llvm / direct:6.2f}", flush=True)
    means = (f"{kind} {geometric_mean(each):.2f};" for kind, each in ratios.items())
    print("Geometric means, above 1 where the direct backend is better:", *means)


if __name__ == "__main__":
    main()
