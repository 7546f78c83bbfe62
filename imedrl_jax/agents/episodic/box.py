"""Confidence sets that bound each next state's probability, and the best law in them."""

from typing import NamedTuple

from jaxtyping import Array, Float

from imedrl_jax.kernels.indexing import get
from imedrl_jax.kernels.rows import column_sums, descending, pour


class Box(NamedTuple):
    """For each pair, the laws q with lower ≤ q ≤ lower + room.

    The state of greatest bias has `best_room` instead. That also covers an L1 ball, whose best
    law adds mass to that state alone.
    """

    lower: Float[Array, "S P"]
    room: Float[Array, "S P"]
    best_room: Float[Array, "S P"]
    spare: Float[Array, " P"]  # the mass that `lower` leaves to be placed

    @classmethod
    def of(cls, lower: Array, room: Array, best_room: Array) -> "Box":
        return cls(lower, room, best_room, 1 - column_sums(lower))

    def best_laws(self, bias: Float[Array, " S"]) -> Float[Array, "S P"]:
        """Each pair's law of greatest mean bias: the spare mass goes to the best states first."""
        order = descending(bias)
        return pour(self.spare, order, self.lower, self.room, get(self.best_room, (order[0],)))
