"""Attention whose softmax is dealt out between its MFMAs."""

import numpy as np
import pytest
from attention_cases import Case, Program

CASES = [
    Case(520, 576, 128, "bf16", heads=(2,), shared_heads=(1,), causal=True),
    Case(70, 331, 64, heads=(), log_sum_exp=True),
    Case(40, 128, 80, width=48, heads=(), mask=("i1", 40)),
]


class Rising(Case):
    """Each query's scores climb along the keys: some too slowly to raise its maximum at once, and
    some by more than an f16 weight could hold."""

    def draw(self, rng):
        (q, element), (k, _), v = super().draw(rng)
        q[..., 0] = np.linspace(-16, 16, self.queries)
        k[..., 0] = np.linspace(0, 64, self.keys)
        return [(q, element), (k, element), v]


def check(run, cases, queries, *flags):
    program = Program(cases)
    flags = (*flags, f"--plan=interleave=1,tile_m={queries}")
    program.check(run(program.text, program.inputs(), *flags, results=len(program.expected)))


@pytest.mark.parametrize("backend", ["llvm", "direct"])
@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
def test_values(run, chip, backend):
    check(run, CASES, 256, f"--target={chip}", f"--backend={backend}")


@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
def test_four_waves_on_rising_scores_and_dynamic_lengths(run, chip):
    cases = [Rising(256, 512, 64, heads=()), Case(33, 70, 64, heads=(), dynamic=(-2,), causal=True)]
    check(run, [*cases, Case(130, 192, 128, heads=())], 128, f"--target={chip}")


def test_it_takes_those_cases_when_asked(explain):
    flags = ["--target=gfx950", "--plan=interleave=1", "--codegen-opt=0"]
    assert all("interleave=1" in kernel["plan"] for kernel in explain(Program(CASES).text, *flags))


@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
def test_it_is_the_default_only_for_long_rows(explain, chip):
    def is_taken(length):
        kind = f"tensor<512x{length}x128xbf16>"
        text = f"""func.func @main(%q: {kind}, %k: {kind}, %v: {kind}) -> {kind} {{
          %r = tw.attention %q, %k, %v : ({kind}, {kind}, {kind}) -> {kind}
          return %r : {kind}
        }}"""
        (kernel,) = explain(text, f"--target={chip}")
        assert kernel["resources"]["scratch_bytes"] == 0
        return "interleave=1" in kernel["plan"]

    assert is_taken(2048)
    assert not is_taken(64)
