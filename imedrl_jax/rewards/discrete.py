"""Reward laws with separate values."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from imedrl_jax._xla.indexing import Index, get
from imedrl_jax.numerics.sampling import Noise, draw, to_key, to_thresholds
from imedrl_jax.rewards.base import Atoms, Fault, RewardLaw, Table


class Constant(RewardLaw):
    """Always `value`."""

    value: Table

    @property
    def mean(self) -> Table:
        return self.value

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        return get(self.value, pair)

    def support(self) -> tuple[Any, Any]:
        return self.value, self.value

    def atoms(self) -> Atoms:
        return self.value[..., None], jnp.ones_like(self.value)[..., None]


class Bernoulli(RewardLaw):
    """1 with the given probability, else 0."""

    probability: Table

    @property
    def mean(self) -> Table:
        return self.probability

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        threshold = jnp.ceil(get(self.probability, pair) * 2.0**31).astype(jnp.uint32)
        return ((noise[1] >> 1) < threshold).astype(self.probability.dtype)

    def support(self) -> tuple[Any, Any]:
        return 1.0 * (self.probability == 1), 1.0 * (self.probability > 0)

    def atoms(self) -> Atoms:
        weights = jnp.stack([1 - self.probability, self.probability], -1)
        return jnp.broadcast_to(jnp.arange(2.0), weights.shape), weights

    def faults(self) -> Iterator[Fault]:
        yield (self.probability < 0) | (self.probability > 1), "a Bernoulli mean must be in [0, 1]"


class Finite(RewardLaw):
    """One of V values, each with its probability."""

    outcome_axes = 1
    values: Float[Array, "*laws V"]
    probabilities: Float[Array, "*laws V"]

    @property
    def mean(self) -> Table:
        return (self.values * self.probabilities).sum(-1) / self.probabilities.sum(-1)

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        outcome = draw(to_thresholds(get(self.probabilities, pair)), (), noise[1])
        return get(self.values, (*pair, outcome))

    def support(self) -> tuple[Any, Any]:
        possible = self.probabilities > 0
        return (
            np.where(possible, self.values, np.inf).min(-1),
            np.where(possible, self.values, -np.inf).max(-1),
        )

    def atoms(self) -> Atoms:
        return self.values, self.probabilities

    def faults(self) -> Iterator[Fault]:
        yield (self.probabilities < 0).any(-1), "a reward has a negative probability"
        yield abs(self.probabilities.sum(-1) - 1) > 1e-5, "reward probabilities must sum to 1"


class Poisson(RewardLaw):
    """A count of mean `rate`."""

    rate: Table

    @property
    def mean(self) -> Table:
        return self.rate

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        rate = get(self.rate, pair)
        return jax.random.poisson(to_key(noise), rate).astype(rate.dtype)

    def support(self) -> tuple[Any, Any]:
        return np.zeros_like(self.rate), np.where(self.rate > 0, np.inf, 0)

    def faults(self) -> Iterator[Fault]:
        yield (self.rate < 0) | (self.rate > 1e5), "a Poisson rate must be from 0 to 100,000"
