"""Files that are written whole or not at all, and `.npz` archives of plain arrays."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from imedrl_jax.errors import InputError, refuse_existing

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, overwrite: bool) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is complete and on disk."""
    path = Path(path)
    if not overwrite:
        refuse_existing(path, "Choose another name, or pass overwrite=True.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(path: PathLike, arrays: Mapping[str, Any], overwrite: bool) -> None:
    with replacing(path, overwrite) as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def reading(path: PathLike, what: str, newest: int) -> Iterator[Any]:
    """An archive's arrays by name. Any fault in them is reported as one of the file."""
    faults = LookupError, TypeError, ValueError, EOFError, NotImplementedError
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if (version := int(archive.get("format_version", 0))) > newest:
                raise InputError(
                    f"{path} has format {version}, newer than this release. Upgrade imedrl_jax."
                )
            yield archive
    except InputError:
        raise
    except (*faults, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not {what}: {error}") from None


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}
