"""A compiled module, and its functions."""

import functools
import mmap
import os
import weakref
from typing import Any, NoReturn

from tilewright import _files, _gather, _native
from tilewright._compiler import Job
from tilewright._errors import UsageError, warn
from tilewright._importing import NamelessFile
from tilewright._operands import Parameters, ParameterSources, lend_argument, lend_updated
from tilewright._streams import Site, own_site, site_for
from tilewright._tensor import Tensor

# Modules share a device, and so its threads, its stream and its spare memory.
_devices: weakref.WeakValueDictionary[tuple[str, str, int], _native.Device]
_devices = weakref.WeakValueDictionary()


def _open_device(target: str, name: str, threads: int) -> _native.Device:
    device = _devices.get((target, name, threads))
    if device is None:
        device = _native.Device(target, name, threads, os.fsencode(_files.EMULATOR))
        _devices[target, name, threads] = device
    if device.is_emulated and name == "auto":
        warn(f"there is no {target} GPU here, so this runs on the emulator")
    return device


@functools.cache
def _gather_program(
    target: str, device: str, threads: int, bits: int, rank: int
) -> _native.Program:
    source = _gather.source(bits, rank).encode()
    image = Job(source, target).run_cached()
    return _Instance(image, target, device, threads).get()[0]


def check_destinations(path: _files.StrPath, parameters: _files.StrPath | None) -> None:
    _files.check_path("the file to save to", path)
    if parameters is not None:
        _files.check_path("the file to save the parameters to", parameters)
        if os.path.realpath(path) == os.path.realpath(parameters):
            raise UsageError("the module and its parameters each need a file of their own")


class _Instance:
    """A module's bytes, and what they become on a device once that is needed."""

    def __init__(self, image: bytes, target: str, device: str, threads: int) -> None:
        self.image = image
        # Those that an imported model came with.
        self.weights: NamelessFile | None = None
        self._device_key = (target, device, threads)
        self._loaded: dict[None, tuple[_native.Program, _native.Device, Site]] = {}

    def __reduce__(self) -> NoReturn:
        raise UsageError("a module cannot be pickled or copied; use save and tilewright.load")

    def get(
        self, parameters: Parameters | None = None
    ) -> tuple[_native.Program, _native.Device, Site]:
        """The program, its device, and that one's own stream."""
        if self._loaded:
            return self._loaded[None]
        sources = ParameterSources(parameters)
        if self.weights:
            sources.files.insert(0, ("", os.fsencode(self.weights.path)))
        device = _open_device(*self._device_key)
        site = own_site(device)
        program = _native.Program(
            self.image,
            device,
            sources.files,
            lambda scope, name: sources.find(scope, name, site),
            functools.partial(_gather_program, *self._device_key),
        )
        # Threads that race here agree on the first copy, without a lock that a fork could inherit.
        return self._loaded.setdefault(None, (program, device, site))


class Function:
    """An exported function. Several threads may call it at once."""

    __module__ = "tilewright"

    name: str
    arguments: tuple[str, ...]
    """The types, as MLIR spells them."""
    results: tuple[str, ...]
    updated: tuple[int, ...]
    """The positions of the arguments that it writes."""
    argument_names: tuple[str, ...]
    """Empty where the source gave no name."""
    result_names: tuple[str, ...]

    def __init__(
        self,
        _instance: _Instance,
        _position: int,
        _signature: "_native.Signature",
    ) -> None:
        """Not public: a module has the functions."""
        self._instance = _instance
        self._position = _position
        self.name, self.arguments, self.results, self.updated = _signature[:4]
        self.argument_names, self.result_names = _signature[4:]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Takes NumPy arrays, DLPack tensors and numbers, and writes only the `updated` ones.

        Returns the one result, a tuple of several, or None. Each is a NumPy array, or a `Tensor`
        where NumPy cannot hold it, in memory of its own.
        """
        if named:
            arguments = self._in_order(arguments, named)
        program, device, site = self._instance.get()
        if site.stream is not None:
            site = site_for(arguments, device)
        operands, afterwards = [], []
        for position, value in enumerate(arguments):
            if position in self.updated:
                operand, step = lend_updated(value, site, f"input {position} of @{self.name}")
                afterwards.append(step)
            else:
                operand = lend_argument(value, site)
            operands.append(operand)
        results = program.call(
            self._position, operands, Tensor, site.stream, site.memory, site.may_return_early
        )
        for step in afterwards:
            step()
        return results[0] if len(results) == 1 else tuple(results) or None

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = self.argument_names[len(arguments) :]
        for name in named:
            if name not in rest:
                known = ", ".join(filter(None, self.argument_names)) or "none"
                fault = "got twice the" if name in self.argument_names else "has no"
                raise UsageError(f"@{self.name} {fault} input {name!r}; its names are: {known}")
        for position, name in enumerate(rest, len(arguments)):
            if name not in named:
                raise UsageError(f"the input {name or position!r} of @{self.name} is missing")
        return *arguments, *(named[name] for name in rest)

    def __repr__(self) -> str:
        arguments, results = ", ".join(self.arguments), ", ".join(self.results)
        return f"<tilewright.Function @{self.name}({arguments}) -> ({results})>"


class Module:
    """`module(...)` calls the only function, or else `main`. `module[name]` is any function."""

    __module__ = "tilewright"

    # Python would otherwise iterate with __getitem__.
    __iter__ = None

    target: str
    functions: tuple[Function, ...]

    def __init__(self, _image: bytes, _place: str, _device: str, _threads: int) -> None:
        """Not public: `compile` and `load` make modules."""
        self.target, signatures = _native.describe(_image, os.fsencode(_place))
        self._instance = _Instance(_image, self.target, _device, _threads)
        self.functions = tuple(Function(self._instance, *each) for each in enumerate(signatures))
        self._by_name = {function.name: function for function in self.functions}

    @property
    def device(self) -> str:
        """Such as `cpu (8 threads)`. It names the emulator if that is what runs the module."""
        return self._instance.get()[1].description

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        function = self.functions[0] if len(self.functions) == 1 else self["main"]
        return function(*arguments, **named)

    def __getitem__(self, name: str) -> Function:
        if name not in self._by_name:
            exported = ", ".join(f"@{other}" for other in self._by_name) or "none"
            raise UsageError(f"there is no function @{name}; the module exports {exported}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def save(self, path: _files.StrPath, parameters: _files.StrPath | None = None) -> None:
        """Writes a `.twm` file. A failure leaves a file as it was.

        The weights that a model came with go into it, or to `parameters` as safetensors. Those that
        were given as `parameters` to `compile` or `load` are not saved.
        """
        check_destinations(path, parameters)
        image, weights = self._instance.image, self._instance.weights
        if parameters is None:
            _files.write(
                path, _native.embed(image, os.fsencode(weights.path)) if weights else image
            )
            return
        if not weights:
            raise UsageError("only a model that came with its weights can save them")
        with mmap.mmap(weights.descriptor, 0, access=mmap.ACCESS_READ) as content:
            _files.write(parameters, content)
        _files.write(path, image)

    def __repr__(self) -> str:
        return f"<tilewright.Module for {self.target}: {', '.join(self._by_name)}>"
