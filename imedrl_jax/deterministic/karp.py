"""The cycle of greatest mean, by Karp's recursion: exact, and untroubled by periodicity.

The functions here work under `jit` and `vmap`. A next state of −1 marks an unavailable action.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from imedrl_jax._xla.indexing import get, put
from imedrl_jax._xla.reductions import extremes, greatest_row, position_of_least, smaller
from imedrl_jax.deterministic.graph import NONE


def best_cycle(next_state: Int[Array, "S A"], rewards: Float[Array, "S A"]) -> Int[Array, " S"]:
    """The actions of a best cycle of a strongly connected graph; −1 for a state that is off it."""
    S, available = len(next_state), next_state != NONE
    top = extremes(jnp.where(available, rewards, -jnp.inf).ravel())[1]
    rewards = jnp.where(available, rewards - top, -jnp.inf)

    def extend(walks: Array, _: None) -> tuple[Array, Array]:
        return greatest_row((rewards + walks[next_state]).T), walks

    # walks[j, s] is the most that j steps from s can pay.
    longest, walks = lax.scan(extend, jnp.zeros(S, rewards.dtype), length=S)

    def bound(j: Array, least: Array) -> Array:
        return smaller((longest - get(walks, (j,))) / (S - j), least)

    means = lax.fori_loop(0, S, bound, jnp.full_like(longest, jnp.inf))
    start = position_of_least(-means)

    def walk(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        s, j, taken = carry
        onward = get(next_state, (s,))
        a = position_of_least(-get(rewards, (s,)) - get(walks, (j,))[onward])
        return get(onward, (a,)), j - 1, put(taken, (s,), a)

    def lap(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        s, actions = carry
        a = get(taken, (s,))
        return get(next_state, (s, a)), put(actions, (s,), a)

    def is_new(carry: tuple[Array, ...]) -> Array:
        return get(carry[-1], (carry[0],)) == NONE

    # The best walk of S steps from `start` must repeat a state, and that loop is optimal.
    nowhere = jnp.full(S, NONE, jnp.int32)
    repeated, _, taken = lax.while_loop(is_new, walk, (start, jnp.int32(S - 1), nowhere))
    return lax.while_loop(is_new, lap, (repeated, nowhere))[1]


def with_routes(next_state: Int[Array, "S A"], actions: Int[Array, " S"]) -> Int[Array, " S"]:
    """`actions`, and for the other states the first action of a shortest path to those."""
    choices = jnp.arange(next_state.shape[1], dtype=jnp.int32)

    def spread(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        policy, _ = carry
        arrives = (next_state != NONE) & (policy[next_state] != NONE)
        first = -greatest_row(jnp.where(arrives, -choices[None], -len(choices)).T)
        joins = (policy == NONE) & (first < len(choices))
        return jnp.where(joins, first, policy), joins.any()

    return lax.while_loop(lambda carry: carry[1], spread, (actions, jnp.bool(True)))[0]
