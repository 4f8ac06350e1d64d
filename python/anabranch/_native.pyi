from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Literal, TypeAlias, final, overload

from numpy.typing import ArrayLike, NDArray

_Path: TypeAlias = str | PathLike[str]
_Names: TypeAlias = str | Iterable[str]
_TensorInfo: TypeAlias = tuple[str, str | None, list[int | None] | None]

__version__: str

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
    def __call__(self, *values: ArrayLike, timeout: float | None = None) -> list[NDArray[Any]]: ...

@final
class Signature:
    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]: ...

def load(path: _Path, tags: _Names | None = None) -> Model: ...
def command(arguments: list[str]) -> int: ...
