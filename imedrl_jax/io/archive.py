"""`.npz` archives of plain arrays."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib import format as npy

from imedrl_jax.common.errors import InputError
from imedrl_jax.common.files import PathLike, replacing
from imedrl_jax.common.machine import refuse_beyond


def write_archive(path: PathLike, arrays: Mapping[str, Any], overwrite: bool) -> None:
    with replacing(path, overwrite) as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def reading(path: PathLike, what: str, newest: int) -> Iterator[Any]:
    """An archive's arrays by name. Any fault in them is reported as one of the file."""
    faults = LookupError, TypeError, ValueError, EOFError, NotImplementedError
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            _check_sizes(path, archive)
            if (version := int(archive.get("format_version", 0))) > newest:
                raise InputError(
                    f"{path} has format {version}, newer than this release. Upgrade imedrl_jax."
                )
            yield archive
    except InputError:
        raise
    except (*faults, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not {what}: {error}") from None


def shape_of(archive: Any, name: str) -> tuple[int, ...]:
    """That of an array, which is not read."""
    return _header(archive, f"{name}.npy")[0]


def _header(archive: Any, member: str) -> tuple[tuple[int, ...], int]:
    """The shape that a member declares, and the bytes that it would take."""
    with archive.zip.open(member) as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    return shape, math.prod(shape) * dtype.itemsize


def _check_sizes(path: PathLike, archive: Any) -> None:
    members = archive.zip.infolist()
    refuse_beyond(sum(x.file_size for x in members), f"Unpacked, {path}", "Use a larger machine.")
    for member in members:
        if (
            member.filename.endswith(".npy")
            and _header(archive, member.filename)[1] > member.file_size
        ):
            raise ValueError(f"{member.filename} holds less than its header declares")


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}
