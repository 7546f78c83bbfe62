"""How a job shares its runs out. `hosts` does it between hosts."""

import threading
from collections.abc import Iterator

import numpy as np

from imedrl_jax.experiments.storage import Tables

Part = tuple[np.ndarray, Tables]
"""The numbers of some runs, and their tables as far as they have got."""


class Team:
    """The processes that work on one job after another. Here there is only this one."""

    size = 1
    leads = True
    """Whether this is the process that gathers the others' runs, and saves them."""

    def __init__(self) -> None:
        self._claimed, self._lock = 0, threading.Lock()

    def gather(self, words: list[str]) -> list[list[str]]:
        """What each process says at this point."""
        return [words]

    def begin(self) -> None:
        """Start on the next job."""
        self._claimed = 0

    def claim(self, count: int) -> slice:
        """The next runs that no worker has taken yet, by their places among those to do."""
        with self._lock:
            self._claimed += count
            return slice(self._claimed - count, self._claimed)

    def post(self, part: Part) -> None:
        """Pass on runs of this process."""

    def fetch(self) -> Iterator[Part]:
        """The others' runs that have come in."""
        yield from ()

    def is_done(self) -> bool:
        """Once this process has no more to post: whether it has fetched all that it will get."""
        return True

    def share(self, whole: Tables) -> Iterator[Part]:
        """At the end of a job, the parts that make every process's result the leader's."""
        yield from ()

    def check(self) -> None:
        """Raise if another process has stopped."""

    def stop(self) -> None:
        """Have the others stop too."""
