"""Compiling a kernel with the host's C++ compiler, and calling it on a CPU."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imedrl_jax._kernels.cache import cached
from imedrl_jax.common.errors import InputError

_OPTIONS = """
    -x c++ -std=c++17 -w -O2 -march=native -fno-math-errno -fno-trapping-math
    -fno-tree-vectorize -ftree-slp-vectorize
"""
"""If it may vectorise loops, GCC 12.2 gives wrong sums for the columns of a small table."""


@functools.lru_cache(256)
def launcher(text: str) -> Callable[..., None]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")

        def build() -> bytes:
            _compiler(text, "-shared", "-fPIC", "-o", str(path))
            return path.read_bytes()

        # The compiler's macros give its version, and what this CPU can do.
        path.write_bytes(cached(build, text, *_command(), _compiler("", "-E", "-dM")))
        kernel = ctypes.CDLL(str(path)).kernel

    def launch(_context: Any, buffers: Sequence[Any], rows: int) -> None:
        kernel(*(ctypes.c_void_p(np.asarray(x).ctypes.data) for x in buffers), ctypes.c_int64(rows))

    return launch


def _command() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++") + _OPTIONS.split()


def _compiler(text: str, *options: str) -> str:
    name, *_ = command = [*_command(), *options, "-"]
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True)
    except OSError:
        raise InputError(
            f"On a CPU, a fused kernel needs a C++ compiler, and there is no {name}. Install GCC "
            "or Clang, or name one in CXX. The serial driver needs none."
        ) from None
    if done.returncode:
        raise InputError(f"{name} could not compile a fused kernel:\n{done.stderr[:2000]}")
    return done.stdout
