"""Compares the backend with PyTorch on the samples of PyTorch's own operator tests.

python opinfo.py                                   # every op; needs the package expecttest
python opinfo.py --dtype=int64 --dynamic sort topk
"""

import argparse
import re
import warnings
from collections import Counter

import torch
from tilewright._torch import backend
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

# Their results are random or undefined.
UNCOMPARABLE = re.compile("empty|rand|dropout|bernoulli|normal$|uniform|multinomial|resize|rrelu")


def check(op, samples, dynamic):
    leaves, spec = pytree.tree_flatten([(s.input, s.args, s.kwargs) for s in samples])
    function = op.get_op()

    def calls(*tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        return [function(x, *rest, **named) for x, rest, named in spec.unflatten(filled)]

    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    torch._dynamo.reset()
    for tensor in tensors if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.dim())))
    got = torch.compile(calls, backend=backend, fullgraph=True, dynamic=False)(*tensors)
    narrow = samples and any(t.dtype in (torch.float16, torch.bfloat16) for t in tensors)
    tolerance = 2e-2 if narrow else 1e-4
    torch.testing.assert_close(got, calls(*tensors), rtol=tolerance, atol=tolerance, equal_nan=True)


def outcome_of(op, samples, dynamic):
    try:
        check(op, samples, dynamic)
    except torch._dynamo.exc.BackendCompilerFailed as failure:
        error = failure.inner_exception
    except torch._dynamo.exc.TorchDynamoException as failure:
        return "not traced", failure
    except Exception as failure:
        error = failure
    else:
        return "right", ""
    return "refused" if "does not support" in str(error) else "FAILED", repr(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--samples", type=int, default=6)
    flags = parser.parse_args()
    dtype, totals = getattr(torch, flags.dtype), Counter()
    warnings.simplefilter("ignore")
    for op in op_db:
        is_chosen = op.name in flags.names if flags.names else not UNCOMPARABLE.search(op.name)
        if not is_chosen or dtype not in op.supported_dtypes("cpu"):
            continue
        samples = list(op.sample_inputs("cpu", dtype))
        samples = samples[::-1][:: max(len(samples) // flags.samples, 1)][: flags.samples]
        outcome, detail = outcome_of(op, samples, flags.dynamic)
        totals[outcome] += 1
        print(
            outcome, op.name, op.variant_test_name, " ".join(str(detail).split())[:400], flush=True
        )
    print(dict(totals))
    return totals["FAILED"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
