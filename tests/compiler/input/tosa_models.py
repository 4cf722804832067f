"""TOSA's operators in NumPy, after the pseudocode of its specification.

An integer is the number that its type says, so a uint8 of 200 is 200. Floats are computed in f64.
"""

import itertools

import numpy as np


def wide(x):
    """Python's integers, which never wrap, or f64."""
    return np.asarray(x).astype(np.float64 if np.asarray(x).dtype.kind == "f" else object)


def wrap(x, dtype):
    return np.array(np.asarray(x, object) % 2**64, np.uint64).astype(dtype)


def saturate(x, dtype):
    limits = np.iinfo(dtype)
    return wrap(np.clip(np.asarray(x, object), limits.min, limits.max), dtype)


def narrow(x, dtype):
    return x.astype(dtype) if np.dtype(dtype).kind == "f" else wrap(x, dtype)


def cast(x, dtype):
    if dtype == np.bool_ or np.dtype(dtype).kind == "f" or x.dtype.kind != "f":
        return x.astype(dtype)
    rounded = np.clip(np.nan_to_num(np.rint(wide(x))), -(2.0**70), 2.0**70)
    return saturate([int(value) for value in rounded], dtype)


def apply_scale(value, multiplier, shift, double_round=False):
    half = 1 << (shift - 1)
    if double_round:
        half = half + np.where(value >= 0, 1 << 30, -(1 << 30)) * (shift > 31)
    return (value * multiplier + half) >> shift


def rescale(x, multiplier, shift, input_zp, output_zp, double_round):
    scaled = apply_scale(wide(x) - wide(input_zp), wide(multiplier), wide(shift), double_round)
    return saturate(scaled + wide(output_zp), output_zp.dtype)


def shift_right(x, count, rounds):
    x, count = wide(x), wide(count)
    return (x >> count) + ((x << 1 >> count) & 1 if rounds else 0)


def table(x, entries):
    position = x.astype(np.int64) - np.iinfo(x.dtype).min
    if x.itemsize == 1:
        return entries[position]
    base, following = (entries.astype(np.int32)[(position >> 7) + step] for step in (0, 1))
    return ((base << 7) + (following - base) * (position & 127)).astype(np.int32)


def extremum(is_maximum, ignores_nan):
    """A ufunc."""
    return [[np.minimum, np.fmin], [np.maximum, np.fmax]][is_maximum][ignores_nan]


def argmax(x, axis, ignores_nan):
    def first_best(line):
        best = extremum(True, ignores_nan).reduce(line)
        return np.flatnonzero(line == best if best == best else line != line)[0]

    return np.apply_along_axis(first_best, axis, x).astype(np.int32)


def pool(x, kernel, stride, pad, reduce):
    """`reduce` gets the part of each window that is not padding, as batch x elements x channels."""
    starts = [
        range(
            -pad[2 * axis], x.shape[axis + 1] + pad[2 * axis + 1] - kernel[axis] + 1, stride[axis]
        )
        for axis in (0, 1)
    ]

    def window(top, left):
        part = x[:, max(top, 0) : top + kernel[0], max(left, 0) : left + kernel[1]]
        return reduce(part.reshape(x.shape[0], -1, x.shape[3]))

    return np.stack([np.stack([window(y, z) for z in starts[1]], 1) for y in starts[0]], 1)


def average(window, input_zp, output_zp):
    count, total = window.shape[1], (wide(window) - wide(input_zp)).sum(1)
    if window.dtype.kind == "f":
        return (total / count).astype(window.dtype)
    bits = (count - 1).bit_length()
    mean = apply_scale(total, (((1 << 30) + 1) << bits) // count, 30 + bits)
    return saturate(mean + wide(output_zp), window.dtype)


def convolution(x, weights, bias, zero_points, pad, stride, dilation, depthwise=False):
    """2-D or 3-D. The weights are OC x taps x IC, or taps x C x M if depthwise."""
    x, weights = wide(x) - wide(zero_points[0]), wide(weights) - wide(zero_points[1])
    x = np.pad(x, [(0, 0), *zip(pad[::2], pad[1::2], strict=True), (0, 0)])
    taps = weights.shape[:2] if depthwise else weights.shape[1:-1]
    total = wide(bias)
    for tap in itertools.product(*map(range, taps)):
        slices = [
            slice(at * step, size - (count - 1 - at) * step, jump)
            for at, count, size, step, jump in zip(
                tap, taps, x.shape[1:-1], dilation, stride, strict=True
            )
        ]
        part = x[(slice(None), *slices)]
        if depthwise:
            total = total + (part[..., None] * weights[tap]).reshape(*part.shape[:-1], -1)
        else:
            total = total + part @ weights[(slice(None), *tap)].T
    return total


def transposed_convolution(x, weights, bias, zero_points, out_pad, stride):
    x, weights = wide(x) - wide(zero_points[0]), wide(weights) - wide(zero_points[1])
    sizes = [
        (x.shape[axis] - 1) * stride[axis - 1]
        + weights.shape[axis]
        + sum(out_pad[2 * axis - 2 : 2 * axis])
        for axis in (1, 2)
    ]
    total = np.zeros((x.shape[0], *sizes, weights.shape[0]), x.dtype) + wide(bias)
    for y, z, row, column in np.ndindex(*x.shape[1:3], *weights.shape[1:3]):
        top, left = y * stride[0] + out_pad[0] + row, z * stride[1] + out_pad[2] + column
        if 0 <= top < sizes[0] and 0 <= left < sizes[1]:
            total[:, top, left] += (x[:, y, z, None] * weights[:, row, column]).sum(-1)
    return total


def resize(x, scale, offset, border, bilinear):
    is_float, x = x.dtype.kind == "f", wide(x)
    for axis in (1, 2):
        (n, d), size = scale[2 * axis - 2 : 2 * axis], x.shape[axis]
        count = ((size - 1) * n - offset[axis - 1] + border[axis - 1]) // d + 1
        first, rest = np.divmod(np.arange(count) * d + offset[axis - 1], n)
        low, high = (x.take(np.clip(first + step, 0, size - 1), axis) for step in (0, 1))
        rest = rest.reshape([-1 if dim == axis else 1 for dim in range(4)])
        if bilinear:
            x = low * (n - rest) + high * rest
            x = x / n if is_float else x
        else:
            x = np.where(2 * rest >= n, high, low)
    return x
