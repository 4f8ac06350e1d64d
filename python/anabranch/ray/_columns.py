"""Arrow columns as a model's inputs, and its outputs as Arrow columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from anabranch._native import Error
from anabranch.ray._runtime import error


@dataclass(frozen=True)
class Input:
    """A tensor to feed, with what the signature says of it, and the column that it comes from."""

    key: str
    column: str
    tensor: str
    dtype: str | None = None
    shape: list[int | None] | None = None

    def refusal(self, problem: str) -> Error:
        return error("InvalidArgument", f"column '{self.column}' {problem}")

    def check_type(self, kind: Any) -> None:
        element = _element_type(kind)
        is_text = any(test(element) for test in _TEXT)
        is_number = any(test(element) for test in _NUMBERS)
        fits = {None: is_text or is_number, "string": is_text}.get(self.dtype, is_number)
        if not fits and not pa.types.is_null(element):
            wanted = self.dtype or "numbers or strings"
            raise self.refusal(f"holds {element}, but the input '{self.key}' takes {wanted}")

    def read(self, table: Any) -> NDArray[Any]:
        """The rows of its column as one array."""
        column = table[self.column].combine_chunks()
        self.check_type(column.type)
        return self._dense(column)

    def read_each(self, table: Any) -> list[NDArray[Any]]:
        """The rows of its column, which may differ in shape."""
        try:
            rows = self.read(table)
        except Error:
            # If their shapes were not the trouble, one of these fails in the same way.
            return [self.read(table.slice(row, 1))[0, ...] for row in range(len(table))]
        return [rows[row, ...] for row in range(len(rows))]

    def _dense(self, column: Any) -> NDArray[Any]:
        if column.null_count:
            raise self.refusal("has nulls; fill them in or filter those rows out")
        if pa.types.is_dictionary(column.type):
            return self._dense(column.dictionary_decode())
        if isinstance(column.type, pa.FixedShapeTensorType):
            return np.asarray(column.to_numpy_ndarray())
        if _is_list(column.type):
            lengths = np.unique(column.value_lengths().to_numpy())
            self._check_alike(len(lengths))
            elements = self._dense(column.flatten())
            return elements.reshape(len(column), lengths.max(initial=0), *elements.shape[1:])
        rows: NDArray[Any] = column.to_numpy(zero_copy_only=False)
        if rows.dtype == object and isinstance(rows[0] if len(rows) else None, np.ndarray):
            self._check_alike(len({row.shape for row in rows}))
            return np.stack(list(rows))
        return rows

    def _check_alike(self, shapes: int) -> None:
        if shapes > 1:
            raise self.refusal("has rows of different shapes; pad them, or pass batch_size=1")

    def takes_one_row(self, rows: NDArray[Any]) -> bool:
        return self.shape is not None and len(self.shape) == rows.ndim - 1

    def check_shape(self, given: tuple[int, ...]) -> None:
        wanted = given if self.shape is None else self.shape
        fits = (size in (None, actual) for size, actual in zip(wanted, given, strict=False))
        if len(wanted) != len(given) or not all(fits):
            raise self.refusal(f"gives the shape {list(given)}, but '{self.key}' takes {wanted}")


_NUMBERS = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
_TEXT = (
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    *(pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view),
    pa.types.is_fixed_size_binary,
)


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _element_type(kind: Any) -> Any:
    """Lists, dictionaries and tensors all call what they hold their `value_type`."""
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return kind


def to_column(name: str, rows: NDArray[Any] | list[NDArray[Any]]) -> Any:
    """Scalars give a plain column, numbers a tensor column, and arrays of strings nested lists."""
    from ray.data.extensions import ArrowTensorArray

    if isinstance(rows, list) and len({row.shape for row in rows}) == 1:
        rows = np.stack(rows)
    first = rows[0][None] if isinstance(rows, list) else rows
    if first.dtype.kind == "c":
        raise error("Unimplemented", f"the output '{name}' is complex, which Arrow cannot hold")
    if first.dtype.name == "bfloat16":
        wide = [row.astype(np.float32) for row in rows]
        return to_column(name, wide)
    if first.dtype == object:
        kind = pa.binary()
        for _ in range(first.ndim - 1):
            kind = pa.list_(kind)
        return pa.array([np.asarray(row, object).tolist() for row in rows], kind)
    return pa.array(rows) if first.ndim == 1 else ArrowTensorArray.from_numpy(rows)
