"""The file format of results: a versioned `.npz` archive of plain arrays."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from imedrl_jax.errors import InputError

FORMAT_VERSION = 1


def write(path: str | os.PathLike[str], arrays: Mapping[str, Any], overwrite: bool) -> None:
    """Write the file whole or not at all."""
    path = Path(path)
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with draft.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, **arrays)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], names: Iterable[str]) -> dict[str, Any]:
    """The named arrays. Nothing is unpickled."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            if version <= FORMAT_VERSION:
                return {name: archive[name] for name in names}
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not a result of imedrl_jax: {error}") from None
    raise InputError(f"{path} has format {version}, newer than this release. Upgrade imedrl_jax.")
