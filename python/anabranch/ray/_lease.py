"""Stopping tasks that nobody waits for any more.

`ray.cancel` does not reach compiled code unless it kills the worker, and Ray's handling of that
races with its retries, which can end the driver. So the driver holds a lease, which is a key in the
cluster's store, and a task that finds it gone interrupts itself as Ctrl-C would.
"""

import contextlib
import secrets
import signal
import sys
import threading
from collections.abc import Iterator

from ray.experimental import internal_kv as store

NAMESPACE = b"anabranch"
POLL_SECONDS = 0.25


@contextlib.contextmanager
def lease() -> Iterator[bytes]:
    """A key that lets tasks run until the block is left."""
    key = secrets.token_bytes()
    try:
        store._internal_kv_put(key, b"held", namespace=NAMESPACE)
        yield key
    finally:
        store._internal_kv_del(key, namespace=NAMESPACE)


@contextlib.contextmanager
def under(key: bytes) -> Iterator[None]:
    """Raises `KeyboardInterrupt` in the block, which is on the main thread, if the lease ends."""
    done = threading.Event()
    # A worker may have inherited an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def watch() -> None:
        if sys.platform != "win32":
            # Ray blocks it in every process that it starts.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        while not done.wait(POLL_SECONDS):
            if not store._internal_kv_exists(key, namespace=NAMESPACE):
                return signal.raise_signal(signal.SIGINT)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        # A signal that is on its way must not meet the worker's next task.
        watcher.join()
