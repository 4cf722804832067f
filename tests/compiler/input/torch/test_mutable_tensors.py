"""`!torch.tensor`, as exporters write it for the arguments that a model changes."""

import numpy as np
import pytest

ADD = "torch.aten.add.Tensor %v, %x, %one : $V, $V, !torch.int -> $V"


def function(*lines):
    text = "\n".join(
        [
            "func.func @main(%x: $V, %m: $M, %other: $M) -> $V {",
            "%one = torch.constant.int 1",
            "%v = torch.copy.to_vtensor %m : $V",
            *lines,
            "return %r : $V }",
        ]
    )
    return text.replace("$V", "!torch.vtensor<[?],f32>").replace("$M", "!torch.tensor<[?],f32>")


@pytest.mark.parametrize(
    ("lines", "outputs"),
    [
        (["%r = torch.copy.to_vtensor %other : $V"], [100]),
        ([f"%r = {ADD}", "torch.overwrite.tensor.contents %r overwrites %m : $V, $M"], [11, 11]),
        (
            [
                "%same = torch.aten.add_.Tensor %m, %other, %one : $M, $M, !torch.int -> $M",
                "%again = torch.aten.mul_.Tensor %same, %same : $M, $M -> $M",
                "torch.overwrite.tensor.contents %v overwrites %other : $V, $M",
                "%r = torch.aten.add.Tensor %m, %x, %one : $M, $V, !torch.int -> $V",
            ],
            [12101, 12100, 10],
        ),
        (
            [
                "%own = torch.copy.to_tensor %v : $M",
                "%same = torch.aten.neg_ %own : $M -> $M",
                "%r = torch.copy.to_vtensor %own : $V",
            ],
            [-10],
        ),
    ],
    ids=["only read", "overwritten", "ops in place", "a local one"],
)
def test_the_changed_arguments_follow_the_results(run, tilewright, lines, outputs):
    inputs = [f"3xf32={value}" for value in (1, 10, 100)]
    got = run(function(*lines), inputs, results=len(outputs))
    np.testing.assert_equal(got, [np.full(3, value, np.float32) for value in outputs])
    shown = tilewright("run", "-", *(f"--input={x}" for x in inputs), input=function(*lines))
    assert shown.stdout.count("input[") == len(outputs) - 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("%t = torch.aten.t %m : $M -> $M", "is not supported on a mutable '!torch.tensor'"),
        ("torch.overwrite.tensor.contents %v overwrites %x : $V, $V", "can write only to a"),
        (
            "%c = arith.constant true scf.if %c { "
            "torch.overwrite.tensor.contents %x overwrites %m : $V, $M }",
            "inside a branch or a loop",
        ),
    ],
)
def test_what_cannot_be_followed_is_named(tilewright, line, cause):
    error = tilewright.error("explain", "-", input=function(line, f"%r = {ADD}"))
    assert error.startswith("<stdin>:4:")
    assert cause in error
