"""Work on whole tables: loops of vectorised rows on a CPU, and single operations when batched.

Functions that are passed in must take all their arrays as arguments.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from imedrl_jax._xla.compilation import unless_batched
from imedrl_jax._xla.indexing import get, put
from imedrl_jax._xla.products import dot
from imedrl_jax._xla.reductions import larger, smaller

T = TypeVar("T")

_CHUNK = 48


def column_sums(table: Float[Array, "m n"]) -> Float[Array, " n"]:
    return dot(jnp.ones(len(table), table.dtype), table)


def column_maxima(table: Float[Array, "m n"]) -> Float[Array, " n"]:
    def by_row(table: Array) -> Array:
        return lax.fori_loop(1, len(table), lambda i, top: larger(get(table, (i,)), top), table[0])

    return unless_batched(by_row, lambda table: table.max(0))(table)


def sum_over_rows(function: Callable[..., T], tables: tuple[Array, ...], shared: Any) -> T:
    """The sum over i of `function(*(table[i] for table in tables), shared)`."""

    def by_row(tables: tuple[Array, ...], shared: Any) -> T:
        def term(i: Any) -> T:
            return function(*(get(table, (i,)) for table in tables), shared)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, 0))
        return lax.fori_loop(
            0, len(tables[0]), lambda i, total: jax.tree.map(jnp.add, total, term(i)), zeros
        )

    def at_once(tables: tuple[Array, ...], shared: Any) -> T:
        terms = jax.vmap(lambda *rows: function(*rows, shared))(*tables)
        return jax.tree.map(lambda x: x.sum(0, dtype=x.dtype), terms)

    return unless_batched(by_row, at_once)(tables, shared)


def only_where(
    needed: Bool[Array, " n"],
    function: Callable[..., T],
    vectors: tuple[Array, ...],
    shared: Any,
    otherwise: T,
) -> T:
    """`where(needed, function(*vectors, shared), otherwise)`, for a costly elementwise function."""

    def in_chunks(needed: Array, vectors: tuple[Array, ...], shared: Any, out: T) -> T:
        def note(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return put(carry[0], (carry[1],), i), carry[1] + get(needed, (i,))

        empty = jnp.zeros(len(needed) + _CHUNK, jnp.int32), jnp.int32(0)
        places, count = lax.fori_loop(0, len(needed), note, empty)

        def chunk(number: Array, out: T) -> T:
            at = lax.dynamic_slice(places, (number * _CHUNK,), (_CHUNK,))
            found = function(*(x.at[at].get(mode="promise_in_bounds") for x in vectors), shared)

            def store(i: Array, out: T) -> T:
                return jax.tree.map(lambda x, y: put(x, (get(at, (i,)),), get(y, (i,))), out, found)

            return lax.fori_loop(0, jnp.minimum(_CHUNK, count - number * _CHUNK), store, out)

        return lax.fori_loop(0, -(-count // _CHUNK), chunk, out)

    def at_once(needed: Array, vectors: tuple[Array, ...], shared: Any, out: T) -> T:
        return jax.tree.map(lambda x, y: jnp.where(needed, x, y), function(*vectors, shared), out)

    return unless_batched(in_chunks, at_once)(needed, vectors, shared, otherwise)


def ranks(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """Each value's place from the greatest down. Of equal values, the last comes first."""
    positions = jnp.arange(len(values), dtype=jnp.int32)
    return sum_over_rows(_is_ahead, (values, positions), (values, positions))


def _is_ahead(value: Array, position: Array, others: tuple[Array, Array]) -> Array:
    values, positions = others
    return ((value > values) | ((value == values) & (position > positions))).astype(jnp.int32)


def descending(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """The positions of the values, in the order of their `ranks`."""

    def one_by_one(places: Array) -> Array:
        return lax.fori_loop(0, len(places), lambda i, x: put(x, (get(places, (i,)),), i), places)

    return unless_batched(one_by_one, lambda x: jnp.argsort(x).astype(x.dtype))(ranks(values))


def pour(
    amounts: Float[Array, " n"],
    order: Int[Array, " m"],
    levels: Float[Array, "m n"],
    room: Float[Array, "m n"],
    first_room: Float[Array, " n"],
) -> Float[Array, "m n"]:
    """`levels` after each column's amount has filled its rows' `room`, in the given order.

    The row that comes first has `first_room` instead.
    """

    def by_row(amounts: Array, order: Array, levels: Array, room: Array, first: Array) -> Array:
        def fill(x: Array, room: Array, table: Array, left: Array) -> tuple[Array, Array]:
            return put(table, (x,), get(levels, (x,)) + smaller(room, left)), larger(left - room, 0)

        def later(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            x = get(order, (k,))
            return fill(x, get(room, (x,)), *carry)

        return lax.fori_loop(1, len(order), later, fill(order[0], first, levels, amounts))[0]

    def at_once(amounts: Array, order: Array, levels: Array, room: Array, first: Array) -> Array:
        room = room[order].at[0].set(first)
        before = jnp.pad(jnp.cumsum(room, 0)[:-1], ((1, 0), (0, 0)))
        return levels + jnp.clip(amounts[None] - before, 0, room)[jnp.argsort(order)]

    return unless_batched(by_row, at_once)(larger(amounts, 0), order, levels, room, first_room)
