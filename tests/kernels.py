"""Calling a function through a kernel, and running kernels under the sanitizers."""

import functools
import subprocess

import jax
import jax.numpy as jnp
import numpy as np

from imedrl_jax._kernels import Kernel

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


def sanitized_launcher(folder):
    """In place of `host.launcher`: each launch is a process, which any fault ends."""

    @functools.cache
    def program(text, count):
        path = folder / f"kernel-{hash(text)}"
        main = MAIN.replace("ADDRESSES", ", ".join(f"a[{i}]" for i in range(count)))
        command = f"c++ -x c++ -std=c++17 -w -DCOUNT={count} {SANITIZERS} -o {path} -"
        subprocess.run(command.split(), input=text + main, text=True, check=True)
        return path

    def launch(text, _, buffers, rows):
        arrays = [np.asarray(x).reshape(-1).view(np.uint8) for x in buffers]
        command = [program(text, len(arrays)), str(rows), *(str(x.size) for x in arrays)]
        done = subprocess.run(command, input=b"".join(arrays), capture_output=True)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        edges = np.cumsum([x.size for x in arrays])[:-1]
        for x, new in zip(arrays, np.split(np.frombuffer(done.stdout, "u1"), edges), strict=True):
            if not np.array_equal(x, new):  # an input may be read-only
                x[:] = new

    return lambda text: functools.partial(launch, text)


def by_kernel(function, *arrays):
    """`vmap(function)(*arrays)`."""
    shapes = jax.eval_shape(jax.vmap(function), *arrays)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    flags = jax.tree.map(lambda _: True, arrays)
    kernel = Kernel(lambda _, row: function(*row), blank, arrays, flags)
    return jax.jit(kernel)(blank, arrays)


def by_xla(function, *arrays):
    """Likewise, on the CPU and one row at a time, since `vmap` would change the operations."""
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(lambda *x: jax.lax.map(lambda row: function(*row), x))(*arrays)


def assert_agrees(function, *arrays, ulps=0, slack=0):
    """Floats may differ by so many units in the last place, of their own size plus the slack."""
    found, wanted = (jax.device_get(way(function, *arrays)) for way in (by_kernel, by_xla))
    for (path, x), y in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(wanted), strict=True):
        name = jax.tree_util.keystr(path)
        if x.dtype.kind == "f" and ulps:
            error = ulps * np.finfo(x.dtype).eps
            floor = error * slack + np.finfo(x.dtype).tiny
            np.testing.assert_allclose(x, y, rtol=error, atol=floor, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(x, y, name, strict=True)
        if x.dtype.kind == "f" and not ulps:
            assert (np.signbit(x) == np.signbit(y))[x == 0].all(), name
