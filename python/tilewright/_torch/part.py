"""Runs an FX graph of functional ATen ops as one compiled module."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule

from tilewright import _native
from tilewright._errors import Error, UsageError
from tilewright._module import Module
from tilewright._source import compile_source, load_image
from tilewright._streams import torch_memory
from tilewright._torch import scope, tf32
from tilewright._torch.dialect import PARAMETER_SCOPE
from tilewright._torch.layouts import inverse, meta, transposition
from tilewright._torch.options import Options
from tilewright._torch.outputs import Outputs
from tilewright._torch.weights import Call, Snapshots
from tilewright._torch.writer import Source


def device_of(module: GraphModule) -> torch.device:
    """The accelerator, if the graph has one: PyTorch keeps scalars on the CPU even then."""
    values = torch.utils._pytree.tree_leaves([meta(node) for node in module.graph.nodes])
    devices = {x.device for x in values if isinstance(x, torch.Tensor) and not x.is_cpu}
    if len(devices) > 1 or any(device.type != "cuda" for device in devices):
        names = " and ".join(sorted(map(str, devices)))
        raise UsageError(
            f"Tilewright runs a graph on the CPU or on one GPU, but this one is on {names}"
        )
    return devices.pop() if devices else torch.device("cpu")


def _dense(value: Any, order: list[int] | None, device: torch.device) -> Any:
    """The input in its memory order. It is copied only if it has gaps or lies elsewhere."""
    value = value.detach()
    if value.is_complex():
        value = torch.view_as_real(value.resolve_conj())
    # These two stand for other values than their memory holds.
    if value.is_neg() or value._is_zerotensor():
        value = value.clone()
    return (value.permute(order) if order else value).to(device).contiguous()


def _layout(value: Any) -> tuple[str, list[int]]:
    """A result's dtype and memory order. A complex tensor comes as pairs, and a number has none."""
    if not isinstance(value, torch.Tensor):
        return "", []
    dtype = value.dtype.to_real() if value.is_complex() else value.dtype
    return str(dtype).removeprefix("torch."), transposition(value) or []


class Hooks:
    """What the native call asks of PyTorch. An `index` is among the module's arguments."""

    tensor_type = torch.Tensor
    adopt = staticmethod(torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs)

    def __init__(
        self, module: Module, orders: list[list[int] | None], device: torch.device, is_guarded: bool
    ) -> None:
        self._module, self._orders, self._device = module, orders, device
        # A PyTorch without GPUs lacks it.
        self.current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        # Asking a tensor whether it is negated costs more than all the rest. Dynamo's guards have
        # asked that of the weights.
        self.trusted_type = torch.nn.Parameter if is_guarded else None

    def make_dense(self, value: torch.Tensor, index: int) -> Any:
        return _dense(value, self._orders[index], self._device)

    def write_back(self, value: torch.Tensor, dense: torch.Tensor, index: int) -> None:
        """AOTAutograd counts the write, so this must not."""
        order = self._orders[index]
        value.data.copy_(dense.permute(inverse(order)) if order else dense)


class Part:
    """Holds nothing of the graph, and can be pickled without what it has compiled and loaded."""

    def __init__(
        self,
        module: GraphModule,
        source: Source,
        outputs: Outputs,
        options: Options,
        is_shared: bool,
    ) -> None:
        self._device = device_of(module)
        inputs = [meta(node) for node in module.graph.find_nodes(op="placeholder")]
        self._orders = [transposition(value) for value in inputs]
        self._has_negated_input = any(isinstance(x, torch.Tensor) and x.is_neg() for x in inputs)
        self._source = source
        self._outputs = outputs.glue
        self._layouts = [_layout(meta(node)) for node in outputs.computed]
        self._options = options
        self._is_shared = is_shared
        is_for_gpu = self._device.type != "cpu" or options.given.get("target", "cpu") != "cpu"
        self._tf32 = tf32.switch_for(module) if is_for_gpu and "tf32" not in options.given else None
        self._start()

    def _start(self) -> None:
        self._settings = self._options.on(self._device)
        if self._tf32:
            self._settings["tf32"] = self._tf32()
        # This part under other settings of that switch.
        self._variants: dict[str, Part] = {}
        self._image: bytes | None = None
        self._snapshots = Snapshots()
        # Set if every call uses the same loaded module.
        self._call: Call | None = None

    def __getstate__(self) -> dict[str, Any]:
        made = "_settings", "_variants", "_image", "_snapshots", "_call"
        return vars(self) | dict.fromkeys(made)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def __call__(self, *inputs: Any) -> Any:
        if self._tf32 and (allowed := self._tf32()) != self._settings["tf32"]:
            if allowed not in self._variants:
                self._variants[allowed] = copy.copy(self)
            return self._variants[allowed](*inputs)
        results = []
        if not self._source.is_empty:
            call = self._call or self.load(inputs)
            try:
                results = call(inputs)
            except Error as error:
                raise self._source.explain(error) from None
        return self._outputs.run(inputs, results) if self._outputs else results

    def compile(self, images: dict[Any, bytes]) -> bytes:
        """The module's bytes. `images` has those of other parts, which may be the same."""
        if self._image is None:
            key = self._source.text, self._device
            if key not in images:
                images[key] = compile_source(self._source.text, **self._settings)._instance.image
            self._image = images[key]
        return self._image

    def load(self, inputs: Sequence[Any]) -> Call:
        """Compiles and loads, unless that has been done. Needs inputs as far as the last weight."""
        packed = [inputs[i] for i in self._source.parameters]
        owner = scope.current() if packed and self._is_shared else None
        call = self._snapshots.get(owner or self, packed, partial(self._load, inputs))
        if not packed:
            self._call = call
        return call

    def _load(self, inputs: Sequence[Any]) -> Call:
        source, orders = self._source, self._orders
        tensors = {str(i): _dense(inputs[i], orders[i], self._device) for i in source.parameters}
        tensors |= {
            key: x.detach().to(self._device).contiguous() for key, x in source.constants.items()
        }
        device, threads = self._settings.get("device", "auto"), self._settings.get("threads")
        try:
            module = load_image(self.compile({}), "", device, threads, {PARAMETER_SCOPE: tensors})
        except Error as error:
            raise source.explain(error) from None
        is_guarded = self._is_shared and not self._has_negated_input
        program = module._instance.get()[0]
        program.reword_checks(lambda line: str(source.explain(Error(line))))
        return _native.TorchCall(
            program,
            torch_memory(self._device.index if self._device.type == "cuda" else None),
            [(i, orders[i] or []) for i in source.arguments],
            self._layouts,
            Hooks(module, [orders[i] for i in source.arguments], self._device, is_guarded),
        )
