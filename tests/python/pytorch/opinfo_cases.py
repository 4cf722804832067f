"""The calls that `opinfo.py` makes: PyTorch's samples, and variants of them."""

import importlib.util
import math
import random
import re
import sys
import types
import unittest
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree

# PyTorch's test library imports this package for a base class alone.
if not importlib.util.find_spec("expecttest"):
    sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)

from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, ReductionOpInfo, UnaryUfuncInfo

# Dynamo cannot trace the seeding around ops that may be random. Those that are get left out.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

OPS = {op.full_name: op for op in database.op_db if not op.name.startswith("jiterator")}

NAN, INF = math.nan, math.inf
FLOATS = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 100.0, -1000.0, 1e-4]
INTEGERS = [1, -1, 2, -3, 63, 64, 2**24 + 1, -(2**31) - 1, 2**53 + 1, 2**63 - 1]
# What a NaN or an infinity becomes as an integer is undefined. So is which of the values for one
# place an unpooling keeps, and in its samples these are equal.
ORDINARY_ONLY = re.compile(r"byte|char|short|int|long|nn.functional.max_unpool.d")
# For an empty batch or head, eager returns memory that it has not written.
NOT_EMPTY = {
    "nn.functional.multi_margin_loss",
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
}
# The position among the tensors of one that has to stay sorted.
SORTED = {"searchsorted": 0, "bucketize": 1}


def is_elementwise(op):
    return isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo)


def copy_of(tensor, device=None):
    """With its strides, and with all of its storage, which `as_strided` may read."""
    if tensor.layout != torch.strided:
        return tensor.to(device)
    storage = tensor.new_empty(0).set_(tensor.untyped_storage()).to(device, copy=True)
    view = tensor.storage_offset(), tensor.shape, tensor.stride()
    return storage.new_empty(0).set_(storage.untyped_storage(), *view)


def on_cpu(dtype=None):
    """Converts an argument for a run on the CPU, with `dtype` for every float."""

    def convert(leaf):
        if isinstance(leaf, torch.Tensor):
            leaf = leaf if leaf.is_cpu else copy_of(leaf, "cpu")
            return leaf.to(dtype) if dtype and leaf.is_floating_point() else leaf
        if isinstance(leaf, torch.dtype):
            return dtype if dtype and leaf.is_floating_point else leaf
        is_gpu = isinstance(leaf, str | torch.device) and str(leaf).startswith("cuda")
        return "cpu" if is_gpu else leaf

    return convert


@dataclass
class Case:
    op: object
    label: str
    arguments: tuple

    def __post_init__(self):
        self.leaves, self.spec = pytree.tree_flatten(self.arguments)
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        self.function = self.op.get_op()

    def __str__(self):
        def brief(x):
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

        args, kwargs = pytree.tree_map_only(torch.Tensor, brief, self.arguments)
        return ", ".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        args, kwargs = self.spec.unflatten(leaves)
        return pytree.tree_leaves(self.function(*args, **kwargs))

    def eager(self, tensors, convert=None):
        """The results, with each argument converted, or None if PyTorch does not take the call,
        or draws random numbers for it."""
        # What is an exception on the CPU may be an assertion on a GPU, which ends its context.
        is_on_gpu = not convert and not all(x.is_cpu for x in tensors)
        if is_on_gpu and self.eager(tensors, on_cpu(torch.float32)) is None:
            return None
        given = map(copy_of, tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        args, kwargs = self.spec.unflatten(list(map(convert, leaves)) if convert else leaves)
        generator = torch.get_rng_state()
        try:
            results = self.function(*args, **kwargs)
        except Exception:
            return None
        is_random = not torch.equal(generator, torch.get_rng_state())
        return None if results is None or is_random else pytree.tree_leaves(results)

    def special_inputs(self):
        """Other values for the tensors, which the same compiled module can take."""
        chance = random.Random(f"{self.op.full_name} {self.label}")
        usable = [i for i, x in enumerate(self.tensors) if x.layout == torch.strided and x.numel()]
        floats = [i for i in usable if self.tensors[i].is_floating_point()]
        floats = [i for i in floats if i != SORTED.get(self.op.name)]
        dtypes = [x for x in self.leaves if isinstance(x, torch.dtype)]
        if ORDINARY_ONLY.fullmatch(self.op.name) or not all(x.is_floating_point for x in dtypes):
            floats = []

        def changed(positions, values, share):
            tensors = list(self.tensors)
            for i in positions:
                x = copy_of(tensors[i], "cpu")
                for _ in range(min(max(int(share * x.numel()), 1), 200)):
                    x[tuple(map(chance.randrange, x.shape))] = chance.choice(values)
                tensors[i] = copy_of(x, tensors[i].device)
            return tensors

        for i in floats[:3]:
            for value in (NAN, INF, -INF):
                yield f"one {value} in tensor {i}", changed([i], [value], 0)
        if floats:
            yield "many NaNs", changed(floats[:1], [NAN], 0.5)
            yield "many zeros", changed(floats, [0.0, -0.0], 0.7)
        if floats and is_elementwise(self.op):
            for _ in range(3):
                yield "special values", changed(floats, FLOATS, 2)
        integers = [i for i in usable if self.tensors[i].dtype == torch.int64]
        if integers and (is_elementwise(self.op) or isinstance(self.op, ReductionOpInfo)):
            yield "large integers", changed(integers, INTEGERS, 0.5)


def _is_tracked(value):
    return isinstance(value, torch.Tensor) and value.requires_grad


def gradients_of(results, tensors):
    """For each list of tensors, the gradients of those that need one. The results' are fixed."""
    results = list(filter(_is_tracked, pytree.tree_leaves(results)))
    seeds = [
        (torch.arange(x.numel(), device=x.device) * 5 % 13 / 4 - 1.25).to(x.dtype).view(x.shape)
        for x in results
    ]
    tracked = [list(filter(_is_tracked, own)) for own in tensors]
    flat = pytree.tree_leaves(tracked)
    found = iter(torch.autograd.grad(results, flat, seeds, materialize_grads=True))
    return [[next(found) for _ in own] for own in tracked]


class GradientCase(Case):
    """Gives the gradients of the tensors that required one. `forward` is the op's case."""

    def __post_init__(self):
        super().__post_init__()
        self.forward = Case(self.op, self.label, self.arguments)
        self._tracks = list(map(_is_tracked, self.tensors))
        self.tensors = [x.detach() for x in self.tensors]
        self.function = self._gradients

    def tracked(self, tensors):
        pairs = zip(tensors, self._tracks, strict=True)
        return [x.detach().requires_grad_() if tracks else x for x, tracks in pairs]

    def _gradients(self, *args, **kwargs):
        leaves = pytree.tree_leaves((args, kwargs))
        tensors = self.tracked([x for x in leaves if isinstance(x, torch.Tensor)])
        given = iter(tensors)
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(given), (args, kwargs))
        with torch.enable_grad():
            return gradients_of(self.forward.function(*args, **kwargs), [tensors])

    def special_inputs(self):
        """At a NaN or an infinity, an op has no derivative to agree on."""
        return ()


def gradient_cases_of(op, dtype, device):
    if not op.supports_autograd or dtype not in op.supported_backward_dtypes(device):
        return []
    torch.manual_seed(0)
    samples = [
        GradientCase(op, f"gradient of sample {i}", ((sample.input, *sample.args), sample.kwargs))
        for i, sample in enumerate(op.sample_inputs(device, dtype, requires_grad=True))
    ]
    return [samples]


def _with_numbers(op, dtype, device):
    """A Python number or a tensor of rank 0 on either side of a binary op."""
    x = torch.testing.make_tensor(37, dtype=dtype, device=device, low=-9, high=9, exclude_zero=True)
    others = {"int": 7, "float": -0.3, "inf": INF}
    others["rank 0"] = torch.tensor(2.1, dtype=torch.float64, device=device)
    for name, other in others.items():
        yield Case(op, f"{name} on the left", ((other, x), {}))
        yield Case(op, f"{name} on the right", ((x, other), {}))


def _emptied(case):
    """The case without elements along the first dimension, and along the last."""
    for axis in (0, -1):
        size = case.tensors[0].shape[axis]

        def cut(x, axis=axis, size=size):
            return x.narrow(axis, 0, 0) if x.dim() and x.shape[axis] == size else x

        arguments = pytree.tree_map_only(torch.Tensor, cut, case.arguments)
        yield Case(case.op, f"empty along {axis}", arguments)


def cases_of(op, dtype, device):
    """PyTorch's samples, and then ours, which eager may reject."""
    torch.manual_seed(0)
    samples = [
        Case(op, f"sample {i}", ((sample.input, *sample.args), sample.kwargs))
        for i, sample in enumerate(op.sample_inputs(device, dtype))
    ]
    added = []
    dense = [c for c in samples if c.tensors and all(x.layout == torch.strided for x in c.tensors)]
    largest = max(dense, key=lambda case: case.tensors[0].numel(), default=None)
    if largest and largest.tensors[0].numel() > 1 and op.name not in NOT_EMPTY:
        added += _emptied(largest)
    if isinstance(op, BinaryUfuncInfo) and samples:
        for case in _with_numbers(op, dtype, device):
            added.append(Case(op, case.label, (case.arguments[0], samples[0].arguments[1])))
    return samples, added
