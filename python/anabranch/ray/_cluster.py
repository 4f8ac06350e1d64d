"""A session whose tasks are Ray actors.

Every task compiles the same request and runs its own parts, and values go straight from one to
another. The driver only starts a run, collects its results, and stops the rest when one fails.
"""

import copy
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import numpy as np
import ray
from numpy.typing import ArrayLike, NDArray

from anabranch._native import Error, Model
from anabranch.ray._runtime import Deadline, connect, error, gather, positive
from anabranch.ray._task import JOB, Request, Task

Names = str | Iterable[str]

# A task that reserved a core would keep a second session waiting for ever on a small cluster. It
# asks for a little memory because Ray places an actor that asks for nothing at random.
ACTOR_OPTIONS = {"num_cpus": 0, "memory": 1 << 20, "scheduling_strategy": "SPREAD"}


class Cluster:
    """The tasks `/job:worker/task:0` and up, for `anabranch.Session(model, cluster=...)`.

    Each session gets its own actors, which end when it is dropped or the cluster is closed.
    `actor_options`, such as `num_cpus` or `num_gpus`, go to Ray for each of them.
    """

    def __init__(
        self,
        workers: int = 2,
        address: str | None = None,
        *,
        actor_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._workers = positive("workers", workers)
        self._options = {**ACTOR_OPTIONS, **(actor_options or {})}
        # A task that came back would have lost its variables, and a run must not happen twice.
        self._options.update(max_restarts=0, max_task_retries=0)
        self._sessions: weakref.WeakSet[_Tasks] = weakref.WeakSet()
        self._address = address
        connect(address)

    def close(self) -> None:
        """Ends the actors of every session opened so far."""
        for tasks in list(self._sessions):
            tasks.close(error("FailedPrecondition", "the session's cluster has been closed"))

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Cluster(workers={self._workers})"

    def _open(self, model: Model, options: dict[str, Any]) -> "Session":
        connect(self._address)
        actor = Task.options(**self._options)  # type: ignore[attr-defined]
        tasks = _Tasks([actor.remote() for _ in range(self._workers)])
        self._sessions.add(tasks)
        tasks.open(model, options)
        return Session(tasks, model.signatures)


class _Tasks:
    """The actors of one session."""

    def __init__(self, actors: list[Any]) -> None:
        self._actors, self._numbers, self._turn = actors, itertools.count(), threading.Lock()
        self._closed: Error | None = None
        self._warned: set[str] = set()
        # The actors hold each other's handles, so Ray never finds them unused.
        self._kill = weakref.finalize(
            self, _kill, actors, ray.get_runtime_context().get_worker_id()
        )

    def open(self, model: Model, options: dict[str, Any]) -> None:
        shared, peers = ray.put(model), self._actors
        try:
            self._each(lambda actor: actor.open.remote(shared, peers.index(actor), peers, options))
        except BaseException:
            self._kill()
            raise

    def close(self, reason: Error) -> None:
        self._closed = self._closed or reason
        self._kill()

    def ask(self, request: Request, attribute: str) -> list[Any]:
        return self._each(lambda actor: actor.ask.remote(request, attribute))

    def run(self, request: Request, values: tuple[Any, ...], timeout: float | None) -> list[Any]:
        deadline = Deadline(timeout)
        while not self._turn.acquire(timeout=deadline.left() or -1):
            pass
        number = next(self._numbers)
        try:
            parts = self._each(lambda actor: actor.run.remote(number, request, values), deadline)
        except BaseException:
            for actor in [] if self._closed else self._actors:
                actor.cancel.remote(number)
            raise
        finally:
            self._turn.release()
        arrays, notices = zip(*parts, strict=True)
        for warning in itertools.chain(*notices):
            if warning not in self._warned:
                self._warned.add(warning)
                warnings.warn(warning, RuntimeWarning, stacklevel=3)
        # What Ray hands over is read-only.
        return [np.array(next(x for x in it if x is not None)) for it in zip(*arrays, strict=True)]

    def _each(self, start: Callable[[Any], Any], deadline: Deadline | None = None) -> list[Any]:
        try:
            if self._closed is None:
                return gather([start(it) for it in self._actors], deadline or Deadline(None), JOB)
        except Error as failure:
            if failure.code != "Unavailable":
                raise
            self.close(error("Unavailable", f"{failure}; open a new session"))
        raise copy.copy(cast(Error, self._closed))


def _kill(actors: list[Any], driver: str) -> None:
    """After `ray.shutdown` they are gone already, and `ray.kill` would start a new Ray."""
    if ray.is_initialized() and ray.get_runtime_context().get_worker_id() == driver:
        for actor in actors:
            ray.kill(actor)


def _listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class Session:
    """What `anabranch.Session` gives for a cluster. It has the same methods."""

    def __init__(self, tasks: _Tasks, signatures: dict[str, Any]) -> None:
        self._tasks, self._signatures = tasks, signatures

    def run(
        self,
        fetches: Names,
        feeds: Mapping[str, ArrayLike] | None = None,
        targets: Names | None = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        call = Call(self._tasks, (_listed(fetches), list(feeds or ()), _listed(targets)))
        arrays = call(*(feeds or {}).values(), timeout=timeout)
        return arrays[0] if isinstance(fetches, str) else arrays

    def compile(
        self, fetches: Names, feeds: Names | None = None, targets: Names | None = None
    ) -> "Call":
        request = _listed(fetches), _listed(feeds), _listed(targets)
        # A wrong name is reported now, as it is in one process.
        self._tasks.ask(request, "fallbacks")
        return Call(self._tasks, request)

    def signature(self, name: str = "serving_default") -> "Signature":
        if name not in self._signatures:
            choices = sorted(self._signatures)
            raise error("NotFound", f"the model has no signature '{name}'; it has {choices}")
        inputs, outputs = (self._signatures[name][side] for side in ("inputs", "outputs"))
        call = self.compile([it[0] for it in outputs.values()], [it[0] for it in inputs.values()])
        return Signature(call, list(inputs), list(outputs))


class Call:
    """A compiled function from the values of its feeds to those of its fetches."""

    def __init__(self, tasks: _Tasks, request: Request) -> None:
        self._tasks, self._request = tasks, request

    def __call__(self, *values: ArrayLike, timeout: float | None = None) -> list[NDArray[Any]]:
        if len(values) != len(feeds := self._request[1]):
            problem = f"the call takes values for {feeds}, but got {len(values)}"
            raise error("InvalidArgument", problem)
        return self._tasks.run(self._request, values, timeout)

    @property
    def fallbacks(self) -> list[str]:
        return list(dict.fromkeys(itertools.chain(*self._tasks.ask(self._request, "fallbacks"))))

    def explain(self) -> list[str]:
        return list(dict.fromkeys(itertools.chain(*self._tasks.ask(self._request, "explain"))))

    def profile(self) -> str:
        tables = self._tasks.ask(self._request, "profile")
        return "\n".join(f"{JOB}{index}\n{table}" for index, table in enumerate(tables))

    def placement(self) -> dict[str, Any]:
        reports = self._tasks.ask(self._request, "placement")

        def union(key: str) -> list[Any]:
            return list({repr(it): it for report in reports for it in report[key]}.values())

        waits = sum(report["gpu_waits"] for report in reports)
        return {key: union(key) for key in ("nodes", "transfers", "warnings")} | {
            "gpu_waits": waits
        }


class Signature:
    """A function from a signature's inputs, by keyword, to a dict of its outputs."""

    def __init__(self, call: Call, inputs: list[str], outputs: list[str]) -> None:
        self._call, self._inputs, self._outputs = call, inputs, outputs

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        if unknown := inputs.keys() - self._inputs:
            problem = f"the signature has no input '{min(unknown)}'; it takes {self._inputs}"
            raise error("InvalidArgument", problem)
        # An input that is left out falls to its placeholder's default, or its error.
        fetches, tensors, _ = self._call._request
        feeds = {
            it: inputs[key] for key, it in zip(self._inputs, tensors, strict=True) if key in inputs
        }
        arrays = Call(self._call._tasks, (fetches, list(feeds), []))(*feeds.values())
        return dict(zip(self._outputs, arrays, strict=True))

    def explain(self) -> list[str]:
        return self._call.explain()

    def placement(self) -> dict[str, Any]:
        return self._call.placement()
