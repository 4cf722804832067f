"""Convolutions and pooling, with strides, dilations and padding."""

import itertools

import numpy as np

from ..elements import BF16, F16, F32, I8, I32, NUMBERS
from ..linalg import generic, operands
from ..values import known, require, sum_of_products, sum_over
from .contractions import TYPES, einsum_of, epilogue, multiply_add
from .layout import padded
from .reductions import identity
from .special import denormals, exactly

# The input's, the filter's and the result's axes. d, h and w are spatial; in a filter they run over
# the window.
CONVOLUTIONS = [
    *[("conv_2d_nhwc_hwcf", "nhwc,hwcf,nhwf"), ("conv_2d_nchw_fchw", "nchw,fchw,nfhw")] * 3,
    ("conv_2d_nhwc_fhwc", "nhwc,fhwc,nhwf"),
    ("conv_2d_ngchw_gfchw", "ngchw,gfchw,ngfhw"),
    ("conv_2d_nhwgc_gfhwc", "nhwgc,gfhwc,nhwgf"),
    ("conv_1d_nwc_wcf", "nwc,wcf,nwf"),
    ("conv_1d_ncw_fcw", "ncw,fcw,nfw"),
    ("conv_3d_ndhwc_dhwcf", "ndhwc,dhwcf,ndhwf"),
    ("depthwise_conv_2d_nhwc_hwc", "nhwc,hwc,nhwc"),
    ("depthwise_conv_2d_nchw_chw", "nchw,chw,nchw"),
    ("depthwise_conv_2d_nhwc_hwcm", "nhwc,hwcm,nhwcm"),
]
POOLINGS = [
    *(("nhwc", verb) for verb in ("max", "sum", "min")),
    *((layout, verb) for layout in ("nchw", "nwc", "ncw", "ndhwc") for verb in ("max", "sum")),
]


class Window:
    """An input with the axes `layout`, and a window that slides over it."""

    def __init__(self, p, layout, elements, fill=None, fresh=None):
        """`fill(element)` is what pads it, and `fresh(shape, element)` makes a new input."""
        self.layout, self.axes = layout, [axis for axis in layout if axis in "dhw"]
        source = p.existing(lambda v: v.rank == len(layout) and v.element in elements, 0.6)
        if fresh or not source:
            limits = {"n": 3, "g": 4, "c": 33, "d": 5, "h": 17, "w": 33}
            if p.choose.chance(0.3):
                limits[p.choose.pick(layout)] *= 8
            shape = [p.choose.size(limits[axis], empty=0) for axis in layout]
            source = (fresh or p.fresh)(shape, p.choose.pick(elements))
        # Along one axis the margins, the window and its steps may be wider than a vector.
        wide = p.choose.pick(reversed(self.axes)) if p.choose.chance(0.3) else None
        if p.choose.chance(0.5):
            low, high = (
                [
                    p.choose.margin(65) if x == wide else p.choose.below(4) * (x in self.axes)
                    for x in layout
                ]
                for _ in range(2)
            )
            number = fill(source.element) if fill and p.choose.chance(0.7) else 0
            source = padded(p, source, low, high, p.constant(source.element, number))
        self.source, self.size = source, dict(zip(layout, source.shape, strict=True))
        self.extent, self.stride, self.dilation = {}, {}, {}
        for axis in self.axes:
            room = self.size[axis] - 1
            require(room >= 0)
            self.stride[axis], self.dilation[axis] = (
                p.choose.stride(0.3 * (axis == wide)) for _ in "sd"
            )
            extent = p.choose.size(65, 0) if axis == wide else p.choose.pick((1, 2, 3, 3, 3, 5, 7))
            self.extent[axis] = min(extent, room // self.dilation[axis] + 1)
            span = (self.extent[axis] - 1) * self.dilation[axis]
            self.size[axis] = (room - span) // self.stride[axis] + 1

    def attributes(self):
        return ", ".join(
            f"{name} = dense<{list(steps.values())}> : tensor<{len(steps)}xi64>"
            for name, steps in (("strides", self.stride), ("dilations", self.dilation))
        )

    def result_sizes(self, p, layout):
        return [
            p.index(self.size[axis]) if p.choose.chance(p.openness) else self.size[axis]
            for axis in layout
        ]

    def views(self, array):
        """Each place in the window, and what the input holds there for all the outputs."""
        for offsets in itertools.product(*map(range, self.extent.values())):
            place = dict(zip(self.axes, offsets, strict=True))
            where = [slice(None)] * len(self.layout)
            for axis, offset in place.items():
                first, stride = offset * self.dilation[axis], self.stride[axis]
                last = first + stride * (self.size[axis] - 1)
                where[self.layout.index(axis)] = slice(first, last + 1, stride)
            yield place, array[tuple(where)]


def convolution(p):
    name, spec = p.choose.pick(CONVOLUTIONS)
    layout, filter_layout, result_layout = spec.split(",")
    tiny = p.choose.chance(0.06)
    if tiny:
        window = Window(p, layout, (F16, BF16, F32), fresh=lambda *type_: denormals(p, *type_))
        elements = (window.source.element, window.source.element, F32)
    else:
        window = Window(p, layout, [elements[0] for elements in TYPES])
        elements = p.choose.pick(t for t in TYPES if t[0] is window.source.element)
    filters = p.choose.size(p.choose.mostly([65], [257]), empty=0)
    window.size |= {"f": filters, "m": p.choose.mostly((1, 2, 3), (4, 8, 9))}
    filter_sizes = window.size | window.extent
    shape = [filter_sizes[axis] for axis in filter_layout]
    sizes = window.result_sizes(p, result_layout)
    if tiny:
        kernel = p.fresh(shape, elements[1], data=1024 * p.draw(shape, elements[1], coarse=True))
        out = p.filled(p.constant(F32, 0), sizes)
    else:
        kernel, out = p.shaped(shape, elements[1]), p.accumulator(elements[2], sizes)
    ins = [window.source, kernel]
    channels = [axis for axis in filter_layout if axis not in window.axes]
    count = np.prod(
        [filter_sizes[x] for x in filter_layout if x in window.axes or x not in result_layout]
    )
    require(count * out.data.size < 50 * p.choose.room)

    def contract(image, weights):
        return sum(
            einsum_of(
                f"{layout},{''.join(channels)}->{result_layout}",
                view,
                weights[tuple(place.get(axis, slice(None)) for axis in filter_layout)],
            )
            for place, view in window.views(image)
        )

    arguments, lines, total, cast = multiply_add(p, ins, out)
    if tiny:
        result = exactly(out, contract(window.source.data, kernel.data))
    else:
        result = sum_of_products(out, *cast, contract, count)
    if p.choose.chance(0.25):
        sliding = {
            x: f"{x} * {window.stride[x]} + k{x} * {window.dilation[x]}" for x in window.axes
        }
        parts = [
            [sliding.get(x, x) for x in layout],
            ["k" * (x in sliding) + x for x in filter_layout],
        ]
        loops = list(dict.fromkeys([*result_layout, *parts[1]]))
        ins, outs = list(zip(ins, parts, strict=True)), [(out, list(result_layout))]
        [result] = generic(p, loops, ins, outs, arguments, lines, [total], [result])
    else:
        text = f"linalg.{name} {{{window.attributes()}}} {operands(ins, [out])} -> {out.type}"
        result = p.emit(text, result)
    return epilogue(p, result, result_layout) if p.choose.chance(0.3) and not tiny else result


def pooling(p):
    layout, verb = p.choose.pick(POOLINGS)
    window = Window(p, layout, (F32, I8, I32, *NUMBERS), lambda e: identity(verb, e))
    element = window.source.element
    shape_only = p.empty(element, list(window.extent.values()))
    out = p.accumulator(element, window.result_sizes(p, layout), identity(verb, element))
    require(shape_only.data.size * out.data.size <= 10 * p.choose.room)
    terms = window.source.moved(lambda array: np.stack([view for _, view in window.views(array)]))
    if verb == "sum":
        result = sum_over(out, terms, (0,))
    else:
        extreme = np.maximum if verb == "max" else np.minimum
        error = np.maximum(terms.error.max(0), out.error)
        result = known(element, extreme(extreme.reduce(terms.data), out.data), error, out.dynamic)
    text = f"linalg.pooling_{layout}_{verb} {{{window.attributes()}}}"
    return p.emit(f"{text} {operands([window.source, shape_only], [out])} -> {out.type}", result)


STEPS = [convolution, convolution, pooling]
