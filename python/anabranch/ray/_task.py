"""The actor that holds one task of a session: its variables, and its parts of every run."""

import collections
import itertools
import threading
from typing import Any

import ray

from anabranch import _native
from anabranch.ray._runtime import error, lost

JOB = "/job:worker/task:"
MAX_UNCHECKED = 256
"""How many messages a task sends before it looks whether they arrived."""

Request = tuple[list[str], list[str], list[str]]
"""The names of the fetches, the feeds and the targets."""


class _Run:
    """One run's messages, which are numbered because Ray does not keep a threaded actor's order."""

    def __init__(self, number: int, peers: list[Any]) -> None:
        self.number, self.stop, self._peers = number, _native.Stop(), peers
        self._changed = threading.Condition()
        self._inbox: dict[tuple[int, int], bytes] = {}
        self._sent: dict[tuple[int, int], Any] = collections.defaultdict(itertools.count)
        self._received: dict[int, int] = collections.defaultdict(int)
        self._in_flight: dict[Any, int] = {}

    def send(self, task: int, channel: int, payload: bytes) -> None:
        key = channel, next(self._sent[task, channel])
        ref = self._peers[task].deliver.remote(self.number, key, payload)
        with self._changed:
            self._in_flight[ref] = task
        if len(self._in_flight) > MAX_UNCHECKED:
            self.confirm(wait=False)

    def deliver(self, key: tuple[int, int], payload: bytes) -> None:
        with self._changed:
            self._inbox[key] = payload
            self._changed.notify_all()

    def receive(self, channel: int, seconds: float) -> bytes | None:
        key = channel, self._received[channel]
        with self._changed:
            if self._changed.wait_for(lambda: key in self._inbox, seconds):
                self._received[channel] += 1
                return self._inbox.pop(key)
        self.confirm(wait=False)
        return None

    def confirm(self, wait: bool) -> None:
        """Fails if a message did not arrive, since its receiver would wait for ever."""
        with self._changed:
            refs = list(self._in_flight)
        ready = (
            ray.wait(refs, num_returns=len(refs), timeout=None if wait else 0)[0] if refs else []
        )
        with self._changed:
            settled = [(ref, self._in_flight.pop(ref)) for ref in ready if ref in self._in_flight]
        for ref, task in settled:
            try:
                ray.get(ref)
            except ray.exceptions.RayError as failure:
                raise lost(f"{JOB}{task}", failure) from None


@ray.remote(concurrency_groups={"work": 1, "questions": 1})
class Task:
    """A run has a thread to itself, so that messages arrive while it computes or waits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current = _Run(-1, [])
        self._seen: set[int] = set()

    @ray.method(concurrency_group="work")
    def open(self, model: Any, index: int, peers: list[Any], options: dict[str, Any]) -> None:
        self._task, self._peers = _native.Task(model, index, len(peers), **options), peers

    @ray.method(concurrency_group="questions")
    def ask(self, request: Request, attribute: str) -> Any:
        found = getattr(self._task.session.compile(*request), attribute)
        return found() if callable(found) else found

    @ray.method(concurrency_group="work")
    def run(self, number: int, request: Request, values: tuple[Any, ...]) -> Any:
        """An array or None for each fetch, and the warnings, if this request is new."""
        fetches, feeds, targets = request
        if (run := self._numbered(number)) is None:
            raise error("Cancelled", "a later run has begun")
        results = self._task.run(fetches, feeds, values, targets, run.send, run.receive, run.stop)
        run.confirm(wait=True)
        is_new = (key := hash(repr(request))) not in self._seen
        self._seen.add(key)
        return results, self.ask(request, "placement")["warnings"] if is_new else []

    def deliver(self, number: int, key: tuple[int, int], payload: bytes) -> None:
        if run := self._numbered(number):
            run.deliver(key, payload)

    def cancel(self, number: int) -> None:
        if run := self._numbered(number):
            run.stop.trigger()

    def _numbered(self, number: int) -> _Run | None:
        """A message may come before its run has begun here, or after it has failed."""
        with self._lock:
            if number > self._current.number:
                self._current.stop.trigger()
                self._current = _Run(number, self._peers)
            return self._current if number == self._current.number else None
