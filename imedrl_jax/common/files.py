"""Writing a file whole or not at all, with one writer at a time."""

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from imedrl_jax.common.errors import InputError

PathLike = str | os.PathLike[str]


def refuse_existing(path: PathLike, fix: str) -> None:
    if os.path.exists(path):
        raise InputError(f"{path} exists. {fix}")


@contextlib.contextmanager
def claim(path: PathLike) -> Iterator[None]:
    """Be the one writer of `path`, or raise at once. A thread's claims nest, and die with it.

    It also shows that the folder can be written, and clears what a killed writer left there.
    """
    import filelock

    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another job is writing {path}. Wait for it to end, or write somewhere else."
        ) from None
    try:
        if lock.lock_counter == 1:
            for draft in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
                draft.unlink()
        yield
    finally:
        if lock.lock_counter == 1:
            with contextlib.suppress(OSError):  # Windows keeps an open file
                os.unlink(lock.lock_file)
        lock.release()


@contextlib.contextmanager
def replacing(path: PathLike, overwrite: bool) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is complete and on disk."""
    path = Path(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with claim(path):
        if not overwrite:
            refuse_existing(path, "Choose another name, or pass overwrite=True.")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
