"""Reaching Ray, waiting on it, and its failures as ours."""

import math
import operator
import os
import re
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any
from unittest import mock

import ray

from anabranch._native import Error

CONNECT_SECONDS = 10

_connecting = threading.Lock()


def error(code: str, message: str) -> Error:
    made = Error(message)
    made.code = code
    return made


def positive(name: str, number: int) -> int:
    if operator.index(number) < 1:
        raise error("InvalidArgument", f"{name} must be at least 1, not {number}")
    return number


def connect(address: str | None) -> None:
    """Stays with the Ray that this process has, or else joins one, or else starts one."""
    with _connecting:
        if ray.is_initialized():
            return _refuse_other(address)
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        if address == "local":
            return _start()
        try:
            if direct := re.fullmatch(r"\[?([^/\]]+)\]?:(\d{1,5})", address):
                # Ray itself would keep trying a wrong address for many minutes.
                socket.create_connection((direct[1], int(direct[2])), CONNECT_SECONDS).close()
            ray.init(address)
        except OSError as cause:
            raise error("Unavailable", f"no Ray cluster answers at {address}: {cause}") from cause


def _refuse_other(address: str | None) -> None:
    if address in (None, "auto", "local") or "://" in address:
        return
    current = ray.get_runtime_context().gcs_address
    if ray._private.services.canonicalize_bootstrap_address(address) != current:
        raise error(
            "FailedPrecondition",
            f"cannot join {address}: this process already uses the Ray at {current}",
        )


def _start() -> None:
    """A Ray that listens on loopback and asks nothing of other hosts.

    Its public options do not go that far. Without the switch that it uses on macOS, it looks up its
    route to a public address and listens there; and even with the dashboard and usage statistics
    off, their server starts and asks three clouds' metadata services where it is.
    """
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, quiet),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
    ):
        ray.init("local", include_dashboard=False)


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not 0 <= timeout < math.inf:
            raise error("InvalidArgument", f"timeout must be a number of seconds, not {timeout}")
        self._timeout, self._start = timeout, time.monotonic()

    def left(self) -> float | None:
        """The seconds until it passes. Once it has, this raises."""
        if self._timeout is None:
            return None
        if (left := self._start + self._timeout - time.monotonic()) <= 0:
            raise error("DeadlineExceeded", f"the run took more than {self._timeout} s")
        return left


def gather(refs: Sequence[Any], deadline: Deadline, role: str) -> list[Any]:
    """Every result in order, or the first failure as soon as it happens."""
    results, pending = {}, list(refs)
    while pending:
        ready, pending = ray.wait(pending, timeout=deadline.left())
        for ref in ready:
            try:
                results[ref] = ray.get(ref)
            except ray.exceptions.RayTaskError as failure:
                raise failure.cause from failure
            except ray.exceptions.RayError as failure:
                raise lost(f"{role}{refs.index(ref)}", failure) from failure
    return [results[ref] for ref in refs]


def lost(who: str, failure: Exception) -> Error:
    reason = str(failure).strip().partition("\n")[0]
    return error("Unavailable", f"the worker of {who} was lost: {reason}")
