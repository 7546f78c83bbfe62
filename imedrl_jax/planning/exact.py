"""The optimal gain, bias and gaps, to rounding error.

Plain policy iteration fails on the MDPs of this field: on RiverSwim it meets policies that take
8^S steps to leave a transient set, and others with several recurrent classes. So each stage here
solves, by policy iteration, a version in which the run ends at a small rate and is then paid the
bias found so far. That is well posed for every policy, and its solution is an implicit step of
value iteration. The rate falls geometrically, and the fixed point is the undiscounted solution.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from imedrl_jax.errors import InputError, is_concrete
from imedrl_jax.kernels.indexing import select
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning.solution import Solution

_FIRST_RATE = 1e-2
_LAST_RATE = 1e-24
_RATE_FACTOR = 1 / 8
_TIE_MARGIN = 4


class _Attempt(NamedTuple):
    bias: Array
    advantages: Array  # m + p·b − b(s), less a constant
    noise: Array  # the rounding error of each advantage


class _Search(NamedTuple):
    anchor: _Attempt  # where the last stage ended
    policy: Array
    rate: Array
    converged: Array
    iterations: Array


def solve(mdp: MDP) -> Solution:
    """Solve an MDP whose optimal gain is the same from every state.

    That includes periodic, slowly mixing and weakly communicating MDPs. Any other is refused,
    except under `jit` or `vmap`, where `.converged` is false instead. A gap within rounding
    error of 0 is returned as exactly 0.

    >>> from imedrl_jax import make_env
    >>> print(f"{solve(make_env('river-swim-6')).gain:.4f}")
    0.8750
    """
    mdp = as_mdp(mdp)
    solution, gains = _solve(mdp)
    if is_concrete(solution) and not solution.converged:
        raise InputError(_diagnosis(mdp, np.asarray(gains)))
    return solution


@jax.jit
def _solve(mdp: MDP) -> tuple[Solution, Array]:
    """The solution, and each state's own gain."""
    states = jnp.arange(mdp.num_states)
    eye = states[:, None] == states[None]
    eps = jnp.finfo(mdp.transitions.dtype).eps
    # Only moves between states are read, because 1 − p(s|s) loses a small probability.
    moves = jnp.where(eye[:, None], 0, mdp.transitions)
    leaving = moves.sum(-1)
    top = mdp.mean_rewards.max(where=mdp.available, initial=-jnp.inf)
    rewards = mdp.mean_rewards - top

    def attempt(bias: Array) -> _Attempt:
        drift = (moves * (bias[None, None] - bias[:, None, None])).sum(-1)
        noise = 4 * eps * (jnp.abs(rewards) + leaving * jnp.abs(bias).max())
        return _Attempt(bias, jnp.where(mdp.available, rewards + drift, -jnp.inf), noise)

    def iterate(search: _Search) -> _Search:
        anchor, played = search.anchor, (states, search.policy)
        # The unknown gain enters as a rank-one term, which keeps the step centred.
        system = jnp.where(eye, leaving[played][:, None] + search.rate, -moves[played])
        weight = (leaving[played].max() + search.rate) / mdp.num_states
        residuals = anchor.advantages[played]
        step = jnp.linalg.solve(system + weight, residuals - residuals.mean())
        bias = anchor.bias + (step - step.mean())
        trial = attempt(bias - (bias.max() + bias.min()) / 2)

        best = states, trial.advantages.argmax(1).astype(jnp.int32)
        # The margin covers the error of the linear solve, on which tied policies would cycle.
        error = trial.noise + jnp.sqrt(eps) * jnp.ptp(step) * leaving
        margin = error[best] + error[played]
        better = trial.advantages[best] > trial.advantages[played] + margin
        sound = jnp.isfinite(trial.bias).all()
        stable = sound & ~better.any()
        residuals, noise = trial.advantages[played], trial.noise[played]
        level = (residuals - noise).max() <= (residuals + noise).min()
        # Where gains differ, the bias grows as 1/rate, and in the end its rounding hides them.
        genuine = (search.rate > 32 * eps) | (jnp.ptp(step) <= jnp.sqrt(eps) * jnp.ptp(bias))
        return _Search(
            anchor=select(stable, trial, anchor),
            policy=jnp.where(better, best[1], search.policy),
            rate=jnp.where(stable | ~sound, search.rate * _RATE_FACTOR, search.rate),
            converged=stable & level & genuine,
            iterations=search.iterations + 1,
        )

    def unfinished(search: _Search) -> Array:
        patient = (search.rate > _LAST_RATE) & (search.iterations < 200 + 4 * mdp.num_states)
        return ~search.converged & patient

    start = attempt(jnp.zeros_like(mdp.initial))
    greedy = start.advantages.argmax(1).astype(jnp.int32)
    rate = jnp.asarray(_FIRST_RATE, rewards.dtype)
    search = lax.while_loop(
        unfinished, iterate, _Search(start, greedy, rate, jnp.bool(False), jnp.int32(0))
    )

    bias, advantages, noise = search.anchor
    played = states, search.policy
    gains = advantages[played]
    gaps = gains[:, None] - advantages
    blur = _TIE_MARGIN * (noise + noise[played][:, None]) + 2 * eps * jnp.abs(top)
    solution = Solution(
        gain=top + gains[noise[played].argmin()],
        bias=bias - bias.min(),
        gaps=jnp.where(gaps > blur, gaps, 0),
        policy=search.policy,
        converged=search.converged,
        iterations=search.iterations,
    )
    return solution, top + gains


def _diagnosis(mdp: MDP, gains: np.ndarray) -> str:
    from scipy.sparse.csgraph import connected_components

    edges = ((np.asarray(mdp.transitions) > 0) & np.asarray(mdp.available)[..., None]).any(1)
    count, labels = connected_components(edges, connection="strong")
    if count == 1:
        return (
            "This MDP mixes too slowly to be solved at this precision. Enable 64-bit floats "
            "(JAX_ENABLE_X64=1), or raise its smallest transition probabilities."
        )

    def brief(items: list[str]) -> str:
        return ", ".join(items if len(items) <= 8 else [*items[:7], "..."])

    classes = sorted(np.flatnonzero(labels == label).tolist() for label in range(count))
    names = [f"{{{brief([str(s) for s in members])}}}" for members in classes]
    return (
        "The optimal gain depends on the state, so regret is undefined. The communicating "
        f"classes are {brief(names)}. Connect them, or keep only the states that matter."
    )
