"""The regret lower bound for ergodic MDPs (Theorem 1 of Pesquerel and Maillard)."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float

from imedrl_jax.bounds.structure import is_ergodic
from imedrl_jax.divergence import kinf
from imedrl_jax.errors import InputError, is_concrete
from imedrl_jax.kernels.compilation import in_turn_on_cpu
from imedrl_jax.kernels.products import dot
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning import solve

_ATOMS_AT_ONCE = 2**22


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class LowerBound:
    """Any consistent learner has regret of at least `constant`·log T, as T grows."""

    constant: Float[Array, "*batch"]
    """The sum of gap/K over the critical pairs."""
    kinf: Float[Array, "*batch S A"]
    """K: 0 for an optimal pair, ∞ for one that is unavailable or could never be optimal."""
    critical: Bool[Array, "*batch S A"]
    """The pairs with 0 < K < ∞."""
    gaps: Float[Array, "*batch S A"]
    valid: Bool[Array, "*batch"]
    """If false, the MDP is not ergodic or could not be solved, and `constant` is NaN."""

    @property
    def rates(self) -> Float[Array, "*batch S A"]:
        """The visits per log T that each critical pair needs, 1/K; 0 for the others."""
        return jnp.where(self.critical, 1 / jnp.where(self.critical, self.kinf, 1), 0)


def lower_bound(mdp: MDP, known_support: bool = False, independent: bool = False) -> LowerBound:
    """The asymptotic regret lower bound of an ergodic MDP, under `jit`, `vmap` and `grad` too.

    Any other MDP is refused or, if it is traced, gets `.valid` false. The learner is taken to
    know only that rewards are at most the top of the reward range.

    Args:
        mdp: The environment.
        known_support: Whether the learner knows which next states each pair can reach.
        independent: Whether it knows that reward and next state are independent (Eq. 9 of the
            paper). By default it does not (Proposition 2), and that is the bound IMED-RL tracks.

    >>> import imedrl_jax as ij
    >>> print(f"{lower_bound(ij.make_env('river-swim-6', epsilon=1e-3)).constant:.2f}")
    45.21
    """
    mdp = as_mdp(mdp)
    if not math.isfinite(mdp.reward_range[1]):
        raise InputError(
            "lower_bound needs an upper bound on the rewards: set one in reward_range."
        )
    tables = mdp.transitions, mdp.available
    if is_concrete(tables) and not is_ergodic(np.asarray(tables[0]) > 0, np.asarray(tables[1])):
        raise InputError(
            "This MDP is not ergodic, so the bound does not hold for it. mix(mdp, epsilon) makes a "
            "communicating MDP ergodic. For a deterministic one, see deterministic_lower_bound."
        )
    bound = _compiled(mdp, known_support, independent)
    if is_concrete(bound) and not bound.valid:
        solve(mdp)  # which says why
    return bound


@functools.partial(jax.jit, static_argnums=(1, 2))
def _compiled(mdp: MDP, known_support: bool, independent: bool) -> LowerBound:
    return in_turn_on_cpu(jax.jit(lambda mdp: _lower_bound(mdp, known_support, independent)))(mdp)


def _lower_bound(mdp: MDP, known_support: bool, independent: bool) -> LowerBound:
    solution = solve(lax.stop_gradient(mdp))
    finite_gaps = jnp.where(mdp.available, solution.gaps, 0)
    bias, gaps = _as_function_of(
        mdp.transitions, mdp.mean_rewards, solution.policy, solution.bias, finite_gaps
    )
    possible, suboptimal = mdp.transitions > 0, finite_gaps > 0
    rewards, reward_weights = mdp.rewards.atoms()
    rounding = 8 * jnp.finfo(bias.dtype).eps * (mdp.reward_scale + solution.bias_span)

    def cost(pair: tuple[Array, ...]) -> Array:
        law, rewards, reward_weights, gap, wanted = pair
        best = jnp.where(law > 0, bias, 0).max() if known_support else bias.max()
        reward = _Part.of(rewards, reward_weights, jnp.asarray(mdp.reward_range[1], float))
        successor = _Part.of(bias, law, best)
        reachable = reward.room + successor.room > gap + rounding
        gap = jnp.where(wanted & reachable, gap, 0)
        found = (
            _separately(reward, successor, gap) if independent else (reward + successor).cost(gap)
        )
        return jnp.where(wanted & ~reachable, jnp.inf, found)

    # The law of an unavailable action may be anything, even NaN.
    rewards = jnp.where(mdp.available[..., None], rewards, 0)
    reward_weights = jnp.where(mdp.available[..., None], reward_weights, 1)
    tables = mdp.transitions, rewards, reward_weights, gaps, suboptimal
    pairs = tuple(x.reshape(gaps.size, *x.shape[2:]) for x in tables)
    at_once = max(1, _ATOMS_AT_ONCE // (rewards.shape[-1] * mdp.num_states))
    K = lax.map(cost, pairs, batch_size=min(at_once, gaps.size)).reshape(gaps.shape)

    critical = suboptimal & (K > 0) & (jnp.inf > K)
    constant = jnp.where(critical, gaps / jnp.where(critical, K, 1), 0).sum()
    valid = is_ergodic(possible, mdp.available) & solution.converged & ~jnp.isnan(K).any()
    return LowerBound(
        constant=jnp.where(valid, constant, jnp.nan),
        kinf=jnp.where(mdp.available, K, jnp.inf),
        critical=critical & valid,
        gaps=jnp.where(suboptimal, gaps, solution.gaps),
        valid=valid,
    )


@jax.custom_jvp
def _as_function_of(
    P: Array, R: Array, policy: Array, bias: Array, gaps: Array
) -> tuple[Array, Array]:
    """The bias and the gaps, with the derivatives that Poisson's equation gives for this policy."""
    return bias, gaps


@_as_function_of.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Any, Any]:
    P, _, policy, bias, gaps = primals
    states = jnp.arange(len(bias))
    push = tangents[1] + (tangents[0] * (bias[None, None] - bias[:, None, None])).sum(-1)
    # The unknowns are the bias's move, with a mean equal to the gain's.
    move = jnp.linalg.solve(
        jnp.eye(len(bias)) - P[states, policy] + 1 / len(bias), push[states, policy]
    )
    return (bias, gaps), (move, move.mean() + move[:, None] - push - dot(P, move))


@dataclass(frozen=True)
class _Part:
    """A law, measured from its mean, and how far above that mean its bound lies."""

    values: Array
    weights: Array
    room: Array

    @classmethod
    def of(cls, values: Array, weights: Array, bound: Array) -> "_Part":
        weights = weights / weights.sum()
        depths = jnp.maximum(bound - values, 0)
        room = dot(depths, weights)
        return cls(room - depths, weights, room)

    def __add__(self, other: "_Part") -> "_Part":
        values = (self.values[:, None] + other.values[None]).ravel()
        return _Part(values, jnp.outer(self.weights, other.weights).ravel(), self.room + other.room)

    def cost(self, lift: Array) -> Array:
        """The least divergence that raises the mean by `lift`."""
        values = self.values - jnp.maximum(lax.stop_gradient(self.values - self.room), 0)
        return jnp.where(lift > 0, kinf(values, self.weights, lift, self.room), 0)


def _separately(reward: _Part, successor: _Part, gap: Array) -> Array:
    """The least sum of the two parts' costs over all ways to share the gap, which is convex."""

    def total(share: Array) -> Array:
        return reward.cost(share * gap) + successor.cost((1 - share) * gap)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        rising = lax.stop_gradient(jax.grad(total)(middle)) > 0
        return jnp.where(rising, bracket[0], middle), jnp.where(rising, middle, bracket[1])

    size = jnp.where(gap > 0, gap, 1)
    ends = jnp.maximum(1 - successor.room / size, 0), jnp.minimum(reward.room / size, 1)
    halvings = 44 if gap.dtype == jnp.float64 else 22
    low, high = lax.fori_loop(0, halvings, halve, lax.stop_gradient(ends))
    return total(jnp.clip((low + high) / 2, 0, 1))
