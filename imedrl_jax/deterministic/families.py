"""One-parameter families of reward laws, by their means. Methods take NumPy or JAX arrays."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from imedrl_jax import rewards
from imedrl_jax._xla.backend import backend_of
from imedrl_jax.common.errors import InputError, is_concrete, look_up
from imedrl_jax.common.pytrees import Module


class Family(Module, ABC):
    domain: ClassVar[tuple[float, float]]
    """The range of the rewards."""
    convex: ClassVar[bool] = True
    """Whether `divergence` is convex in the lift."""

    @abstractmethod
    def law(self, mean: Any) -> rewards.RewardLaw:
        """The laws with these means."""

    @abstractmethod
    def divergence(self, mean: Any, lift: Any) -> Any:
        """kl(mean, mean + lift), for a lift of at least 0."""

    @abstractmethod
    def lift(self, mean: Any, slope: Any) -> Any:
        """The least lift at which `divergence` has this slope; ∞ if there is none."""

    @abstractmethod
    def radius(self, mean: Any, level: Any) -> Any:
        """A lift whose `divergence` is at least `level`."""


def _log_ratio(mean: Any, lift: Any) -> Any:
    """mean·log(1 + lift/mean), which is 0 for a mean of 0."""
    xp = backend_of(lift).xp
    ratio = xp.maximum(lift / xp.where(mean > 0, mean, 1), xp.finfo(lift.dtype).epsneg - 1)
    return mean * xp.log1p(ratio)


class Bernoulli(Family):
    domain: ClassVar[tuple[float, float]] = 0.0, 1.0

    def law(self, mean: Any) -> rewards.RewardLaw:
        return rewards.Bernoulli(probability=mean)

    def divergence(self, mean: Any, lift: Any) -> Any:
        return -_log_ratio(mean, lift) - _log_ratio(1 - mean, -lift)

    def lift(self, mean: Any, slope: Any) -> Any:
        """The root of lift = slope·q·(1 − q), with q = mean + lift, in the form that is stable."""
        xp, variance, b = backend_of(slope).xp, mean * (1 - mean), 1 - slope * (1 - 2 * mean)
        root = xp.abs(b) + xp.sqrt(b * b + 4 * slope * slope * variance)
        lift = xp.where(b > 0, 2 * slope * variance, root) / xp.where(b > 0, root, 2 * slope)
        return xp.minimum(lift, 1 - mean)

    def radius(self, mean: Any, level: Any) -> Any:
        return (level / 2) ** 0.5


class Gaussian(Family):
    domain: ClassVar[tuple[float, float]] = -math.inf, math.inf
    sigma: Any

    def law(self, mean: Any) -> rewards.RewardLaw:
        return rewards.Normal(loc=mean, scale=self.sigma)

    def divergence(self, mean: Any, lift: Any) -> Any:
        return (lift / self.sigma) ** 2 / 2

    def lift(self, mean: Any, slope: Any) -> Any:
        return slope * self.sigma**2

    def radius(self, mean: Any, level: Any) -> Any:
        return self.sigma * (2 * level) ** 0.5


class Poisson(Family):
    domain: ClassVar[tuple[float, float]] = 0.0, math.inf

    def law(self, mean: Any) -> rewards.RewardLaw:
        return rewards.Poisson(rate=mean)

    def divergence(self, mean: Any, lift: Any) -> Any:
        return lift - _log_ratio(mean, lift)

    def lift(self, mean: Any, slope: Any) -> Any:
        xp = backend_of(slope).xp
        return xp.where(slope < 1, mean * slope / xp.where(slope < 1, 1 - slope, 1), math.inf)

    def radius(self, mean: Any, level: Any) -> Any:
        return (2 * mean * level) ** 0.5 + 2 * level


class Exponential(Family):
    domain: ClassVar[tuple[float, float]] = 0.0, math.inf
    convex: ClassVar[bool] = False  # it is concave once the mean has doubled

    def law(self, mean: Any) -> rewards.RewardLaw:
        return rewards.Exponential(scale=mean)

    def divergence(self, mean: Any, lift: Any) -> Any:
        return backend_of(lift).xp.log1p(lift / mean) - lift / (mean + lift)

    def lift(self, mean: Any, slope: Any) -> Any:
        xp, share = backend_of(slope).xp, 4 * slope * mean
        lift = mean * share / (1 + xp.sqrt(xp.maximum(1 - share, 0))) ** 2
        return xp.where(share <= 1, lift, math.inf)

    def radius(self, mean: Any, level: Any) -> Any:
        xp = backend_of(level).xp
        return mean * xp.expm1(xp.minimum(level + (2 * level) ** 0.5, 40))


def named_family(name: str, sigma: Any = None) -> Family:
    kinds: dict[str, Any] = {"bernoulli": Bernoulli, "gaussian": Gaussian, "normal": Gaussian}
    kind = look_up(name, kinds | {"poisson": Poisson, "exponential": Exponential}, "reward family")
    if kind is not Gaussian:
        if sigma is not None:
            raise InputError(f"sigma is for Gaussian rewards, not {name}: leave it out.")
        return kind()
    if sigma is None or np.ndim(sigma) != 0 or (is_concrete(sigma) and not 0 < sigma < math.inf):
        raise InputError(f"Gaussian rewards need sigma, one positive number, not {sigma}.")
    return Gaussian(sigma=sigma)


def family_of(law: rewards.RewardLaw, available: Any) -> Family | None:
    """The family that holds all of an MDP's reward laws, if one does."""
    if isinstance(law, rewards.Normal):
        if not is_concrete(law.scale, available):
            return Gaussian(sigma=law.scale.max(where=available, initial=0))
        scales = np.asarray(law.scale)[np.asarray(available)]
        return Gaussian(sigma=float(scales[0])) if scales.min() == scales.max() > 0 else None
    families = {
        rewards.Bernoulli: Bernoulli(),
        rewards.Poisson: Poisson(),
        rewards.Exponential: Exponential(),
    }
    return families.get(type(law))
