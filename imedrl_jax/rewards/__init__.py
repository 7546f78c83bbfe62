"""Reward laws, one for each state-action pair, for `make_mdp(P, rewards=...)`.

Parameters may be numbers, lists or arrays: `make_mdp` broadcasts them to [S, A] and checks them.
If one has three axes, the reward depends on the next state, and all are broadcast to [S, A, S].
"""

from imedrl_jax.rewards.base import RewardLaw
from imedrl_jax.rewards.continuous import (
    Beta,
    BoundMinusExponential,
    Exponential,
    Normal,
    TruncatedNormal,
)
from imedrl_jax.rewards.discrete import Bernoulli, Constant, Finite, Poisson

__all__ = [
    "Bernoulli",
    "Beta",
    "BoundMinusExponential",
    "Constant",
    "Exponential",
    "Finite",
    "Normal",
    "Poisson",
    "RewardLaw",
    "TruncatedNormal",
]
