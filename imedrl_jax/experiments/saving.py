"""Keeping a job's work: in a file as it goes, and when the job is told to end."""

import contextlib
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from imedrl_jax.common.files import PathLike, claim, refuse_existing

_terminated = threading.Event()


class Autosave:
    """Writes a result or a sweep again and again. A failure must not end the job, so it warns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unsaved: Any = None
        """What it was last given, if that could not be written."""

    def __call__(self, result: Any, first: Callable[[], None] = lambda: None) -> None:
        """`first` is other writing that must come before this."""
        failing, self.unsaved = self.unsaved is not None, result
        try:
            first()
            result.save(self.path, overwrite=True)
            self.unsaved = None
        except (OSError, MemoryError) as error:
            if not failing:
                _warn(f"Could not save {self.path}: {error!r}. The runs go on.")

    def rescue(self) -> None:
        try:
            spare = Path(tempfile.mkdtemp(prefix="imedrl-"), self.path.name)
            self.unsaved.save(spare)
        except (OSError, MemoryError):
            _warn(f"The latest runs are not in {self.path}, nor in any other file.")
        else:
            _warn(f"The latest runs are not in {self.path}. They are in {spare}.")


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=3)


@contextlib.contextmanager
def autosaving(path: PathLike | None, *, new: bool = True) -> Iterator[Autosave | None]:
    """Claim a file before the work starts, so that nothing is found out too late."""
    if path is None:
        yield None
        return
    save = Autosave(Path(path))
    with claim(path), orderly_termination():
        if new:
            refuse_existing(path, "Continue it with resume, or choose another name.")
        try:
            yield save
        finally:
            if save.unsaved is not None:
                save.rescue()


@contextlib.contextmanager
def orderly_termination() -> Iterator[None]:
    """Put off SIGTERM until `check_termination`, or the end. A handler of the user's is left be."""
    in_charge = threading.current_thread() is threading.main_thread()
    if not (in_charge and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL):
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: _terminated.set())
    try:
        yield
        check_termination()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _terminated.clear()


def check_termination() -> None:
    if _terminated.is_set():
        raise SystemExit(128 + signal.SIGTERM)
