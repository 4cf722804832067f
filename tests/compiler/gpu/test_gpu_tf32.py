"""f32 matmuls and convolutions that are allowed to round their operands to tf32."""

import numpy as np
import pytest
from gpus import require_gpu_for

M, N, K = 70, 45, 1100
MATMUL = f"""
func.func @main(%a: tensor<{M}x{K}xf32>, %b: tensor<{K}x{N}xf32>) -> tensor<{M}x{N}xf32> {{
  %zeros = arith.constant dense<0.0> : tensor<{M}x{N}xf32>
  %r = linalg.matmul ins(%a, %b : tensor<{M}x{K}xf32>, tensor<{K}x{N}xf32>)
      outs(%zeros : tensor<{M}x{N}xf32>) -> tensor<{M}x{N}xf32>
  return %r : tensor<{M}x{N}xf32>
}}"""
CONVOLUTION = "-n 2 -c 16 -H 9 -W 7 -k 24 -y 3 -x 3 -I NHWC -f NHWC -O NHWC"


def as_tf32(x, rounds):
    return ((x.view(np.uint32) + np.uint32(0x1000 * rounds)) & np.uint32(0xFFFFE000)).view(x.dtype)


@pytest.mark.parametrize(
    "setting",
    ["gfx942", "gfx942 --backend=llvm", "gfx942 --plan=mma_m=32", "sm_80", "sm_90"],
)
def test_operands_are_rounded_and_sums_are_not(run, setting):
    target, *flags = setting.split()
    require_gpu_for(target)
    random = np.random.RandomState(0)
    a, b = (np.float32(random.randn(*shape)) for shape in ((M, K), (K, N)))
    [got] = run(MATMUL, [a, b], f"--target={target}", "--tf32=all", *flags)
    a, b = (np.float64(as_tf32(x, target.startswith("sm"))) for x in (a, b))
    # Operands in full f32 would be some 1e-2 away.
    np.testing.assert_allclose(got, a @ b, rtol=0, atol=1e-3)


@pytest.mark.parametrize(("target", "name"), [("gfx942", "xf32"), ("sm_90", "tf32")])
def test_only_what_is_allowed_is_rounded(tilewright, explain, target, name):
    convolution = tilewright("conv", *CONVOLUTION.split(), "-F", "1", "--emit-mlir=-").stdout

    def rounds(text, *flags):
        kernels = explain(text, f"--target={target}", "--codegen-opt=0", *flags)
        return any(name in kernel["instruction"] for kernel in kernels)

    for flags, wanted in [
        ([], [False, False]),
        (["--tf32=convolutions"], [False, True]),
        (["--tf32=all"], [True, True]),
    ]:
        assert [rounds(text, *flags) for text in (MATMUL, convolution)] == wanted


def test_the_checks_allow_for_it(tilewright):
    tilewright("verify", "-", "--target=gfx942", "--tf32=all", input=MATMUL)
    flags = [*CONVOLUTION.split(), "--target=gfx942", "--data=random", "--csv=-"]
    table = tilewright("conv", *flags, "-M", "0").stdout
    assert table.count("xf32") == table.count("verified") == 3
    assert "xf32" not in tilewright("conv", *flags, "-F", "1").stdout
