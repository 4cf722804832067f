"""Compiles a batch of cases as one module, and runs it on their ordinary and special values."""

import traceback

import torch
from opinfo_cases import GradientCase, copy_of, gradients_of
from opinfo_judge import fault_in
from tilewright import CompileError
from tilewright._torch import backend
from tilewright._torch.decompositions import decompositions, tracing
from tilewright._torch.graph import CompiledGraph
from tilewright._torch.options import Options
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import make_fx


def _all_calls(cases):
    counts = [len(case.tensors) for case in cases]

    def calls(*tensors):
        results, start = [], 0
        for case, count in zip(cases, counts):  # noqa: B905
            results.append(case(tensors[start : start + count]))
            start += count
        return results

    return calls


def _flat(inputs):
    return [copy_of(tensor) for tensors in inputs for tensor in tensors]


def traced(cases):
    """The graph that AOTAutograd would hand to the backend, in a tenth of Dynamo's time."""
    calls, counts = _all_calls(cases), []

    def flat_calls(*tensors):
        results = calls(*tensors)
        counts[:] = map(len, results)
        return [leaf for leaves in results for leaf in leaves]

    options = Options({}, strict=True)
    functional = dispatch_functionalize(flat_calls, FunctionalTensorMode())
    trace = make_fx(functional, decompositions(options), "fake", _allow_non_fake_inputs=True)
    with _use_lazy_graph_module(True):
        with tracing(), enable_python_dispatcher():
            module = trace(*_flat(case.tensors for case in cases))
        graph = CompiledGraph(module, (), options)

    def run(inputs):
        results = iter(graph(*_flat(inputs)))
        return [[next(results) for _ in range(count)] for count in counts]

    return run


class NoGraph(Exception):
    """Dynamo left the whole call to PyTorch."""


def through_dynamo(cases, dynamic=False, fullgraph=True):
    graphs = []

    def counting_backend(*arguments):
        graphs.append(arguments[0])
        return backend(*arguments, options={"strict": True})

    torch._dynamo.reset()
    trains = isinstance(cases[0], GradientCase)
    calls = _all_calls([case.forward for case in cases] if trains else cases)
    compiled = torch.compile(calls, backend=counting_backend, fullgraph=fullgraph, dynamic=False)

    def run(inputs):
        own = [list(map(copy_of, tensors)) for tensors in inputs]
        if trains:
            own = [case.tracked(tensors) for case, tensors in zip(cases, own, strict=True)]
        tensors = [tensor for tensors in own for tensor in tensors]
        for tensor in tensors if dynamic else ():
            torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.dim())))
        with torch.set_grad_enabled(trains):
            results = compiled(*tensors)
        if not graphs:
            raise NoGraph
        return gradients_of(results, own) if trains else results

    return run


def _compare(cases, run):
    """Each round gives every case its next inputs, or its ordinary ones if it has no more."""
    ordinary, trials = run([case.tensors for case in cases]), []
    for case in cases:
        given = [("ordinary values", case.tensors), *case.special_inputs()]
        tried = [(name, tensors, case.eager(tensors)) for name, tensors in given]
        trials.append([trial for trial in tried if trial[2] is not None])
    faults, notes = [[] for _ in cases], [[] for _ in cases]
    for turn in range(max(map(len, trials))):
        inputs = [own[turn if turn < len(own) else 0][1] for own in trials]
        results = run(inputs) if turn else ordinary
        for i, own in enumerate(trials):
            if turn < len(own):
                name, tensors, wanted = own[turn]
                fault, needed_f64 = fault_in(cases[i], tensors, results[i], wanted)
                faults[i] += [f"with {name}, {fault}"] if fault else []
                notes[i] += [f"with {name}, held to f64"] if needed_f64 else []
    return [
        ("wrong" if fault else "right", "; ".join(fault or note))
        for fault, note in zip(faults, notes, strict=True)
    ]


def _outcome_of(error):
    if isinstance(error, torch._dynamo.exc.BackendCompilerFailed):
        error = error.inner_exception
    elif isinstance(error, NoGraph | torch._dynamo.exc.TorchDynamoException):
        return "not traced", repr(error)[:200]
    if isinstance(error, CompileError) and "not support" in str(error):
        return "refused", str(error)
    return "crash", repr(error)[:600]


def _bisect(cases, build):
    try:
        return _compare(cases, build(cases)) if cases else []
    except Exception as error:
        if len(cases) == 1:
            return [_outcome_of(error)]
    half = len(cases) // 2
    return _bisect(cases[:half], build) + _bisect(cases[half:], build)


def outcomes_of(cases, dynamo=False, dynamic=False):
    """For each case, its outcome and what there is to say of it."""

    def build(some):
        return through_dynamo(some, dynamic) if dynamo else traced(some)

    try:
        return _compare(cases, build(cases))
    except Exception:
        outcomes, untraced = [None] * len(cases), {}
    # Tracing finds most failures, and is cheap.
    for i, case in enumerate(cases):
        try:
            traced([case])
        except CompileError as error:
            outcomes[i] = _outcome_of(error)
        except Exception as error:
            # It may need a graph break. One case stands for all that Dynamo gives up at that line.
            frames = traceback.extract_tb(error.__traceback__)
            place = type(error), *((frame.filename, frame.lineno) for frame in frames)
            known = untraced.get(place)
            outcomes[i] = known or _bisect([case], lambda c: through_dynamo(c, dynamic, False))[0]
            if outcomes[i][0] == "not traced":
                untraced[place] = outcomes[i]
    rest = iter(_bisect([c for c, known in zip(cases, outcomes, strict=True) if not known], build))
    return [known or next(rest) for known in outcomes]
