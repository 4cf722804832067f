"""Ops that only move elements: transposes, reshapes, slices, pads, concatenation and packing."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from .. import scalars
from ..choices import STRIDES
from ..elements import ALL, F32, F64, I32, I64, INDEX
from ..linalg import operands
from ..program import block, names, parameters, sizes_of, types
from ..values import known, require

RANKS = (2, 1, 2, 3, 3, 4)


def mixed(p, numbers, dynamic):
    """A list in which the numbers marked `dynamic` are SSA values."""
    items = (p.index(n) if open_ else n for n, open_ in zip(numbers, dynamic, strict=True))
    return f"[{names(items)}]"


def combined(values, move, dynamic):
    """A value from several, by a function that only rearranges a list of arrays."""
    data, error = move([value.data for value in values]), move([value.error for value in values])
    return known(values[0].element, data, error, tuple(dynamic))


def transpose(p):
    source = p.tensor(ranks=(2, 2, 3, 3, 4, 5))
    order = p.choose.shuffled(reversed(range(source.rank)))
    out = p.empty(source.element, sizes_of(source, order))
    result = source.moved(lambda array: array.transpose(order), dynamic=out.dynamic)
    return p.emit(f"linalg.transpose {operands([source], [out])} permutation = {order}", result)


def collapse(p):
    source = p.tensor(ranks=(2, 3, 3, 4, 5))
    cuts = [0, *p.choose.subset(range(1, source.rank), 0.4), source.rank]
    groups = [list(range(*ends)) for ends in pairwise(cuts)]
    require(len(groups) < source.rank)
    shape = [int(np.prod([source.shape[axis] for axis in group])) for group in groups]
    dynamic = tuple(any(source.dynamic[axis] for axis in group) for group in groups)
    result = source.moved(lambda array: array.reshape(shape), dynamic=dynamic)
    return p.emit(
        f"tensor.collapse_shape {source} {groups} : {source.type} into {result.type}", result
    )


def divisor(p, n):
    small = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return p.choose.pick(sorted({*small, *(n // d for d in small)}) or [2])


def expand(p):
    source = p.tensor(ranks=(1, 2, 2, 3))
    split = p.choose.subset(range(source.rank), 0.4) or [source.rank - 1]
    groups, shape, dynamic = [], [], []
    for axis, n in enumerate(source.shape):
        sizes = [(n, source.dynamic[axis])]
        if axis in split:
            factor = divisor(p, n)
            sizes = p.choose.shuffled([(n // factor, source.dynamic[axis]), (factor, False)])
        groups.append(list(range(len(shape), len(shape) + len(sizes))))
        shape += [size for size, _ in sizes]
        dynamic += [open_ for _, open_ in sizes]
    result = source.moved(lambda array: array.reshape(shape), dynamic=tuple(dynamic))
    text = f"tensor.expand_shape {source} {groups} output_shape {mixed(p, shape, dynamic)}"
    return p.emit(f"{text} : {source.type} into {result.type}", result)


def reshape(p):
    source = p.tensor()
    rows = divisor(p, source.data.size)
    shape = [rows, source.data.size // rows]
    sizes = [p.scalar(I64, n) for n in shape]
    listed = p.emit(
        f"tensor.from_elements {names(sizes)} : tensor<2xi64>", known(I64, shape, 0, (False,))
    )
    result = source.moved(lambda array: array.reshape(shape), dynamic=p.open_sizes(2))
    text = f"tensor.reshape {source}({listed}) : ({types([source, listed])}) -> {result.type}"
    return p.emit(text, result)


def cast(p):
    source = p.tensor()
    result = replace(source, dynamic=tuple(p.choose.chance(0.5) for _ in source.shape))
    return p.emit(f"tensor.cast {source.typed} to {result.type}", result)


def some_slice(p, tensor):
    """Its text, its NumPy index, and its shape and open sizes, perhaps less axes of size 1."""
    offsets, sizes, strides = [], [], []
    for n in tensor.shape:
        require(n > 0)
        whole = not p.choose.chance(0.6)
        offset = p.choose.margin(n - 1) if p.choose.chance(0.5) else p.choose.below(n)
        offsets.append(0 if whole else offset)
        strides.append(1 if whole else p.choose.mostly((1, 1, 1, 2, 3), STRIDES, 0.15))
        most = (n - offsets[-1] - 1) // strides[-1] + 1
        shorter = (most - p.choose.margin(most - 1), p.choose.size(most, empty=0))
        sizes.append(most if whole else p.choose.pick((most, 1, *shorter, *shorter, most, 0)))
    dynamic = p.open_sizes(tensor.rank)
    text = mixed(p, offsets, p.open_sizes(tensor.rank)) + " " + mixed(p, sizes, dynamic)
    text += " " + mixed(p, strides, [p.choose.chance(p.openness / 4) for _ in strides])
    where = tuple(slice(o, o + n * s, s) for o, n, s in zip(offsets, sizes, strides, strict=True))
    reduce = p.choose.chance(0.5)
    kept = [axis for axis, n in enumerate(sizes) if n != 1 or dynamic[axis] or not reduce]
    return text, where, [sizes[axis] for axis in kept], tuple(dynamic[axis] for axis in kept)


def extract_slice(p):
    source = p.tensor(ranks=RANKS)
    text, where, shape, dynamic = some_slice(p, source)
    result = source.moved(lambda array: array[where].reshape(shape), dynamic=dynamic)
    return p.emit(f"tensor.extract_slice {source}{text} : {source.type} to {result.type}", result)


def inserted(target, part, where):
    def move(arrays):
        result = arrays[0].copy()
        result[where] = arrays[1].reshape(result[where].shape)
        return result

    return combined([target, part], move, target.dynamic)


def insert_slice(p):
    target = p.tensor(ranks=RANKS)
    text, where, shape, dynamic = some_slice(p, target)
    part = p.shaped(shape, target.element, dynamic)
    text = f"tensor.insert_slice {part} into {target}{text} : {part.type} into {target.type}"
    return p.emit(text, inserted(target, part, where))


def padded(p, source, low, high, fill, open_margins=False):
    """`fill` is a scalar, or a function from the list of indices to one."""
    shape = [sum(sizes) for sizes in zip(low, source.shape, high, strict=True)]
    p.fits(shape)
    open_low, open_high = (
        [open_margins and is_open for is_open in p.open_sizes(source.rank)] for _ in range(2)
    )
    dynamic = tuple(map(any, zip(source.dynamic, open_low, open_high, strict=True)))
    indices = [p.named(known(INDEX, axis)) for axis in np.indices(shape, sparse=True)]
    with p.region() as lines:
        fill = fill(indices) if callable(fill) else fill
    border = fill.moved(lambda array: np.broadcast_to(array, shape), dynamic=dynamic)
    inside = tuple(slice(first, first + n) for first, n in zip(low, source.shape, strict=True))
    result = inserted(border, source, inside)
    body = block([f"^bb0({parameters(indices)}):", *lines, f"tensor.yield {fill.typed}"])
    text = f"tensor.pad {source} low{mixed(p, low, open_low)} high{mixed(p, high, open_high)}"
    return p.emit(f"{text} {body} : {source.type} to {result.type}", result)


def margins(p, size, room):
    """The two margins of an axis, which often bring it to a whole number of vectors."""
    low, high = (p.choose.margin(room) * p.choose.chance(0.7) for _ in range(2))
    if p.choose.chance(0.5):
        missing = -(low + size + high) % p.choose.pick((8, 16, 16, 4, 32, 64))
        return (low + missing, high) if p.choose.chance(0.5) else (low, high + missing)
    return low, high


def some_fill(p, element):
    def by_position(indices):
        return scalars.cast(p, scalars.cast(p, p.choose.pick(indices), I32), element)

    number = p.choose.mostly([None], element.extremes()[:3])
    return by_position if p.choose.chance(0.08) else p.scalar(element, number)


def pad_to_vectors(p):
    """Rows of a few whole vectors. Their loops unroll, so that each mask is a constant."""
    element = p.choose.mostly((F32, I32, F32, F64, I64), ALL, 0.4)
    lanes = p.choose.pick((256, 256, 512, 128)) // max(element.bits, 8)
    width = lanes * p.choose.pick((2, 2, 2, 1, 3, 4))
    columns = min(lanes, width - 1) if p.choose.chance(0.4) else p.choose.between(1, width - 1)
    left = p.choose.pick((0, width - columns, p.choose.between(0, width - columns)))
    outer = [p.choose.size(17) for _ in range(p.choose.pick((1, 1, 1, 0, 2)))]
    source = p.fresh([*outer, columns], element, [*p.open_sizes(len(outer)), False])
    low, high = ([p.choose.margin(9) for _ in outer] for _ in range(2))
    return padded(p, source, [*low, left], [*high, width - columns - left], some_fill(p, element))


def pad(p):
    source = p.tensor(ranks=RANKS)
    element, shape, widths = source.element, list(source.shape), []
    for axis in reversed(range(source.rank)):
        others = math.prod(shape[:axis] + shape[axis + 1 :])
        room = min(p.choose.pick((9, 17, 256)), p.choose.room // max(4 * others, 1))
        last = axis == source.rank - 1
        if room and p.choose.chance(0.9 if last else 0.25):
            widths.insert(0, margins(p, shape[axis], room))
        else:
            widths.insert(0, [p.choose.margin(min(room, 4)) for _ in range(2)])
        shape[axis] += sum(widths[0])
    fill = some_fill(p, element)
    return padded(p, source, *zip(*widths, strict=True), fill, p.choose.chance(0.5))


def concat(p):
    parts = [p.tensor(ranks=RANKS)]
    first = parts[0]
    axis = p.choose.below(first.rank)
    count = p.choose.mostly((1, 2, 3), (4, 7, 8, 16, 30))
    room = p.choose.room * first.shape[axis] // max(2 * count * first.data.size, 1)
    for _ in range(count):
        shape = list(first.shape)
        if p.choose.chance(0.6):
            shape[axis] = p.choose.size(min(p.choose.pick((33, 257)), room), empty=0.05)
        parts.append(p.shaped(shape, first.element))
    parts = p.choose.shuffled(parts)
    dynamic = [
        (any if other == axis else all)(part.dynamic[other] for part in parts)
        for other in range(first.rank)
    ]
    result = combined(parts, lambda arrays: np.concatenate(arrays, axis), dynamic)
    return p.emit(
        f"tensor.concat dim({axis}) {names(parts)} : ({types(parts)}) -> {result.type}", result
    )


class Tiling:
    """How linalg.pack lays out a tensor of this shape."""

    def __init__(self, p, shape):
        rank = len(shape)
        self.axes = p.choose.shuffled(range(rank))[: p.choose.between(1, min(rank, 3))]
        self.tiles = [p.choose.mostly((2, 1, 3, 4, 8, 16), STRIDES, 0.25) for _ in self.axes]
        self.outer = p.choose.shuffled(range(rank)) if p.choose.chance(0.4) else list(range(rank))
        self.tile = [dict(zip(self.axes, self.tiles, strict=True)).get(x, 1) for x in range(rank)]
        self.counts = [-(-n // tile) for n, tile in zip(shape, self.tile, strict=True)]
        self.whole = [count * tile for count, tile in zip(self.counts, self.tile, strict=True)]
        self.shape = [self.counts[axis] for axis in self.outer] + self.tiles
        p.fits(self.shape)
        # From (count, tile, count, tile, ...) to the packed order, with tiles of 1 last.
        untiled = [axis for axis in range(rank) if axis not in self.axes]
        self.order = [2 * x for x in self.outer] + [2 * x + 1 for x in self.axes + untiled]
        self.split = [n for pair in zip(self.counts, self.tile, strict=True) for n in pair]
        self.text = f"outer_dims_perm = {self.outer} " * (self.outer != sorted(self.outer))
        self.text += f"inner_dims_pos = {self.axes} inner_tiles = {self.tiles}"

    def pack(self, array, fill):
        widths = [(0, whole - n) for whole, n in zip(self.whole, array.shape, strict=True)]
        array = np.pad(array, widths, constant_values=fill)
        return array.reshape(self.split).transpose(self.order).reshape(self.shape)

    def unpack(self, array, shape):
        array = array.reshape([self.split[axis] for axis in self.order])
        return array.transpose(np.argsort(self.order)).reshape(self.whole)[tuple(map(slice, shape))]


def pack(p):
    source = p.tensor(ranks=(2, 1, 2, 3))
    tiling, fill = Tiling(p, source.shape), p.scalar(source.element)
    sizes = [tiling.counts[x] for x in tiling.outer]
    sizes = [
        p.index(n) if source.dynamic[x] else n for n, x in zip(sizes, tiling.outer, strict=True)
    ]
    out = p.empty(source.element, sizes + tiling.tiles)
    padding = f"padding_value({fill.typed}) " * (
        tiling.whole != list(source.shape) or p.choose.chance(0.3)
    )
    text = f"linalg.pack {source} {padding}{tiling.text} into {out} : {source.type} -> {out.type}"
    packed = p.emit(text, combined([source, fill], lambda x: tiling.pack(*x), out.dynamic))
    if p.choose.chance(0.3):
        return unpacked(p, packed, tiling, p.empty(source.element, sizes_of(source)))
    return packed


def unpacked(p, source, tiling, out):
    result = source.moved(lambda array: tiling.unpack(array, out.shape), dynamic=out.dynamic)
    return p.emit(
        f"linalg.unpack {source} {tiling.text} into {out} : {source.type} -> {out.type}", result
    )


def unpack(p):
    model = p.tensor(ranks=(2, 1, 2, 3))
    tiling = Tiling(p, model.shape)
    dynamic = [model.dynamic[axis] for axis in tiling.outer] + [False] * len(tiling.tiles)
    source = p.shaped(tiling.shape, model.element, tuple(dynamic))
    return unpacked(p, source, tiling, p.empty(model.element, sizes_of(model)))


def size(p):
    source = p.tensor(ranks=RANKS)
    axis = p.choose.below(source.rank)
    text = f"tensor.dim {source}, {p.index(axis)} : {source.type}"
    return [p.emit(text, known(INDEX, source.shape[axis])), source]


STEPS = [*[transpose, collapse, expand, extract_slice, insert_slice, pad, concat, pack] * 2]
STEPS += [pad, pad_to_vectors, pad_to_vectors, pad_to_vectors, reshape, cast, unpack, size]
