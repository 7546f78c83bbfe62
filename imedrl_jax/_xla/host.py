"""Calling NumPy code from a compiled program."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback

from imedrl_jax._xla.wide import pack, unpack

T = TypeVar("T")


def on_host(function: Callable[..., T], like: T, *args: Any) -> T:
    """`function(*args)`, whose result is shaped `like` that. `vmap` gives all more first axes."""

    # Floats of 64 bits travel as words, because a callback's thread need not have x64 on.
    def to_words(tree: Any) -> Any:
        return jax.tree.map(lambda x: pack(x) if x.dtype == np.float64 else x, tree)

    def from_words(tree: Any, types: Any) -> Any:
        return jax.tree.map(lambda x, kind: unpack(x) if kind == np.float64 else x, tree, types)

    given, returned = jax.tree.map(lambda x: x.dtype, (args, like))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), to_words(like))

    def call(words: Any) -> Any:
        return to_words(function(*from_words(jax.tree.map(np.asarray, words), given)))

    # `pure_callback` copies its arguments on the CPU's threads. If the program itself runs on the
    # only one, that copy can wait for ever.
    def call_in_place(_: Any, outputs: Any, words: Any) -> None:
        jax.tree.map(lambda out, x: np.copyto(np.asarray(out), x), outputs, call(words))

    words = lax.platform_dependent(
        to_words(args),
        cpu=buffer_callback(call_in_place, shapes, vmap_method="broadcast_all"),
        default=lambda x: jax.pure_callback(call, shapes, x, vmap_method="broadcast_all"),
    )
    return from_words(words, returned)
