"""Reward laws, one for each state-action pair, for `make_mdp(P, rewards=...)`.

Parameters may be numbers, lists or arrays: `make_mdp` broadcasts them to [S, A] and checks them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float

from imedrl_jax.kernels.indexing import Index, get
from imedrl_jax.sampling import Noise, draw, to_key, to_thresholds, to_uniform

Table = Float[Array, "*batch S A"]
Fault = tuple[Any, str]
"""A NumPy mask of the pairs at fault, and what is wrong with them."""


def _finite(table: Any) -> Any:
    """`np.isfinite` of a parameter, which is a NumPy array while `make_mdp` checks it."""
    return np.isfinite(table)


class RewardLaw(ABC):
    """The reward distributions of all pairs."""

    outcome_axes: ClassVar[int] = 0
    """How many axes each parameter has after [S, A]."""

    @property
    @abstractmethod
    def mean(self) -> Table:
        """Each pair's mean reward."""

    @abstractmethod
    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        """A reward of `pair`, which is (state, action)."""

    @abstractmethod
    def support(self) -> tuple[Any, Any]:
        """Each pair's least and greatest possible reward, in NumPy."""

    def faults(self) -> Iterator[Fault]:
        """The ways in which the parameters can be invalid."""
        yield from ()


@register_dataclass
@dataclass(frozen=True, kw_only=True)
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


@register_dataclass
@dataclass(frozen=True, kw_only=True)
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

    def faults(self) -> Iterator[Fault]:
        yield (self.probability < 0) | (self.probability > 1), "a Bernoulli mean must be in [0, 1]"


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Finite(RewardLaw):
    """One of V values, each with its probability."""

    outcome_axes: ClassVar[int] = 1
    values: Float[Array, "*batch S A V"]
    probabilities: Float[Array, "*batch S A V"]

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

    def faults(self) -> Iterator[Fault]:
        yield (self.probabilities < 0).any(-1), "a reward has a negative probability"
        yield abs(self.probabilities.sum(-1) - 1) > 1e-5, "reward probabilities must sum to 1"


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class TruncatedNormal(RewardLaw):
    """A normal(loc, scale) conditioned on [low, high]. With a scale of 0, always `loc`."""

    loc: Table
    scale: Table
    low: Table
    high: Table

    def _standardised(self) -> tuple[Array, Array, Array]:
        """The window in standard units, and the signed scale that maps them back.

        The window is mirrored to lie mostly below 0, where the normal's CDF keeps its digits.
        """
        scale = jnp.where(self.loc - self.low < self.high - self.loc, -self.scale, self.scale)
        unit = jnp.where(scale == 0, 1, scale)
        ends = (self.low - self.loc) / unit, (self.high - self.loc) / unit
        return jnp.minimum(*ends), jnp.maximum(*ends), scale

    @property
    def mean(self) -> Table:
        start, end, scale = self._standardised()
        mass = jnp.where(scale == 0, 1, ndtr(end) - ndtr(start))
        mean = self.loc + scale * (norm.pdf(start) - norm.pdf(end)) / mass
        return jnp.clip(mean, self.low, self.high)

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        law = jax.tree.map(lambda table: get(table, pair).astype(float), self)

        def invert() -> Array:
            start, end, scale = law._standardised()
            level = ndtr(start) + to_uniform(noise[1]) * (ndtr(end) - ndtr(start))
            level = jnp.minimum(level, 1 - jnp.finfo(level.dtype).epsneg)
            return jnp.clip(law.loc + scale * ndtri(level), law.low, law.high)

        return lax.cond(law.scale == 0, lambda: law.loc, invert)

    def support(self) -> tuple[Any, Any]:
        spread = self.scale > 0
        return np.where(spread, self.low, self.loc), np.where(spread, self.high, self.loc)

    def faults(self) -> Iterator[Fault]:
        yield ~_finite(self.loc + self.scale), "loc and scale must be finite"
        yield self.scale < 0, "the scale must not be negative"
        yield (
            self.high - self.low < 0.1 * self.scale,
            "high must exceed low by a tenth of the scale; for a flatter law use Beta",
        )
        yield (
            np.maximum(self.low - self.loc, self.loc - self.high) > 8 * self.scale,
            "loc must be within 8 scales of [low, high]",
        )


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Beta(RewardLaw):
    """Beta(alpha, beta), on [0, 1]."""

    alpha: Table
    beta: Table

    @property
    def mean(self) -> Table:
        return self.alpha / (self.alpha + self.beta)

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        alpha, beta = get(self.alpha, pair), get(self.beta, pair)
        return jax.random.beta(to_key(noise), alpha, beta, dtype=alpha.dtype)

    def support(self) -> tuple[Any, Any]:
        return np.zeros_like(self.alpha), np.ones_like(self.alpha)

    def faults(self) -> Iterator[Fault]:
        valid = (self.alpha > 0) & (self.beta > 0) & _finite(self.alpha + self.beta)
        yield ~valid, "alpha and beta must be positive and finite"


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class BoundMinusExponential(RewardLaw):
    """`bound` minus an exponential variable of mean `scale`: unbounded below."""

    bound: Table
    scale: Table

    @property
    def mean(self) -> Table:
        return self.bound - self.scale

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        return get(self.bound, pair) + get(self.scale, pair) * jnp.log(to_uniform(noise[1]))

    def support(self) -> tuple[Any, Any]:
        return np.where(self.scale > 0, -np.inf, self.bound), self.bound

    def faults(self) -> Iterator[Fault]:
        yield ~_finite(self.scale) | (self.scale < 0), "the scale must be finite, not negative"
