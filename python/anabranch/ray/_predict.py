"""A model over every row of a Ray Dataset.

The work runs as Ray Data's tasks, not on a pool of actors: tasks fuse with the write, hold no core
while they wait, and reuse their processes, each of which opens the model once.
"""

import functools
import math
import os
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import ray
from numpy.typing import NDArray

from anabranch._native import Model, Session, load
from anabranch.ray._columns import Input, to_column
from anabranch.ray._runtime import connect, error, positive

Path = str | os.PathLike[str]
Run = Callable[..., list[NDArray[Any]]]

MAX_OPEN = 4
"""How many jobs' sessions a worker keeps, since one pipeline may hold several models."""
SINGLE_ROWS = 256
"""How many rows count as a batch in sizing a task, if the model takes them one at a time."""


def predict(
    dataset: "ray.data.Dataset | Path | Sequence[Path]",
    model: Model | Path,
    signature: str = "serving_default",
    *,
    feeds: Mapping[str, str] | None = None,
    fetches: Mapping[str, str] | None = None,
    keep: Iterable[str] | None = None,
    batch_size: int | None = 1024,
    workers: int | None = None,
    threads: int = 1,
    allow_files: Path | Iterable[Path] = (),
    address: str | None = None,
) -> "ray.data.Dataset":
    """A lazy dataset of the rows of `dataset`, in order, each with the model's outputs added.

    `dataset` may be the path of Parquet files. Each input is read from the column of its name,
    unless `feeds` gives another for it, and `fetches` gives the output for each new column; both
    also take the names of tensors. `keep` lists the columns to pass through, by default all.
    With `batch_size=None` the model gets one row at a time, with no batch axis.
    `allow_files` grants folders on every worker, as it does for a `Session`.
    """
    for name, number in {"batch_size": batch_size, "workers": workers, "threads": threads}.items():
        if number is not None:
            positive(name, number)
    listed = [allow_files] if isinstance(allow_files, str | os.PathLike) else allow_files
    folders = tuple(os.fspath(it) and os.path.abspath(it) for it in listed)
    model = model if isinstance(model, Model) else load(model, allow_files=folders)
    inputs, outputs = _bind(model, signature, feeds, fetches)
    # A wrong name is reported now, not from a worker.
    trial = Session(model, "interpreter", allow_files=folders)
    trial.compile(outputs.values(), [it.tensor for it in inputs])

    connect(address)
    # Counting any other dataset would run it.
    is_counted = isinstance(dataset, ray.data.dataset.MaterializedDataset)
    if not isinstance(dataset, ray.data.Dataset):
        dataset, is_counted = _read(dataset), True
    kept = None if keep is None else [keep] if isinstance(keep, str) else list(keep)
    if (schema := dataset.schema()) is not None:
        _check_columns(dict(zip(schema.names, schema.types, strict=True)), inputs, outputs, kept)

    cores = int(ray.cluster_resources().get("CPU", 1))
    tasks = workers or max(1, cores // threads)
    rows = _rows_per_task(dataset.count() if is_counted else None, tasks, batch_size or SINGLE_ROWS)
    dataset = dataset.repartition(target_num_rows_per_block=rows)
    dataset.context.execution_options.preserve_order = True
    if 2 * tasks * threads > cores:
        # Ray would hold cores back for reading and writing, and leave them idle most of the time.
        dataset.context.op_resource_reservation_enabled = False
    job = _Job(ray.put(pickle.dumps(model)), threads, folders, inputs, outputs, kept, batch_size)
    return dataset.map_batches(
        job.predict,
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(workers),
        num_cpus=threads,
    )


def _read(paths: Path | Sequence[Path]) -> Any:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    # Ray's newer reader starts eight processes to read the footers, for every count and every run.
    context = ray.data.DataContext.get_current()
    with mock.patch.object(context, "use_datasource_v2", False, create=True):
        return ray.data.read_parquet([os.fspath(path) for path in listed])


def _rows_per_task(count: int | None, tasks: int, batch: int) -> int:
    """Ray sizes blocks by their bytes, so a few megabytes of slow rows would be a single task."""
    if count is None:
        return 4 * batch
    rows = max(1, math.ceil(count / (4 * tasks)))
    return min(rows // batch, 32) * batch or rows


def _bind(
    model: Model, name: str, feeds: Mapping[str, str] | None, fetches: Mapping[str, str] | None
) -> tuple[list[Input], dict[str, str]]:
    """What to feed, and the tensor for each new column."""
    signatures, columns = model.signatures, dict(feeds or {})
    if name not in signatures and not (feeds and fetches):
        choices = f"choose from {sorted(signatures)}" if signatures else "give feeds and fetches"
        raise error("NotFound", f"the model has no signature '{name}'; {choices}")
    declared = signatures.get(name, {"inputs": {}, "outputs": {}})
    inputs = [
        Input(key, columns.pop(key, columns.pop(info[0], key)), *info)
        for key, info in declared["inputs"].items()
    ]
    inputs += [Input(tensor, column, tensor) for tensor, column in columns.items()]
    outputs = {key: info[0] for key, info in declared["outputs"].items()}
    if fetches is not None:
        outputs = {column: outputs.get(key, key) for column, key in fetches.items()}
    if not inputs or not outputs:
        raise error("InvalidArgument", "predict needs at least one input and one output")
    return inputs, outputs


def _check_columns(
    types: Mapping[str, Any], inputs: list[Input], outputs: Iterable[str], kept: list[str] | None
) -> None:
    needed = {it.column: f"for the input '{it.key}'" for it in inputs}
    for column, purpose in (dict.fromkeys(kept or (), "to keep") | needed).items():
        if column not in types:
            problem = f"the dataset has no column '{column}' {purpose}; it has {list(types)}"
            raise error("InvalidArgument", problem)
    for it in inputs:
        if isinstance(types[it.column], pa.DataType):
            it.check_type(types[it.column])
    for column in outputs:
        if column in (types if kept is None else kept):
            raise error(
                "InvalidArgument",
                f"the output '{column}' would replace a column; rename it with fetches, or leave"
                " the column out of keep",
            )


@functools.lru_cache(MAX_OPEN)
def _session(model: Any, threads: int, folders: tuple[str, ...]) -> Session:
    return Session(pickle.loads(ray.get(model)), threads=threads, allow_files=folders)


@dataclass(frozen=True)
class _Job:
    model: Any
    """A reference to its pickle, which a worker fetches only once."""
    threads: int
    folders: tuple[str, ...]
    inputs: list[Input]
    outputs: dict[str, str]
    kept: list[str] | None
    batch_size: int | None

    def predict(self, table: Any) -> Any:
        types = dict(zip(table.column_names, table.schema.types, strict=True))
        _check_columns(types, self.inputs, self.outputs, self.kept)
        session = _session(self.model, self.threads, self.folders)
        run = session.compile(self.outputs.values(), [it.tensor for it in self.inputs])
        first = table.slice(0, 1)
        if self.batch_size is None or all(it.takes_one_row(it.read(first)) for it in self.inputs):
            results = self._by_row(run, table)
        else:
            results = self._by_batch(run, table, self.batch_size)
        passed = table if self.kept is None else table.select(self.kept)
        columns = [to_column(*pair) for pair in zip(self.outputs, results, strict=True)]
        return pa.table([*passed.columns, *columns], [*passed.column_names, *self.outputs])

    def _checked(self, run: Run, values: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        for it, value in zip(self.inputs, values, strict=True):
            it.check_shape(value.shape)
        return run(*values)

    def _by_row(self, run: Run, table: Any) -> list[Any]:
        rows = zip(*(it.read_each(table) for it in self.inputs), strict=True)
        return [list(it) for it in zip(*(self._checked(run, row) for row in rows), strict=True)]

    def _by_batch(self, run: Run, table: Any, size: int) -> list[Any]:
        fixed = next((it.shape[0] for it in self.inputs if it.shape and it.shape[0]), None)
        step, batches = fixed or size, []
        for start in range(0, len(table), step):
            values = [it.read(table.slice(start, step)) for it in self.inputs]
            length = len(values[0])
            if fixed and length < fixed:
                # Copies of a real row, since zeros might fail or loop for ever.
                values = [x[np.minimum(np.arange(fixed), length - 1)] for x in values]
            results = self._checked(run, values)
            for name, result in zip(self.outputs, results, strict=True):
                if result.shape[:1] != values[0].shape[:1]:
                    raise error(
                        "InvalidArgument",
                        f"the output '{name}' has the shape {list(result.shape)} for"
                        f" {len(values[0])} rows; each output needs one entry for each row",
                    )
            batches.append([result[:length] for result in results])
        return [_joined(parts) for parts in zip(*batches, strict=True)]


def _joined(parts: Sequence[NDArray[Any]]) -> Any:
    if len({part.shape[1:] for part in parts}) > 1:
        return [row for part in parts for row in part]
    return np.concatenate(parts)
