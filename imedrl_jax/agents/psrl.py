"""Posterior sampling: PSRL and TSDE, which differ only in when an episode ends."""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from imedrl_jax._xla.indexing import get
from imedrl_jax._xla.reductions import larger
from imedrl_jax.agents.counts import Counts
from imedrl_jax.agents.episodic.base import EpisodicAgent, EpisodicState
from imedrl_jax.agents.episodic.confidence import Exactly
from imedrl_jax.agents.episodic.model import Model, sample_posterior
from imedrl_jax.agents.parameters import choice, number
from imedrl_jax.mdp import Transition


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
        wins, losses = seen.total_rewards, larger(seen.visits - seen.total_rewards, 0)
        rewards, laws = sample_posterior(key, 1 + wins, 1 + losses, seen.successors + self.prior)
        if self.known_rewards:
            rewards = seen.units.own(state.known["mean_rewards"])
        # A drawn law reaches every state, so a plan seldom needs damping.
        return Model(rewards, Exactly(laws), 1 / seen.time.astype(float), damping=1.0)


class TSDE(PSRL):
    """Thompson sampling with dynamic episodes, after Ouyang, Gagrani, Nayyar and Jain (2017).

    An episode ends once it is a step longer than the last, or a pair's visits more than double.
    """

    def allowance(self, seen: Counts) -> Array:
        return seen.visits

    def update(self, state: EpisodicState, transition: Transition) -> EpisodicState:
        state = super().update(state, transition)
        doubled = get(state.episode.allowance, (transition.state, transition.action)) < 0
        deadline = jnp.where(doubled, 0, state.episode.deadline)
        return replace(state, episode=replace(state.episode, deadline=deadline))

    def goes_on(self, state: EpisodicState, s: Array, action: Array) -> Array:
        return state.seen.time <= state.episode.deadline
