"""`--plan` says which of its choices it does not follow."""

import pytest

MATMUL = """!a = tensor<512x2048xf16>
!b = tensor<2048x768xf16>
!c = tensor<512x768xf32>
func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
  %r = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
  return %r : !c
}"""
KEY = "804d15c1090e"
CPU = "--triple=x86_64-linux-gnu --cpu=x86-64-v3"


@pytest.fixture
def warnings(tilewright):
    def of(flags, plan, text=MATMUL):
        flags = [*flags.split(), f"--plan={plan}", "--codegen-opt=0"]
        lines = tilewright("explain", "-", *flags, input=text).stderr.splitlines()
        return [line for line in lines if "warning" in line]

    return of


@pytest.mark.parametrize(
    ("flags", "plan"),
    [
        (CPU, "m0=4,n0=16,kc=256"),
        ("--target=gfx942", "tile_m=64,tile_n=32,stages=2,split=2,relayout=0,wgmma=0"),
        ("--target=gfx942", f"tile_m=48;{KEY}:tile_m=64"),
        ("--target=sm_90", "wgmma=1,cluster=2,split=1,tile_m=128"),
    ],
)
def test_a_plan_that_is_followed_is_silent(warnings, flags, plan):
    assert warnings(flags, plan) == []


@pytest.mark.parametrize(
    ("flags", "plan", "instead"),
    [
        (CPU, "n0=17", "takes n0="),
        (CPU, "kc=0", "takes kc="),
        (f"{CPU} -O0", "m0=4", "no kernel has that choice"),
        ("--target=gfx942", "tile_m=48", "at <stdin>:5:8 takes tile_m="),
        ("--target=gfx942", f"{KEY}:stages=100", "takes stages="),
        ("--target=gfx942", "wgmma=1", "takes wgmma=0"),
        ("--target=gfx942", "relayout=1", "no kernel has that choice"),
        ("--target=gfx942 -O2", "split=4", "takes split=1"),
        ("--target=gfx942 -O2", "team=64", "no kernel has that choice"),
        ("--target=sm_80", "cluster=2", "takes cluster=1"),
        ("--target=sm_90", "stages=1", "takes stages=2"),
        ("--target=sm_90", "waves_n=2", "takes waves_n=1"),
    ],
)
def test_a_choice_that_is_not_followed_is_named(warnings, flags, plan, instead):
    (line,) = warnings(flags, plan)
    assert f"--plan={plan} is not followed" in line
    assert instead in line


def test_a_version_that_cannot_follow_it_is_named(warnings):
    (line,) = warnings("--target=sm_90", "wgmma=1", MATMUL.replace("512x", "?x"))
    assert "k0_wgmma_any at <stdin>:5:8 takes wgmma=0" in line


def test_a_key_that_no_kernel_has(warnings):
    (line,) = warnings(CPU, "abc123:m0=4")
    assert "abc123" in line


@pytest.mark.parametrize("plan", ["tile_m=64", "m0", "m0=-1", "m0=4.5", "m0=100000"])
def test_what_is_no_choice_is_refused(tilewright, plan):
    assert plan in tilewright.error("explain", "-", f"--plan={plan}", input=MATMUL, code=2)
