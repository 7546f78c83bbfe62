"""The regret lower bound for ergodic MDPs (Theorem 1 of Pesquerel and Maillard)."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float

from imedrl_jax._xla.compilation import in_turn_on_cpu
from imedrl_jax._xla.products import dot
from imedrl_jax._xla.wide import in_64_bits
from imedrl_jax.bounds.structure import is_ergodic
from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.common.pytrees import Held
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.numerics.divergence import kinf
from imedrl_jax.planning import Solution, solve
from imedrl_jax.planning.exact import gain_and_bias
from imedrl_jax.planning.policy_iteration import ROUNDING

_ATOMS_AT_ONCE = 2**22
_HALVINGS = 30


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
            It is refused for an MDP whose rewards depend on the next state.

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
    if independent and mdp.pays_by_next_state:
        raise InputError(
            "This MDP's rewards depend on the next state, so independent=True does not apply."
        )
    return _compiled(Held.of(mdp), solve(mdp), known_support, independent)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _compiled(
    held: Held[MDP], solution: Solution, known_support: bool, independent: bool
) -> LowerBound:
    """In 64 bits, because K falls as the square of a gap that may be tiny beside the bias."""
    mdp = held.value
    options = known_support, independent, np.finfo(mdp.transitions.dtype)
    bound = in_turn_on_cpu(jax.jit(lambda mdp, solution: _lower_bound(mdp, solution, *options)))
    return in_64_bits(bound, mdp, lax.stop_gradient(solution))


def _lower_bound(
    mdp: MDP, solution: Solution, known_support: bool, independent: bool, tables: Any
) -> LowerBound:
    """`tables` describes the floats that the MDP was rounded to."""
    gain, bias, gaps = gain_and_bias(mdp, solution)
    suboptimal, top = mdp.available & (gaps > 0), float(tables.dtype.type(mdp.reward_range[1]))

    def cost(pair: tuple[Array, ...]) -> Array:
        law, rewards, chances, own_bias, wanted = pair
        best = jnp.where(law > 0, bias, -jnp.inf).max() if known_support else bias.max()
        rise = best - own_bias
        headroom = (top - gain) + rise  # B − γ
        reachable = headroom > 4 * tables.eps * (jnp.abs(top - gain) + jnp.abs(rise)) + (
            ROUNDING * jnp.abs(gain)
        )
        wanted, unreachable = wanted & reachable, wanted & ~reachable
        reward, successor = _Part.of(top - rewards, chances), _Part.of(best - bias, law)
        headroom = jnp.where(wanted, headroom, 1)
        if independent:
            found = _separately(reward, successor, headroom, wanted)
        else:
            found = reward.then(successor).cost(headroom, wanted)
        return jnp.where(unreachable, jnp.inf, found)

    # The law of an unavailable action may be anything, even NaN.
    rewards, chances = mdp.rewards.atoms()
    available = jnp.expand_dims(mdp.available, range(2, rewards.ndim))
    laws = mdp.transitions, jnp.where(available, rewards, 0), jnp.where(available, chances, 1)
    by_pair = *laws, jnp.broadcast_to(bias[:, None], gaps.shape), suboptimal
    pairs = tuple(x.reshape(gaps.size, *x.shape[2:]) for x in by_pair)
    at_once = max(1, _ATOMS_AT_ONCE // (rewards.shape[-1] * mdp.num_states))
    K = lax.map(cost, pairs, batch_size=min(at_once, gaps.size)).reshape(gaps.shape)

    critical = suboptimal & (K > 0) & (jnp.inf > K)
    constant = (jnp.where(critical, gaps, 0) / jnp.where(critical, K, 1)).sum()
    valid = is_ergodic(mdp.transitions > 0, mdp.available) & solution.converged
    valid &= ~jnp.isnan(K).any()
    return LowerBound(
        constant=jnp.where(valid, constant, jnp.nan),
        kinf=jnp.where(mdp.available, K, jnp.inf),
        critical=critical & valid,
        gaps=gaps,
        valid=valid,
    )


class _Part(NamedTuple):
    """A law, by how far each of its atoms lies below its bound."""

    depths: Array
    weights: Array

    @classmethod
    def of(cls, depths: Array, weights: Array) -> "_Part":
        """An impossible atom may lie above the bound, and another may by rounding."""
        depths -= lax.stop_gradient(jnp.minimum(depths, 0))
        return cls(depths, weights * (1 / weights.sum(-1, keepdims=True)))

    @property
    def room(self) -> Array:
        """How far its mean lies below its bound."""
        return dot(self.depths, self.weights)

    def then(self, successor: "_Part") -> "_Part":
        """From rewards [V], or [S, V] given the next state, the law of reward plus next bias."""
        depths = jnp.atleast_2d(self.depths).T + successor.depths[None]
        weights = jnp.atleast_2d(self.weights).T * successor.weights[None]
        # Without the barrier, XLA would build them again for each use, an entry at a time.
        return _Part(*map(jnp.ravel, lax.optimization_barrier((depths, weights))))

    def cost(self, headroom: Array, wanted: Array) -> Array:
        """The least divergence that brings the mean within `headroom` of the bound."""
        depths = jnp.where(wanted, self.depths, 0)
        return kinf(-depths, self.weights, -headroom, 0)


def _separately(reward: _Part, successor: _Part, headroom: Array, wanted: Array) -> Array:
    """The least sum of the two parts' costs over all ways to share the headroom: it is convex."""

    def total(share: Array) -> Array:
        own = reward.cost(share * headroom, wanted)
        return own + successor.cost((1 - share) * headroom, wanted)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        rising = lax.stop_gradient(jax.grad(total)(middle)) > 0
        return jnp.where(rising, bracket[0], middle), jnp.where(rising, middle, bracket[1])

    ends = jnp.maximum(1 - successor.room / headroom, 0), jnp.minimum(reward.room / headroom, 1)
    low, high = lax.fori_loop(0, _HALVINGS, halve, lax.stop_gradient(ends))
    return total(jnp.clip((low + high) / 2, 0, 1))
