"""Sets of laws of the next state, one for each pair, and the best law in each."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from imedrl_jax._xla.indexing import get
from imedrl_jax._xla.products import dot
from imedrl_jax._xla.rows import column_sums, descending, pour
from imedrl_jax.common.pytrees import inherits
from imedrl_jax.numerics import kl_ball
from imedrl_jax.planning.extended import Iterate, as_row, by_pair, by_state

Laws = Float[Array, "S A S"]
Backup = Callable[[Iterate, Array], Iterate]
"""One iteration of a plan, given each pair's mean next bias [S, A]."""


def next_bias(laws: Laws, bias: Float[Array, " S"]) -> Float[Array, "S A"]:
    """`laws @ bias`, in the order that vectorises."""
    return by_state(dot(bias, by_pair(laws)), len(bias))


class ConfidenceSet(ABC):
    hint: Any = None
    """What a plan starts with as its `hint`, which `iterate` may keep up to date."""

    @abstractmethod
    def best_laws(self, plan: Iterate) -> Laws:
        """Each pair's law of greatest mean `plan.bias`."""

    def iterate(self, plan: Iterate, backup: Backup) -> Iterate:
        """One or more iterations of extended value iteration."""
        return backup(plan, next_bias(self.best_laws(plan), plan.bias))


class Exactly(ConfidenceSet):
    """One law for each pair."""

    def __init__(self, laws: Laws) -> None:
        self._laws = by_pair(laws)

    def best_laws(self, plan: Iterate) -> Laws:
        return by_state(self._laws, len(plan.bias))


class Box(ConfidenceSet):
    """The laws q with lower ≤ q ≤ upper. The best state's limit is `best_upper`, if given."""

    def __init__(self, lower: Laws, upper: Laws, best_upper: Laws | None = None) -> None:
        self._lower = by_pair(lower)
        self._room = by_pair(upper) - self._lower
        self._best_room = self._room if best_upper is None else by_pair(best_upper) - self._lower
        self._spare = 1 - column_sums(self._lower)

    def best_laws(self, plan: Iterate) -> Laws:
        """The mass that `lower` leaves goes to the best states first."""
        order = descending(plan.bias)
        first_room = get(self._best_room, (order[0],))
        return by_state(pour(self._spare, order, self._lower, self._room, first_room), len(order))


class L1Ball(Box):
    """The laws within an L1 distance of the centre. If that is all 0, any law."""

    def __init__(self, centre: Laws, radius: Float[Array, "S A"]) -> None:
        laws = by_pair(centre)
        movable = jnp.where(column_sums(laws)[None] > 0, as_row(radius) / 2, 1)
        # The best law adds mass to the best state alone.
        tables = jnp.zeros_like(laws), laws, laws + movable
        super().__init__(*(by_state(x, len(laws)) for x in tables))


class KLBall(ConfidenceSet):
    """The laws q with KL(centre ‖ q) ≤ radius. If the centre is all 0, any law."""

    def __init__(self, centre: Laws, radius: Float[Array, "S A"]) -> None:
        self._centre, self._radius = by_pair(centre), by_pair(radius)
        self.hint = jnp.zeros_like(self._radius)

    def best_laws(self, plan: Iterate) -> Laws:
        laws = kl_ball.best_laws(self._centre, plan.bias, self._radius, self._search(plan)[1])
        return by_state(laws, len(laws))

    def iterate(self, plan: Iterate, backup: Backup) -> Iterate:
        if not inherits(self, KLBall, "best_laws"):
            return super().iterate(plan, backup)
        means, hint = self._search(plan)  # they need no table of laws
        return backup(plan._replace(hint=hint), by_state(means, len(plan.bias)))

    def _search(self, plan: Iterate) -> tuple[Array, Array]:
        return kl_ball.greatest_means(self._centre, plan.bias, self._radius, plan.hint)
