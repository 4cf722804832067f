"""The torch dialect's syntax, and the errors that bad exports get."""

import os
import random
import re
from pathlib import Path

import pytest
from aten_cases import GROUPS
from aten_program import Program

SYNTAX = Path(__file__).parent / "Inputs" / "syntax.mlir"
MATRIX = "!torch.vtensor<[2,3],f32>"


@pytest.fixture(scope="module")
def call(tilewright, tmp_path_factory):
    module = tmp_path_factory.mktemp("syntax") / "syntax.twm"
    tilewright("compile", SYNTAX, "-o", module)

    def run(function, *inputs, code=0):
        flags = (f"--input={value}" for value in inputs)
        done = tilewright("run", module, f"--function={function}", *flags, code=code)
        return done.stdout + done.stderr

    return run


def test_literals_and_linalg_mix_with_torch(call):
    printed = call("mixed", "3xsi32=1 2 3")
    assert "3xi32=12 24 5" in printed
    assert "2xui8=200 7" in printed


def test_scaled_matmuls_saturate_as_pytorch_does(call):
    printed = call("scaled", "1x2xf8E4M3FN=1.5 2", "2x1xf8E5M2=4 0.5", "f32=10")
    assert "1x1xf32=[700]" in printed
    assert "1x1xf8E4M3FN=[448]" in printed


def test_numbers_and_assertions(call):
    assert re.findall(r"=(\S+)", call("numbers", 4, 3, "true")) == ["4", "1.5", "1"]
    assert "the number is too large" in call("numbers", 9, 3, "true", code=1)
    assert "the flag is not set" in call("numbers", 4, 3, "false", code=1)
    assert "within the stated range" in call("numbers", -1, 3, "true", code=1)


def test_assertions_of_tensors(call):
    call("asserted", "1xf32=0.5", "i1=1")
    assert "assertion failed" in call("asserted", "1xf32=0", "i1=0", code=1)
    assert "y is false" in call("asserted", "1xf32=0.5", "i1=0", code=1)


def test_symbolic_sizes_are_checked(call):
    assert "3xf32=1 9 2" in call("symbols", "3xf32=1 2 3", "6xf32=9")
    assert "1xf32=1" in call("symbols", "1xf32=1", "2xf32=9")
    assert "dimension 0 of argument 1" in call("symbols", "3xf32", "7xf32", code=1)
    assert "a size from 0 to 4" in call("symbols", "5xf32", "10xf32", code=1)


def function(*lines, result=MATRIX):
    head = f"func.func @main(%x: {MATRIX}) -> {result} {{"
    return "\n".join([head, *lines, f"return %y : {result}", "}"]).replace("$M", MATRIX)


def test_unsupported_ops_are_listed_together(tilewright):
    text = function(
        "%0 = torch.aten.digamma %x : $M -> $M",
        "%unused = torch.aten.lgamma %x : $M -> $M",
        '%1 = torch.operator "torch.mine.fused"(%0) : ($M) -> $M',
        "%2 = torch.aten.relu_ %1 : $M -> $M",
        "%y = torch.aten.digamma %1 : $M -> $M",
    )
    assert tilewright.error("explain", "-", input=text) == (
        "<stdin>:2:6: error: 3 torch ops are not supported: "
        "'torch.aten.digamma' (2 uses, the first at line 2), "
        "'torch.mine.fused' (1 use, at line 4), 'torch.aten.relu_' (1 use, at line 5)"
    )


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("aten.mm %x, %x : $M, $M -> $M", "'torch.aten.mm' has sizes that disagree: 3 and 2"),
        ("aten.mm %x : $M -> $M", "needs at least 2 operands"),
        ("aten.mm %x, %i : $M, !torch.int -> $M", "needs a tensor as operand 1"),
        ("aten.t %x : $M -> $M", "gives a tensor<3x2xf32> where a tensor<2x3xf32> is needed"),
        ("aten.cumsum %x, %i : $M, !torch.int -> $M", "asks for dimension 5 of 2"),
        ("aten.view %x, %l : $M, !torch.list<int> -> $M", "cannot reshape"),
        ("aten.bitwise_not %x : $M -> $M", "is not supported on f32"),
        ("aten.dropout %x, %i, %i : $M, !torch.int, !torch.int -> $M", "calling eval()"),
        ("aten.relu %x : $M -> !torch.vtensor<*,f32>", "needs a known rank and element type"),
        ("aten.relu %x : $M -> !torch.vtensor<[2],complex<f32>>", "must hold floats"),
        ("prim.If %i -> ($M) {", "use torch.export"),
    ],
)
def test_bad_ops_are_named(tilewright, op, cause):
    text = function(
        "%i = torch.constant.int 5",
        "%l = torch.prim.ListConstruct %i : (!torch.int) -> !torch.list<int>",
        f"%y = torch.{op}",
    )
    line = tilewright.error("explain", "-", input=text)
    assert line.startswith("<stdin>:4:")
    assert cause in line


def test_as_strided_needs_the_storage_in_order(tilewright):
    def text(operand):
        return function(
            "%0 = torch.constant.int 0",
            "%2 = torch.constant.int 2",
            "%l = torch.prim.ListConstruct %2 : (!torch.int) -> !torch.list<int>",
            "%t = torch.aten.t %x : $M -> !torch.vtensor<[3,2],f32>",
            "%r = torch.aten.relu %t : (!torch.vtensor<[3,2],f32>) -> !torch.vtensor<[3,2],f32>",
            "%c = torch.aten.clone %r, %0 : (!torch.vtensor<[3,2],f32>, !torch.int)"
            " -> !torch.vtensor<[3,2],f32>",
            f"%s = torch.aten.as_strided {operand}, %l, %l : (!torch.vtensor<[3,2],f32>,"
            " !torch.list<int>, !torch.list<int>) -> !torch.vtensor<[2],f32>",
            "%y = torch.aten.sum %s : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[],f32>",
            result="!torch.vtensor<[],f32>",
        )

    assert "f32=3" in tilewright("run", "-", "--input=2x3xf32=1 2 3 4 5 6", input=text("%c")).stdout
    for view in ("%t", "%r"):
        assert "in row-major order" in tilewright.error("explain", "-", input=text(view))


def test_mutated_calls_never_crash(tilewright_opt, recorded):
    """Each case again with another op's name, or with an odd operand."""
    generator, texts = random.Random(0), []
    cases = [case for cases in GROUPS.values() for case in cases]
    odd = [None, 0, -1, 7, 2**63 - 1, -(2**63), 0.5, "x", [], [0, 0], [-(2**63)], [None]]
    for case in cases * int(os.environ.get("TILEWRIGHT_TEST_CALL_ROUNDS", 2)):
        name, arguments = case.name, list(case.arguments)
        if generator.random() < 0.25:
            name = generator.choice(cases).name
        else:
            replacements = generator.choice([odd, generator.choice(cases).arguments])
            arguments[generator.randrange(len(arguments))] = generator.choice(replacements)
        program = Program(dynamic=generator.random() < 0.3)
        program.call(type(case)(name, tuple(arguments)), *recorded[case.key])
        texts.append(program.text)
    done = tilewright_opt(
        *("--split-input-file", "--tw-import", "--tw-lower-torch", "--tw-generalize"),
        *("--tw-legalize-types", "--tw-check-core-form", "--tw-form-kernels", "-o", os.devnull),
        input="\n// -----\n".join(texts),
        code=1,
    )
    assert len(texts) // 4 < done.stderr.count("error:") < len(texts)
