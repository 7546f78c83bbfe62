"""Reward laws with densities."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from imedrl_jax._xla.indexing import Index, get
from imedrl_jax.numerics import dirichlet
from imedrl_jax.numerics.sampling import Noise, to_key, to_uniform
from imedrl_jax.rewards.base import Atoms, Fault, RewardLaw, Table, is_finite


def _nodes(end: float, like: Array) -> Float[Array, "... V"]:
    """Even steps in t, for integrals in sinh t. Such rules are accurate even at singular ends."""
    return jnp.expand_dims(jnp.linspace(-end, end, 129), range(like.ndim - 1))


def _beta_logits(alpha: Table, beta: Table) -> Atoms:
    """Atoms for the logit of a Beta variable."""
    alpha, beta = alpha[..., None], beta[..., None]
    nodes = _nodes(11, alpha)
    step = jnp.minimum(jnp.sqrt(1 / alpha + 1 / beta), 1) * jnp.sinh(nodes)
    logits = jnp.log(alpha / beta) + step
    density = alpha * jax.nn.log_sigmoid(logits) + beta * jax.nn.log_sigmoid(-logits)
    return logits, jax.nn.softmax(density) * jnp.cosh(nodes)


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
        far = 40 * jnp.abs(unit)  # an infinite end would make gradients NaN
        ends = (
            jnp.maximum(self.low - self.loc, -far) / unit,
            jnp.minimum(self.high - self.loc, far) / unit,
        )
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

    def atoms(self) -> Atoms:
        start, end, scale = (x[..., None] for x in self._standardised())
        start, end = jnp.maximum(start, -12), jnp.minimum(end, 8.5)
        nodes = _nodes(3.2, start)
        logits = jnp.pi * jnp.sinh(nodes)
        z = start + (end - start) * jax.nn.sigmoid(logits)
        weights = jnp.exp(-z * z / 2) * (jnp.cosh(nodes) / jnp.cosh(logits / 2) ** 2)
        return self.loc[..., None] + scale * z, weights

    def faults(self) -> Iterator[Fault]:
        yield ~is_finite(self.loc + self.scale), "loc and scale must be finite"
        yield self.scale < 0, "the scale must not be negative"
        yield (
            self.high - self.low < 0.1 * self.scale,
            "high must exceed low by a tenth of the scale; for a flatter law use Beta",
        )
        yield (
            np.maximum(self.low - self.loc, self.loc - self.high) > 8 * self.scale,
            "loc must be within 8 scales of [low, high]",
        )


class Beta(RewardLaw):
    """Beta(alpha, beta), on [0, 1]."""

    alpha: Table
    beta: Table

    @property
    def mean(self) -> Table:
        return self.alpha / (self.alpha + self.beta)

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        return dirichlet.beta(to_key(noise), get(self.alpha, pair), get(self.beta, pair))

    def support(self) -> tuple[Any, Any]:
        return np.zeros_like(self.alpha), np.ones_like(self.alpha)

    def atoms(self) -> Atoms:
        logits, weights = _beta_logits(self.alpha, self.beta)
        return jax.nn.sigmoid(logits), weights

    def faults(self) -> Iterator[Fault]:
        valid = (self.alpha > 0) & (self.beta > 0) & is_finite(self.alpha + self.beta)
        yield ~valid, "alpha and beta must be positive and finite"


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

    def atoms(self) -> Atoms:
        logits, weights = _beta_logits(*[jnp.ones_like(self.scale)] * 2)
        return self.bound[..., None] + self.scale[..., None] * jax.nn.log_sigmoid(logits), weights

    def faults(self) -> Iterator[Fault]:
        yield ~is_finite(self.scale) | (self.scale < 0), "the scale must be finite, not negative"


class Normal(RewardLaw):
    """A normal of mean `loc` and standard deviation `scale`: unbounded both ways."""

    loc: Table
    scale: Table

    @property
    def mean(self) -> Table:
        return self.loc

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        return get(self.loc, pair) + get(self.scale, pair) * ndtri(to_uniform(noise[1]))

    def support(self) -> tuple[Any, Any]:
        spread = self.scale > 0
        return np.where(spread, -np.inf, self.loc), np.where(spread, np.inf, self.loc)

    def faults(self) -> Iterator[Fault]:
        yield ~is_finite(self.loc + self.scale), "loc and scale must be finite"
        yield self.scale < 0, "the scale must not be negative"


class Exponential(RewardLaw):
    """An exponential variable of mean `scale`: unbounded above."""

    scale: Table

    @property
    def mean(self) -> Table:
        return self.scale

    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        return -get(self.scale, pair) * jnp.log(to_uniform(noise[1]))

    def support(self) -> tuple[Any, Any]:
        return np.zeros_like(self.scale), np.full_like(self.scale, np.inf)

    def faults(self) -> Iterator[Fault]:
        yield ~is_finite(self.scale) | (self.scale <= 0), "the scale must be positive and finite"
