"""Calling a function through a kernel, and running kernels under the sanitizers."""

import contextlib
import functools
import io
import re
import subprocess
import tempfile
import threading
from unittest import mock

import jax
import numpy as np
import pytest

from imedrl_jax._kernels import Kernel, cuda, host

SANITIZERS = (
    "-fsanitize=address,undefined,bounds-strict,float-cast-overflow -fno-sanitize-recover=all"
)

# Each buffer is an allocation of its own, and comes and goes through a pipe.
MAIN = """
#include <stdio.h>
#include <stdlib.h>
struct Address { void* at; template <class T> operator T*() { return (T*)at; } };
int main(int, char** words) {
  Address a[COUNT];
  for (int i = 0; i < COUNT; i++) {
    a[i].at = malloc(atol(words[i + 2]));
    fread(a[i].at, 1, atol(words[i + 2]), stdin);
  }
  kernel(ADDRESSES, atol(words[1]));
  for (int i = 0; i < COUNT; i++) fwrite(a[i].at, 1, atol(words[i + 2]), stdout), free(a[i].at);
}
"""


@contextlib.contextmanager
def sanitizers():
    """Within it, each launch on a CPU is a process under ASan and UBSan, which any fault ends."""

    @functools.cache
    def program(text, count):
        path = f"{folder}/kernel-{hash(text)}"
        main = MAIN.replace("ADDRESSES", ", ".join(f"a[{i}]" for i in range(count)))
        command = f"c++ -x c++ -std=c++17 -w -DCOUNT={count} {SANITIZERS} -o {path} -"
        subprocess.run(command.split(), input=text + main, text=True, check=True)
        return path

    def launch(text, _, buffers, rows):
        arrays = [np.asarray(x).reshape(-1).view(np.uint8) for x in buffers]
        with compiling:
            command = [program(text, len(arrays)), str(rows), *(str(x.size) for x in arrays)]
        done = subprocess.run(command, input=b"".join(arrays), capture_output=True)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        edges = np.cumsum([x.size for x in arrays])[:-1]
        for x, new in zip(arrays, np.split(np.frombuffer(done.stdout, "u1"), edges), strict=True):
            if not np.array_equal(x, new):  # an input may be read-only
                x[:] = new

    compiling = threading.Lock()
    replaced = mock.patch.object(host, "launcher", lambda text: functools.partial(launch, text))
    with tempfile.TemporaryDirectory() as folder, replaced:
        yield


def kernel_of(function, *arrays):
    """That of `vmap(function)`, and the arguments with which to call it."""
    shapes = jax.eval_shape(jax.vmap(function), *arrays)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    flags = jax.tree.map(lambda _: True, arrays)
    return Kernel(lambda _, row: function(*row), blank, arrays, flags), (blank, arrays)


def assert_agrees(function, *arrays, ulps=0, slack=0):
    """With XLA on the CPU, which takes one row at a time, since `vmap` changes the operations.

    Floats may differ by so many units in the last place, of their own size plus the slack.
    """
    kernel, arguments = kernel_of(function, *arrays)
    found = [jax.device_get((call := jax.jit(kernel))(*arguments))]
    with jax.default_device(jax.devices("cpu")[0]), sanitizers():
        found.append(jax.device_get(call(*arguments)))
        wanted = jax.jit(lambda *x: jax.lax.map(lambda row: function(*row), x))(*arrays)
    for each in found:
        check = functools.partial(_assert_close, ulps, slack)
        jax.tree.map_with_path(check, each, jax.device_get(wanted))


def _assert_close(ulps, slack, path, x, y):
    name = jax.tree_util.keystr(path)
    if x.dtype.kind != "f":
        np.testing.assert_array_equal(x, y, name, strict=True)
        return
    error, floor = ulps * np.finfo(x.dtype).eps, np.finfo(x.dtype).tiny  # a GPU has subnormals
    np.testing.assert_allclose(x, y, error, error * slack + floor, err_msg=name, strict=True)
    assert ulps or (np.signbit(x) == np.signbit(y))[x == 0].all(), name


def frame_bytes(kernel, architecture):
    """Of each thread, by the report of CUDA's compiler."""
    pytest.importorskip("cuda.core")
    log = io.StringIO()
    binary = cuda.compiled(kernel.source.text, architecture, log, ptxas_options="-v", no_cache=True)
    assert binary.startswith(b"\x7fELF")
    return max(map(int, re.findall(r"(\d+) bytes stack frame", log.getvalue())))
