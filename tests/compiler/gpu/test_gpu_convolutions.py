"""Depthwise and grouped convolutions, and those whose channels are not whole chunks."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

NUMPY = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "i8": np.int8, "i32": np.int32}
WIDE = {"f16": "f32", "i8": "i32"}
# The orders of the image's dimensions, the filter's and the result's.
LAST, FIRST, HWC = (
    ("nhwgc", "gkrsc", "nhwgk"),
    ("ngchw", "gkcrs", "ngkhw"),
    ("nhwgc", "rscgk", "nhwgk"),
)


@dataclass
class Convolution:
    groups: int
    inputs: int = 1
    outputs: int = 1
    taps: int = 3
    stride: int = 1
    dilation: int = 1
    pad: int = 1
    side: tuple = (11, 13)
    layout: tuple = LAST
    element: str = "f16"
    dynamic: bool = False

    def __post_init__(self):
        reach = (self.taps - 1) * self.dilation
        self.out = [(size + 2 * self.pad - reach - 1) // self.stride + 1 for size in self.side]
        rng = np.random.default_rng(0)
        image = (3, self.groups, self.inputs, *self.side)
        filter_ = (self.groups, self.outputs, self.inputs, self.taps, self.taps)
        self.image, self.filter = (rng.integers(-4, 5, s).astype(float) for s in (image, filter_))
        self.start = rng.integers(-4, 5, (3, self.groups, self.outputs, *self.out)).astype(float)

    def arranged(self):
        arrays, wide = (self.image, self.filter, self.start), WIDE.get(self.element, self.element)
        return [
            np.einsum(f"{own}->{wanted}", array).astype(NUMPY[element], order="C")
            for array, own, wanted, element in zip(
                arrays, FIRST, self.layout, [self.element, self.element, wide], strict=True
            )
        ]

    def expected(self):
        padded = np.pad(self.image, [(0, 0)] * 3 + [(self.pad, self.pad)] * 2)
        result = self.start.copy()
        for r, s in itertools.product(range(self.taps), repeat=2):
            window = padded[..., r * self.dilation :: self.stride, s * self.dilation :: self.stride]
            window = window[..., : self.out[0], : self.out[1]]
            result += np.einsum("ngchw,gkc->ngkhw", window, self.filter[..., r, s])
        return np.einsum(f"ngkhw->{self.layout[2]}", result)

    @property
    def text(self):
        e, wide = self.element, WIDE.get(self.element, self.element)

        def type_of(array, order, element, more=0):
            sizes = [
                "?" if self.dynamic and d in "nhw" else size + more * (d in "hw")
                for d, size in zip(order, array.shape, strict=True)
            ]
            return f"tensor<{'x'.join(map(str, sizes))}x{element}>"

        arrays = self.arranged()
        x, w, y = map(type_of, arrays, self.layout, [e, e, wide])
        padded = type_of(arrays[0], self.layout[0], e, 2 * self.pad)
        edges = [self.pad * (d in "hw") for d in self.layout[0]]
        slid = {d: f"{self.stride} * {d} + {self.dilation} * {tap}" for d, tap in ("hr", "ws")}
        indices = [[slid.get(d, d) for d in self.layout[0]], *self.layout[1:]]
        maps = [f"affine_map<(n, g, k, h, w, c, r, s) -> ({', '.join(i)})>" for i in indices]
        kind = e[0]
        widen = "arith.bitcast" if e == wide else "arith.extf" if kind == "f" else "arith.extsi"
        return f"""
        func.func @main(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
          %zero = arith.constant {"0.0" if kind == "f" else "0"} : {e}
          %p = tensor.pad %x low{edges} high{edges} {{
          ^bb0({", ".join(f"%{d}_: index" for d in self.layout[0])}):
            tensor.yield %zero : {e}
          }} : {x} to {padded}
          %r = linalg.generic {{indexing_maps = [{", ".join(maps)}],
              iterator_types = [{'"parallel", ' * 5}"reduction", "reduction", "reduction"]}}
              ins(%p, %w : {padded}, {w}) outs(%y : {y}) {{
          ^bb0(%a: {e}, %b: {e}, %sum: {wide}):
            %u = {widen} %a : {e} to {wide}
            %v = {widen} %b : {e} to {wide}
            %term = arith.mul{kind} %u, %v : {wide}
            %next = arith.add{kind} %sum, %term : {wide}
            linalg.yield %next : {wide}
          }} -> {y}
          return %r : {y}
        }}"""

    def check(self, run, *flags):
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(
                run(self.text, self.arranged(), *flags)[0], self.expected()
            )


STENCILS = {
    "7x7": (Convolution(24, taps=7, pad=3), 8),
    "strided, of odd channels": (Convolution(35, taps=5, stride=2, pad=2, layout=HWC), 4),
    "without padding": (Convolution(8, pad=0, element="f32"), 7),
    "channels first": (Convolution(6, dilation=2, layout=FIRST), 4),
    "a multiplier": (Convolution(5, outputs=2, element="f64"), 2),
    "dynamic": (Convolution(16, pad=0, dynamic=True), 14),
    "groups of 4": (Convolution(9, 4, 4), 7),
    "groups of 8, strided": (Convolution(3, 8, 8, stride=2, element="i8"), 4),
    "groups of 3, channels first": (Convolution(4, 3, 6, layout=FIRST, dynamic=True), 8),
    "one output in a group": (Convolution(8, 2, 1), 1),
}


@pytest.mark.parametrize("case", STENCILS)
def test_narrow_groups(run, explain, target, case):
    convolution, outputs = STENCILS[case]
    plan = f"--plan=outputs={outputs}"
    convolution.check(run, target, plan)
    assert {kernel["path"] for kernel in explain(convolution.text, target, plan)} == {"stencil"}


@pytest.mark.parametrize(("plan", "path"), [("stencil=1", "stencil"), ("split=1", "matrix")])
def test_wider_groups_may_take_either_path(run, explain, plan, path):
    convolution = Convolution(2, 16, 16)
    convolution.check(run, "--target=gfx942", f"--plan={plan}")
    assert [k["path"] for k in explain(convolution.text, "--target=gfx942", f"--plan={plan}")] == [
        path
    ]


def test_a_nan_stays_in_its_group(run, target):
    convolution = Convolution(8, 4, 4)
    convolution.image[1, 2, 0, 5, 5], convolution.filter[6, 1, 0, 1, 1] = np.nan, np.inf
    convolution.check(run, target)


@pytest.mark.parametrize("layout", [LAST, FIRST])
@pytest.mark.parametrize(("groups", "inputs"), [(1, 3), (1, 13), (2, 12)])
def test_channels_are_padded_to_whole_chunks(run, explain, target, layout, groups, inputs):
    convolution = Convolution(groups, inputs, 37, stride=2, layout=layout)
    convolution.image[0, 0, 0, 3, 3] = np.inf
    plan = "--plan=relayout=1,split=1"
    convolution.check(run, target, plan)
    copies = ["relayout=1" in kernel["plan"] for kernel in explain(convolution.text, target, plan)]
    assert copies == [True, True, False]


def test_hopper_takes_a_strided_convolution_of_odd_sizes_on_wgmma(explain):
    convolution = Convolution(1, 67, 131, stride=2, side=(57, 57))
    assert "wgmma" in [kernel["path"] for kernel in explain(convolution.text, "--target=sm_90")]
