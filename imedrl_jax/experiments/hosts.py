"""Sharing a sweep between the processes that `jax.distributed.initialize` has joined.

They talk through the coordinator's store of keys and values. Unlike a collective, that has no time
limit, and asks nothing of their devices. Each takes more runs whenever it has room, and posts them
to host 0 as they go.
"""

import contextlib
import io
import itertools
import json
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.experiments.saving import check_termination, orderly_termination
from imedrl_jax.experiments.storage import Tables, arrays_of, stored_tables
from imedrl_jax.experiments.team import Part, Team

_POLL_SECONDS = 0.05
_PIECE_BYTES = 2**24
_sweeps = itertools.count()


@contextlib.contextmanager
def together() -> Iterator[Team]:
    """All the hosts. If one of them leaves the block with an exception, so do the others."""
    if jax.process_count() == 1:
        yield Team()
        return
    hosts = _Hosts(f"imedrl_jax/{next(_sweeps)}")
    try:
        with orderly_termination():
            yield hosts
    except BaseException:
        hosts.stop()
        raise


class _Channel:
    """One host's messages, in order. Each is deleted by the last of its readers."""

    def __init__(self, store: Any, name: str, readers: int) -> None:
        self._store, self._name, self._readers, self._passed = store, name, readers, 0

    def send(self, message: bytes) -> None:
        key, starts = f"{self._name}/{self._passed}", range(0, len(message), _PIECE_BYTES)
        for number, start in enumerate(starts):
            self._store.key_value_set_bytes(
                f"{key}/{number}", message[start : start + _PIECE_BYTES]
            )
        self._store.key_value_set(f"{key}/ready/pieces", str(len(starts)))
        self._passed += 1

    def receive(self) -> bytes | None:
        key = f"{self._name}/{self._passed}"
        if not (ready := self._store.key_value_dir_get(f"{key}/ready")):
            return None
        pieces = [
            self._store.key_value_try_get_bytes(f"{key}/{n}") for n in range(int(ready[0][1]))
        ]
        if self._store.key_value_increment(f"{key}/read", 1) == self._readers:
            self._store.key_value_delete(key)
        self._passed += 1
        return b"".join(pieces)


class _Hosts(Team):
    """An empty message says that its sender has nothing more for the job in hand."""

    def __init__(self, name: str) -> None:
        from jax._src.distributed import global_state  # JAX has no public name for its client

        super().__init__()
        self._store: Any = global_state.client
        self._name, self._host, self._job = name, jax.process_index(), 0
        self.size, self.leads = jax.process_count(), self._host == 0
        self._channels = [
            _Channel(self._store, f"{name}/from/{host}", 1 if host else self.size - 1)
            for host in range(self.size)
        ]
        self._working: set[int] = set()
        self._gatherings = itertools.count()

    def gather(self, words: list[str]) -> list[list[str]]:
        key = f"{self._name}/gathered/{next(self._gatherings)}"
        self._store.key_value_set(f"{key}/{self._host}", json.dumps(words))
        while len(found := self._store.key_value_dir_get(key)) < self.size:
            self._pause()
        return [json.loads(text) for _, text in sorted(found)]

    def begin(self) -> None:
        self._job += 1
        self._working = set(range(1, self.size)) if self.leads else {self._host}

    def claim(self, count: int) -> slice:
        end = self._store.key_value_increment(f"{self._name}/claimed/{self._job}", count)
        return slice(end - count, end)

    def post(self, part: Part) -> None:
        if not self.leads:
            with self._lock:
                self._channels[self._host].send(_encoded(part))

    def fetch(self) -> Iterator[Part]:
        for host in sorted(self._working) if self.leads else ():
            while message := self._channels[host].receive():
                yield _decoded(message)
            if message is not None:
                self._working.remove(host)

    def is_done(self) -> bool:
        if self._host in self._working:
            self._working.clear()
            self._channels[self._host].send(b"")
        return not self._working

    def share(self, whole: Tables) -> Iterator[Part]:
        if self.leads:
            self._channels[0].send(_encoded((np.arange(len(whole["status"])), whole)))
            return
        while (message := self._channels[0].receive()) is None:
            self._pause()
        yield _decoded(message)

    def check(self) -> None:
        if stopped := self._store.key_value_dir_get(f"{self._name}/stopped"):
            raise InputError(f"Host {stopped[0][1]} has stopped, so the sweep cannot go on.")

    def stop(self) -> None:
        if not self._store.key_value_dir_get(key := f"{self._name}/stopped"):
            self._store.key_value_set(f"{key}/{self._host}", str(self._host))

    def _pause(self) -> None:
        check_termination()
        self.check()
        time.sleep(_POLL_SECONDS)


def _encoded(part: Part) -> bytes:
    np.savez(file := io.BytesIO(), rows=part[0], **arrays_of(part[1]))
    return file.getvalue()


def _decoded(message: bytes) -> Part:
    with np.load(io.BytesIO(message), allow_pickle=False) as arrays:
        return arrays["rows"], stored_tables(arrays)
