"""`solve`: the host's ground truth, as a function that JAX can trace and differentiate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from imedrl_jax._xla.host import on_host
from imedrl_jax._xla.wide import Packed, in_64_bits, pack, unpack
from imedrl_jax.common.errors import is_concrete
from imedrl_jax.common.pytrees import Held
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning.chains import LEAK, LEAST_RATE
from imedrl_jax.planning.solution import Digits, Solution
from imedrl_jax.planning.truth import Tables, Truth, refusal, truth_of


def solve(mdp: MDP) -> Solution:
    """Solve an MDP whose optimal gain is the same from every state.

    That includes periodic, slowly mixing and weakly communicating MDPs. Any other is refused,
    except under `jit` or `vmap`, where `.converged` is false instead. The work is done on the
    host in 64 bits, whatever the precision in force, and is not repeated for the same tables.
    Derivatives of the gain, the bias and the gaps hold the optimal policy fixed.

    >>> from imedrl_jax import make_env
    >>> print(f"{solve(make_env('river-swim-6')).gain:.4f}")
    0.8750
    """
    mdp = as_mdp(mdp)
    if not is_concrete(mdp):
        return _traced(Held.of(mdp))
    with jax.ensure_compile_time_eval():
        return jax.device_put(next(solve_each([mdp])))


def solve_each(mdps: Sequence[MDP]) -> Iterator[Solution]:
    """Solutions in NumPy for MDPs of one shape, solved together. Each raises in its turn."""
    parts = [jax.device_get((x.transitions, *_rewards(Held.of(x)), x.available)) for x in mdps]
    tables = _tables(*(parts[0] if len(parts) == 1 else map(np.stack, zip(*parts, strict=True))))
    truth = truth_of(tables)
    leaves, structure = jax.tree.flatten(_solution(truth, tables))
    for row, converged in enumerate(truth.converged):
        if not converged:
            raise refusal(tables.take(slice(row, row + 1)))
        yield jax.tree.unflatten(structure, [x[row, ...] for x in leaves])


def gain_and_bias(mdp: MDP, solution: Solution) -> tuple[Array, Array, Array]:
    """With x64: the gain, the bias from its top and the gaps, as functions of the MDP."""
    assert solution.digits is not None
    values = tuple(unpack(x) for x in solution.digits[:3])
    return _as_function_of(mdp.transitions, mdp.mean_rewards, solution.policy, values)


@jax.jit
def _rewards(held: Held[MDP]) -> tuple[Packed, Packed]:
    """Each pair's mean reward, and the size of the terms that make it up."""

    def means(mdp: MDP) -> tuple[Packed, Packed]:
        return pack(mdp.mean_rewards), pack(mdp.by_pair(jnp.abs(mdp.rewards.mean)))

    return in_64_bits(means, held.value)


def _tables(P: np.ndarray, means: Packed, sizes: Packed, available: np.ndarray) -> Tables:
    """With one first axis, whatever axes the arguments had before their own."""
    S, A = available.shape[-2:]
    pairs = (x.reshape(-1, S, A) for x in (unpack(means), unpack(sizes), available))
    return Tables(P.reshape(-1, S, A, S), *pairs)


def _solution(truth: Any, tables: Tables) -> Solution:
    """A `Truth` in the floats of its tables."""
    floats = tables.transitions.dtype
    lower, upper = (x.astype(floats) for x in (truth.gain_lower, truth.gain_upper))
    shortfalls = truth.gain[:, None, None] - tables.rewards
    return Solution(
        gain=truth.gain.astype(floats),
        gain_lower=np.nextafter(lower, -np.inf, dtype=floats),
        gain_upper=np.nextafter(upper, np.inf, dtype=floats),
        bias=(truth.bias - truth.bias.min(1, keepdims=True)).astype(floats),
        gaps=truth.gaps.astype(floats),
        policy=truth.policy.copy(),
        converged=truth.converged.copy(),
        iterations=truth.iterations.copy(),
        digits=Digits._make(map(pack, (truth.gain, truth.bias, truth.gaps, shortfalls))),
    )


@jax.jit
def _traced(held: Held[MDP]) -> Solution:
    mdp = held.value

    def solve_batch(P: np.ndarray, *others: Any) -> Solution:
        tables = _tables(P, *others)
        solution = _solution(truth_of(tables), tables)
        return jax.tree.map(lambda x: x.reshape(P.shape[:-3] + x.shape[1:]), solution)

    def differentiable(mdp: MDP, solution: Solution) -> dict[str, Any]:
        gain, bias, gaps = gain_and_bias(mdp, solution)
        return {"gain": gain, "bias": bias - bias.min(), "gaps": gaps}

    # Under `grad` a traced mask has a tangent, which `stop_gradient` would leave.
    fixed, available = lax.stop_gradient((mdp, mdp.available > 0))
    solution = on_host(
        solve_batch, _blank(mdp), fixed.transitions, *_rewards(Held.of(fixed)), available
    )
    return replace(solution, **in_64_bits(differentiable, mdp, solution))


def _blank(mdp: MDP) -> Solution:
    """With the shapes and the types of the MDP's solution."""
    pairs, policy = np.zeros((1, *mdp.available.shape)), np.zeros((1, mdp.num_states), np.int32)
    gain = pairs[:, 0, 0]
    truth = Truth(gain, gain, gain, pairs[..., 0], pairs, policy, gain > 0, policy[:, 0])
    tables = Tables(np.zeros(0, mdp.transitions.dtype), pairs, pairs, pairs)
    return jax.tree.map(lambda x: x[0, ...], _solution(truth, tables))


@jax.custom_jvp
def _as_function_of(P: Array, R: Array, policy: Array, values: tuple[Array, ...]) -> Any:
    """The values, with the derivatives that Poisson's equation gives for this policy."""
    return values


@_as_function_of.defjvp
def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    P, _, policy, values = primals
    bias, states = values[1], jnp.arange(len(policy))
    itself, top = states[:, None] == states[None], states == bias.argmax()

    def drift(P: Array, bias: Array) -> Array:
        return (P * (bias[None, None] - bias[:, None, None])).sum(-1)

    push, moves = tangents[1] + drift(tangents[0], bias), jnp.where(itself, 0, P[states, policy])
    # As in `Chains.evaluate`, the gain's move takes the place of the top state's, which is 0.
    system = jnp.diag(moves.sum(1) * (1 + LEAK) + LEAST_RATE) - moves
    move = jnp.linalg.solve(jnp.where(top[None], 1, system), push[states, policy])
    gain, move = move[bias.argmax()], jnp.where(top, 0, move)
    return values, (gain, move, jnp.where(values[2] < jnp.inf, gain - push - drift(P, move), 0))
