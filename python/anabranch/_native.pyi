from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict, final, overload

from numpy.typing import ArrayLike, NDArray

from anabranch.ray import Cluster

_Path: TypeAlias = str | PathLike[str]
_Folders: TypeAlias = _Path | Iterable[_Path]
_Names: TypeAlias = str | Iterable[str]
_TensorInfo: TypeAlias = tuple[str, str | None, list[int | None] | None]

__version__: str

class _PlacedNode(TypedDict):
    node: str
    op: str
    dtype: str | None
    device: str

_Transfer = TypedDict(
    "_Transfer", {"node": str, "from": str, "to": str, "count": int, "bytes": int}
)

class _Placement(TypedDict):
    nodes: list[_PlacedNode]
    transfers: list[_Transfer]
    gpu_waits: int
    warnings: list[str]

class Error(Exception):
    code: str
    node: str | None

@final
class Model:
    @property
    def signatures(self) -> dict[str, dict[str, dict[str, _TensorInfo]]]: ...
    def save(self, path: _Path) -> None: ...
    def add_gradients(
        self, ys: _Names, xs: _Names, checkpoints: int | None = None, *, seeds: _Names | None = None
    ) -> list[str]: ...
    def functionalize(self, keep: _Names | None = None) -> Model: ...
    def lower(self, keep: _Names | None = None) -> Model: ...
    def optimize(self, keep: _Names | None = None) -> Model: ...
    def freeze(self, keep: _Names | None = None) -> Model: ...

@final
class Session:
    def __new__(
        cls,
        model: Model,
        engine: Literal["native", "interpreter"] = "native",
        device: Literal["cpu", "gpu"] = "cpu",
        threads: int | None = None,
        *,
        max_call_depth: int | None = None,
        profile: bool = False,
        strict: bool = False,
        ignore_devices: bool = False,
        allow_files: _Folders | None = None,
        cluster: Cluster | None = None,
    ) -> Session: ...
    @overload
    def run(  # type: ignore[overload-overlap]
        self,
        fetches: str,
        feeds: Mapping[str, ArrayLike] | None = None,
        targets: _Names | None = None,
        *,
        timeout: float | None = None,
    ) -> NDArray[Any]: ...
    @overload
    def run(
        self,
        fetches: Iterable[str],
        feeds: Mapping[str, ArrayLike] | None = None,
        targets: _Names | None = None,
        *,
        timeout: float | None = None,
    ) -> list[NDArray[Any]]: ...
    def compile(
        self, fetches: _Names, feeds: _Names | None = None, targets: _Names | None = None
    ) -> Call: ...
    def signature(self, name: str = "serving_default") -> Signature: ...

@final
class Call:
    @property
    def fallbacks(self) -> list[str]: ...
    def profile(self) -> str: ...
    def placement(self) -> _Placement: ...
    def __call__(self, *values: ArrayLike, timeout: float | None = None) -> list[NDArray[Any]]: ...

@final
class Signature:
    def placement(self) -> _Placement: ...
    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]: ...

@final
class Stop:
    def trigger(self) -> None: ...

@final
class Task:
    def __new__(
        cls,
        model: Model,
        index: int,
        tasks: int,
        *,
        engine: Literal["native", "interpreter"] = "native",
        device: Literal["cpu", "gpu"] = "cpu",
        threads: int | None = None,
        max_call_depth: int | None = None,
        profile: bool = False,
        strict: bool = False,
        ignore_devices: bool = False,
        allow_files: _Folders | None = None,
    ) -> Task: ...
    @property
    def session(self) -> Session: ...
    def run(
        self,
        fetches: _Names,
        feeds: _Names,
        values: Sequence[ArrayLike],
        targets: _Names,
        send: Callable[[int, int, bytes], object],
        receive: Callable[[int, float], bytes | None],
        stop: Stop,
    ) -> list[NDArray[Any] | None]: ...

def load(
    path: _Path, tags: _Names | None = None, *, allow_files: _Folders | None = None
) -> Model: ...
def command(arguments: list[str]) -> int: ...

_Body = Callable[[list[Item]], list[Item]]

@final
class Item:
    def __new__(cls, value: Any, dtype: str, borrow: bool) -> Item: ...
    @property
    def type(self) -> str: ...
    @property
    def layout(self) -> Any: ...
    @property
    def is_traced(self) -> bool: ...
    @property
    def is_differentiated(self) -> bool: ...
    @property
    def is_known(self) -> bool: ...
    def numpy(self) -> NDArray[Any]: ...
    def variable(self, name: str) -> Item: ...
    def assign(self, content: Item) -> None: ...
    def stop_gradient(self) -> Item: ...

@final
class Traced:
    def __new__(cls, f: _Body, args: list[Item]) -> Traced: ...
    @property
    def is_lasting(self) -> bool: ...
    def replaces(self, later: Traced, f: _Body) -> bool: ...
    def compile(
        self, interpreted: bool, strict: bool, threads: int | None, flushes_subnormals: bool
    ) -> Compiled: ...
    def __call__(self, args: list[Item]) -> list[Item]: ...

@final
class Compiled:
    def __new__(
        cls,
        f: _Body,
        examples: list[Item],
        interpreted: bool,
        strict: bool,
        threads: int | None,
        flushes_subnormals: bool,
    ) -> Compiled: ...
    @staticmethod
    def placement(all: list[Compiled]) -> _Placement: ...
    def __call__(self, args: list[Item]) -> list[Item]: ...

@final
class Pullback:
    def __call__(self, cotangents: list[Item]) -> list[Item]: ...

@final
class Tracer:
    @staticmethod
    def is_tracing() -> bool: ...
    @staticmethod
    def is_staging() -> bool: ...
    @staticmethod
    def derivative_order() -> int: ...
    @staticmethod
    def device() -> str: ...
    @staticmethod
    def enter_device(name: str) -> str: ...
    @staticmethod
    def set_device(name: str) -> None: ...
    @staticmethod
    def prim(name: str, args: list[Item]) -> list[Item]: ...
    @staticmethod
    def op(name: str, args: list[Item], attrs: list[tuple[str, bool | str]]) -> list[Item]: ...
    @staticmethod
    def switch(index: Item, branches: Sequence[_Body]) -> list[Item]: ...
    @staticmethod
    def while_loop(
        cond: _Body, body: _Body, inits: list[Item], checkpoints: int | None
    ) -> list[Item]: ...
    @staticmethod
    def scan(
        body: _Body,
        inits: list[Item],
        xs: list[Item],
        length: int | None,
        reverse: bool,
        checkpoints: int | None,
    ) -> list[Item]: ...
    @staticmethod
    def vmap(f: _Body, xs: list[Item]) -> list[Item]: ...
    @staticmethod
    def check(holds: Item, message: str, data: _Body) -> None: ...
    @staticmethod
    def derive(
        f: Callable[[list[Item]], tuple[list[Item], list[Item]]],
        xs: list[Item],
        seeds: list[Item] | None,
        forward: bool,
    ) -> list[Item]: ...
    @staticmethod
    def vjp(f: _Body, xs: list[Item]) -> tuple[list[Item], Pullback]: ...
    @staticmethod
    def custom_inputs(args: list[Item]) -> list[Item]: ...
    @staticmethod
    def custom_vjp(outputs: list[Item], inputs: list[Item], backward: _Body) -> list[Item]: ...
    @staticmethod
    def export(
        f: Callable[[list[Item]], tuple[list[Item], list[str]]],
        names: list[str],
        examples: list[Item],
    ) -> Model: ...
