"""Compiled kernels on disk, beside JAX's own compiled code."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import jax
import platformdirs
import zstandard

from imedrl_jax.common.errors import InputError
from imedrl_jax.common.files import replacing


def cached(build: Callable[[], bytes], *key: str) -> bytes:
    """What `build` gave for this key. An entry that is damaged is built and written again."""
    if not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return build()
    folder = jax.config.jax_compilation_cache_dir or platformdirs.user_cache_dir("imedrl_jax")  # type: ignore[attr-defined]
    path = Path(folder, "kernels", hashlib.sha256("\0".join(key).encode()).hexdigest())
    with contextlib.suppress(OSError, zstandard.ZstdError):
        return zstandard.ZstdDecompressor().decompress(path.read_bytes())
    binary = build()
    # The folder may be read-only, or another process may be writing the same entry.
    with contextlib.suppress(OSError, InputError), replacing(path, overwrite=True) as file:
        file.write(zstandard.ZstdCompressor(write_checksum=True).compress(binary))
    return binary
