"""Keeps what AOTAutograd traces, and the text that we write from it, in AOTAutograd's cache.

PyTorch's key covers its own version and settings, Dynamo's graph, and the inputs' types and sizes.
It also stores the guards that tracing added. Our tag covers the rest of what an entry depends on.
A graph that depends on something which neither covers is not cached.

An entry holds no machine code. That comes from our own cache, under a key of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._functorch.aot_autograd import SerializableAOTDispatchCompiler
from torch._inductor import codecache
from torch._inductor.output_code import OutputCode
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses import FakeTensor
from torch.fx import GraphModule

from tilewright._cache import key_of
from tilewright._compiler import compiler_build
from tilewright._errors import warn
from tilewright._torch.graph import CompiledGraph
from tilewright._torch.options import Options

_PLAIN_TENSORS = torch.Tensor, torch.nn.Parameter, FakeTensor
_CONTROL = "cond", "while_loop", "invoke_subgraph"


class _Entry(OutputCode):  # type: ignore[misc]
    """A compiled graph, in the form that AOTAutograd calls and stores."""

    def __init__(self, graph: CompiledGraph) -> None:
        super().__init__()
        self._graph = graph
        self._has_tokens = bool(torch._guards.TracingContext.get().fw_metadata.tokens)
        # AOTAutograd then passes the inputs as one list.
        self._boxed_call = True

    def __call__(self, inputs: Sequence[Any]) -> Any:
        return self._graph(*inputs)

    def prepare_for_serialization(self) -> None:
        if self._has_tokens:
            raise BypassAOTAutogradCache("an entry is not given the tokens that order effects")
        attributes = self._graph.glue.attributes.values() if self._graph.glue else ()
        if any(isinstance(x, GraphModule) for x in attributes):
            raise BypassAOTAutogradCache("PyTorch runs a subgraph, which cannot be pickled")

    def post_compile(self, *_: Any, **__: Any) -> None:
        """Called on an entry that comes from the cache."""
        if self._graph.warning:
            warn(self._graph.warning)


def as_compiler(compile_graph: Callable[[GraphModule], CompiledGraph]) -> Any:
    return SerializableAOTDispatchCompiler(_Entry, lambda graph, _: _Entry(compile_graph(graph)))


def _graph_modules(module: GraphModule) -> list[GraphModule]:
    return [x for x in module.modules() if isinstance(x, GraphModule)]


def _is_cacheable(module: GraphModule, inputs: Sequence[Any]) -> bool:
    # Dynamo would then load the entry by itself, without the checks that we put around it.
    if torch._dynamo.config.caching_precompile:
        return False
    # A subclass traces through code of its own.
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    if any(type(x) not in _PLAIN_TENSORS or x.layout != torch.strided for x in tensors):
        return False
    # Writes to inputs that share memory are traced for the way in which they overlap.
    if len({x.untyped_storage()._cdata for x in tensors}) < len(tensors):
        return False
    for owner in _graph_modules(module):
        for node in owner.graph.nodes:
            # The key has only the name of a custom op, and only the type of a constant.
            is_op = isinstance(node.target, OpOverload | OpOverloadPacket)
            if is_op and not str(node.target).startswith(("aten.", "prims.")):
                return False
            # Others, such as the call of a Triton kernel, refer to tables of this process.
            if isinstance(node.target, HigherOrderOperator) and node.target.name() not in _CONTROL:
                return False
            is_attribute = node.op in ("get_attr", "call_module")
            if is_attribute and not isinstance(getattr(owner, node.target, None), GraphModule):
                return False
    return True


@functools.cache
def _own_code() -> bytes:
    """Our formulas, our list of rules, and all else that goes into an entry."""
    package = Path(__file__).parent
    files = sorted([*package.rglob("*.py"), package / "rules.txt"])
    return key_of(file.read_bytes() for file in files).encode()


def _tag(module: GraphModule, inputs: Sequence[Any], options: Options) -> str:
    cuda = torch.backends.cuda
    attention = (
        cuda.flash_sdp_enabled(),
        cuda.mem_efficient_sdp_enabled(),
        cuda.cudnn_sdp_enabled(),
        cuda.math_sdp_enabled(),
        cuda.fp16_bf16_reduction_math_sdp_allowed(),
    )
    # Which inputs are weights, and the lines that errors name.
    weights = [(type(x), getattr(x, "_dynamo_static_input_type", None)) for x in inputs]
    nodes = [x for owner in _graph_modules(module) for x in owner.graph.nodes]
    places = [(node.name, node.meta.get("stack_trace")) for node in nodes]
    # What the compiler refuses may depend on the target.
    values = [*inputs, *(node.meta.get("example_value") for node in nodes)]
    gpus = {x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda}
    targets = sorted(str(options.on(gpu)["target"]) for gpu in gpus)
    # PyTorch packs int4 weights to suit the CPU's vectors.
    targets.append(torch.backends.cpu.get_cpu_capability())
    facts = torch.compiler.config.cache_key_tag, options, targets, attention, weights, places
    return key_of([_own_code(), compiler_build(), repr(facts).encode(errors="replace")])


@contextmanager
def _without_inductor() -> Iterator[None]:
    """The key also describes Inductor's code generators, which have no bearing on an entry of ours.
    These steps would import all of Inductor and hash Triton, which takes as long as tracing BERT.
    """
    with (
        mock.patch.object(codecache.CacheBase, "get_system", dict),
        mock.patch.object(codecache, "init_backend_registration", lambda: None, create=True),
        mock.patch.dict(vars(torch._inductor.config), _cache_config_serializer=None),
    ):
        yield


@contextmanager
def cached(module: GraphModule, inputs: Sequence[Any], options: Options) -> Iterator[None]:
    """For the time in which AOTAutograd works on Dynamo's graph."""
    config = torch._functorch.config
    is_wanted = options.given.get("cache", True) and options.given.get("dump_dir") is None
    # An entry holds no graph to verify with.
    if is_wanted and not options.verify and _is_cacheable(module, inputs):
        tag = torch.compiler.config.patch(cache_key_tag=_tag(module, inputs, options))
        with tag, config.patch(bundled_autograd_cache=True), _without_inductor():
            yield
    else:
        with config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
            yield
