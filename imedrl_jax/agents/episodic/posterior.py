"""Posterior sampling: PSRL and TSDE, which differ only in when an episode ends."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from imedrl_jax.agents.episodic.base import EpisodicAgent, EpisodicState, Model
from imedrl_jax.agents.parameters import choice, number
from imedrl_jax.dirichlet import log_gammas, to_dirichlet
from imedrl_jax.kernels.indexing import get
from imedrl_jax.kernels.reductions import larger
from imedrl_jax.mdp import Transition
from imedrl_jax.pytrees import register_variant


@register_variant
@dataclass(frozen=True, kw_only=True)
class PSRL(EpisodicAgent):
    """Posterior sampling (Osband, Russo and Van Roy, 2013), with doubling episodes.

    Each episode follows the optimal policy of an MDP drawn from the posterior: a mean reward from
    Beta(1 + R, 1 + N − R), where R sums the pair's rewards, and a law from Dirichlet(α + counts).
    """

    prior: ArrayLike = number(1.0, "α, the Dirichlet weight of each next state.", open_ends=True)
    known_rewards: bool = choice(False, "Whether it is told the mean rewards.")

    @property
    def knows(self) -> tuple[str, ...]:
        return ("mean_rewards",) if self.known_rewards else ()

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        wins = seen.reward_sums[None, :, 0, 0]
        shapes = [1 + wins, 1 + larger(seen.visits[None] - wins, 0), seen.arrivals + self.prior]
        logs = log_gammas(key, jnp.concatenate(shapes, dtype=float))
        rewards, laws = jax.nn.sigmoid(logs[0] - logs[1]), to_dirichlet(logs[2:])
        if self.known_rewards:
            rewards = seen.rescaled(state.known["mean_rewards"].T.ravel())
        # A drawn law reaches every state, so a plan seldom needs damping.
        return Model.of(rewards, lambda bias: laws, 1 / seen.time.astype(float), 1.0)


@register_variant
@dataclass(frozen=True, kw_only=True)
class TSDE(PSRL):
    """Thompson sampling with dynamic episodes, after Ouyang, Gagrani, Nayyar and Jain (2017).

    An episode ends once it is a step longer than the last, or a pair's visits more than double.
    """

    def update(
        self, state: EpisodicState, transition: Transition, when: ArrayLike = True
    ) -> EpisodicState:
        state = super().update(state, transition, when)
        pair, episode = state.seen.pair(transition.state, transition.action), state.episode
        doubled = (get(episode.allowance, (pair,)) < 0) & when
        deadline = jnp.where(doubled, 0, episode.deadline)
        return replace(state, episode=replace(episode, deadline=deadline))

    def _goes_on(self, state: EpisodicState, s: Array, action: Array) -> Array:
        return state.seen.time <= state.episode.deadline

    def _allowance(self, visits: Array) -> Array:
        return visits
