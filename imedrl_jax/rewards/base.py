"""What the simulator and the bounds ask of a reward law."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from imedrl_jax._xla.indexing import Index
from imedrl_jax.common.errors import InputError
from imedrl_jax.common.pytrees import Module
from imedrl_jax.numerics.sampling import Noise

Table = Float[Array, "*laws"]
Atoms = tuple[Float[Array, "*laws V"], Float[Array, "*laws V"]]
"""Values, and weights in proportion to their probabilities."""
Fault = tuple[Any, str]
"""A NumPy mask of the pairs at fault, and what is wrong with them."""


def is_finite(table: Any) -> Any:
    """`np.isfinite` of a parameter, which is a NumPy array while `make_mdp` checks it."""
    return np.isfinite(table)


class RewardLaw(Module, ABC):
    """The reward distributions of all pairs, [S, A], or of all pairs' next states, [S, A, S]."""

    outcome_axes = 0
    """How many axes each parameter has after those."""

    @property
    def axes(self) -> int:
        """How many axes the laws are laid out on."""
        return np.ndim(jax.tree.leaves(self)[0]) - self.outcome_axes

    def for_step(self, s: Any, a: Any, next_state: Any, noise: Noise) -> Float[Array, ""]:
        """The reward of one step."""
        return self.sample((s, a, next_state)[: self.axes], noise)

    @property
    @abstractmethod
    def mean(self) -> Table:
        """Each pair's mean reward."""

    @abstractmethod
    def sample(self, pair: Index, noise: Noise) -> Float[Array, ""]:
        """A reward of `pair`, which is (state, action) or (state, action, next state)."""

    @abstractmethod
    def support(self) -> tuple[Any, Any]:
        """Each pair's least and greatest possible reward, in NumPy."""

    def atoms(self) -> Atoms:
        """A finite law that stands for each pair's in expectations, by quadrature if need be."""
        raise InputError(f"{type(self).__name__} rewards are not known to be bounded above.")

    def faults(self) -> Iterator[Fault]:
        """The ways in which the parameters can be invalid."""
        yield from ()
