"""Decides whether results are right.

An element is right if it is within `torch.testing`'s default tolerance of eager's. Failing that, it
is held to eager's result in f64, from which it may be `FACTOR` times as far as eager's own worst
element is. A 16-bit one may also be eager's result in f32, rounded. A NaN or an infinity must be
where one of these has it.
"""

import re

import torch
from opinfo_cases import is_elementwise, on_cpu
from torch.testing._comparison import default_tolerances

FACTOR = 4

NARROW = torch.float16, torch.bfloat16
# These jump with their operands, so only eager's rounding of those gives the right result.
AS_ROUNDED = re.compile(r"remainder|fmod|__rmod__|floor_divide|div\.(floor|trunc)_rounding")
UNINITIALISED = re.compile(r"(new_)?empty|resize_")
# Which of several equal elements these give the index of is not specified.
ANY_INDEX = {"topk", "kthvalue", "median", "nanmedian", "sort", "argsort"}
# Nor is the sign of a zero that these choose.
ANY_ZERO = re.compile("max|min|clamp|relu|hardtanh|softshrink")
# Eager's way to these results subtracts an infinity from itself where the definition gives that
# infinity: in a running mean, and in a weight that is folded into an offset.
NAN_FOR_INFINITY = {("var_mean", 1), ("std_mean", 1), ("native_layer_norm", 1)}
NAN_FOR_INFINITY |= {
    ("native_group_norm", 0),
    ("native_group_norm", 1),
    ("nn.functional.group_norm", 0),
    ("_batch_norm_with_update", 0),
    ("_native_batch_norm_legit", 0),
    ("native_batch_norm", 0),
    ("nn.functional.batch_norm", 0),
    ("nn.functional.instance_norm", 0),
}
# With fewer keys than a vector has lanes, eager's kernel for the CPU takes a row of NaN scores for
# a masked one, and gives zeros. With more keys it gives NaN, as we always do.
ZERO_FOR_NAN = re.compile("scaled_dot_product")


def _real(x):
    x = torch.as_tensor(x).cpu()
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _agrees(got, want, slack=0.0, signed_zeros=False):
    if not got.is_floating_point():
        return got == want
    rtol, atol = default_tolerances(got.dtype)
    got, want = got.double(), want.double()
    close = torch.isclose(got, want, rtol, atol + slack, equal_nan=True)
    if signed_zeros:
        close &= (got != 0) | (want != 0) | (got.signbit() == want.signbit())
    return close


def _may_choose_indices(case, i):
    name = case.op.name
    return name in ANY_INDEX and i == int(name != "argsort") and not case.arguments[1].get("stable")


def _lead_to_equals(x, got, want):
    """Whether, along some axis, both pick equal elements, and `got` none of them twice."""
    for axis in range(x.dim()):
        ours, theirs = (i if i.dim() == x.dim() else i.unsqueeze(axis) for i in (got, want))
        fits = all(ours.shape[i] == x.shape[i] for i in range(x.dim()) if i != axis)
        if fits and all(i.min() >= 0 and i.max() < x.shape[axis] for i in (ours, theirs)):
            same = torch.isclose(x.gather(axis, ours), x.gather(axis, theirs), 0, 0, True)
            if same.all() and ours.sort(axis).values.diff(dim=axis).all():
                return True
    return False


def fault_in(case, tensors, results, wanted):
    """What is wrong with the results, or None. Also says whether the f64 run was needed."""
    if len(results) != len(wanted):
        return f"{len(results)} results for {len(wanted)}", False
    name, needed_f64 = case.op.name, False
    signed_zeros = is_elementwise(case.op) and not ANY_ZERO.search(name)
    for i, (got, want) in enumerate(zip(results, wanted, strict=True)):
        if not isinstance(want, torch.Tensor) or not isinstance(got, torch.Tensor):
            if isinstance(got, torch.Tensor) or (got != want and (got == got or want == want)):
                return f"result {i} is {got!r}, not {want!r}", False
            continue
        if (got.dtype, got.shape, got.device) != (want.dtype, want.shape, want.device):
            kinds = [f"{x.dtype}{list(x.shape)} on {x.device}" for x in (got, want)]
            return f"result {i} is {kinds[0]}, not {kinds[1]}", False
        if UNINITIALISED.match(name):
            continue
        got, want = _real(got.to_dense()), _real(want.to_dense())
        right = _agrees(got, want, signed_zeros=signed_zeros)
        if (name, i) in NAN_FOR_INFINITY:
            right |= want.isnan() & got.isinf()
        if ZERO_FOR_NAN.search(name) and not all(x.isfinite().all() for x in tensors[:2]):
            right |= (want == 0) & got.isnan()
        if right.all():
            continue
        if _may_choose_indices(case, i) and _lead_to_equals(tensors[0], results[i], wanted[i]):
            continue
        # Where eager's kernels for the CPU and for a GPU differ, we follow the CPU's.
        other = not wanted[i].is_cpu and case.eager(tensors, on_cpu())
        if other and other[i].shape == wanted[i].shape:
            right |= _agrees(got, _real(other[i]), signed_zeros=signed_zeros)
        # An op on 16 bits computes in f32, where eager may round a weight to zero.
        may_widen = not AS_ROUNDED.fullmatch(case.op.full_name)
        single = may_widen and got.dtype in NARROW and case.eager(tensors, on_cpu(torch.float32))
        if single and single[i].shape == wanted[i].shape:
            right |= _agrees(got, _real(single[i]).to(got.dtype), signed_zeros=signed_zeros)
        exact = may_widen and case.eager(tensors, on_cpu(torch.float64))
        if exact and exact[i].shape == wanted[i].shape:
            exact, needed_f64 = _real(exact[i]), True
            errors = (want.double() - exact).abs().nan_to_num(0, 0)
            if got.is_floating_point():
                right |= _agrees(got, exact.to(got.dtype), signed_zeros=signed_zeros)
            if not is_elementwise(case.op):
                right |= _agrees(got, exact, FACTOR * float(errors.max()))
        if not right.all():
            at = tuple((~right).nonzero()[0].tolist())
            count = f"{int((~right).sum())} of {right.numel()}"
            return f"result {i} at {at} is {got[at].item()}, not {want[at].item()} ({count})", False
    return None, needed_f64
