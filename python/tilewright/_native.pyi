from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

version: str

_Words = tuple[str, ...]
# A function's name, types, updated arguments' positions, and its arguments' and results' names.
Signature = tuple[str, _Words, _Words, tuple[int, ...], _Words, _Words]

def describe(image: bytes, place: bytes, /) -> tuple[str, list[Signature]]:
    """A module's target and functions."""

def embed(image: bytes, parameters: bytes, /) -> bytes:
    """The module, with the parameters in that file as constants."""

def importer_of(content: bytes, name: bytes, /) -> tuple[str, str, str] | None:
    """The fields of an `Importer`."""

class Device:
    def __init__(self, target: str, name: str, threads: int, emulator: bytes, /) -> None: ...
    @property
    def description(self) -> str: ...
    @property
    def is_emulated(self) -> bool: ...
    @property
    def dlpack_device(self) -> tuple[int, int]: ...
    @property
    def stream(self) -> int | None:
        """None unless this is a GPU that other libraries can use too."""

class Result:
    @property
    def shape(self) -> list[int]: ...
    @property
    def element(self) -> tuple[int, int]:
        """DLPack's type code, and the bits."""
    @property
    def device(self) -> tuple[int, int]: ...
    @property
    def stream(self) -> int | None: ...
    def share_with(self, stream: int | None, waits: bool, /) -> None:
        """Orders that stream after the result's work. Without one, the host `waits`, or nobody."""
    def download(self) -> Result: ...
    def widened(self) -> Result:
        """Small floats in host memory, as float32."""
    def as_numpy(self) -> NDArray[Any]: ...
    def as_dlpack(self) -> Any: ...

class TorchMemory:
    def __init__(self, library: bytes, gpu: int | None, /) -> None: ...

class Program:
    def __init__(
        self,
        image: bytes,
        device: Device,
        files: Sequence[tuple[str, bytes]],
        find_parameter: Callable[[str, str], object],
        find_gather: Callable[[int, int], Program],
        /,
    ) -> None: ...
    def call(
        self,
        position: int,
        arguments: list[object],
        wrap: Callable[[Result], object],
        stream: int | None,
        memory: TorchMemory | None,
        may_return_early: bool,
        /,
    ) -> list[Any]:
        """Results that NumPy cannot hold go through `wrap`."""
    def reword_checks(self, change: Callable[[str], str], /) -> None:
        """Changes the lines that are printed when a failed check stops a GPU's stream."""

class TorchCall:
    def __init__(
        self,
        program: Program,
        memory: TorchMemory,
        inputs: Sequence[tuple[int, Sequence[int]]],
        outputs: Sequence[tuple[str, Sequence[int]]],
        hooks: object,
        /,
    ) -> None: ...
    def __call__(self, values: tuple[Any, ...], /) -> list[Any]: ...
