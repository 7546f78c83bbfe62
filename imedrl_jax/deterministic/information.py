"""The information of a cycle: the least evidence against its being optimal.

    I = min of Σ w·kl(r, r + δ) over lifts δ ≥ 0 of its free means, with Σ δ = its deficit.

At the minimum, every w·kl has one slope λ. The paper's Corollary 1 lifts all means equally, which
is the minimiser only for Gaussians.
"""

import math
from typing import Any, NamedTuple

from imedrl_jax._xla.backend import backend_of
from imedrl_jax.deterministic.families import Family

_SCAN, _ZOOMS = 16, 9


class Information(NamedTuple):
    value: Any  # [...]; ∞ if the means cannot rise that far
    lifts: Any  # [..., L]


def information(family: Family, means: Any, weights: Any, free: Any, deficits: Any) -> Information:
    """I for cycles whose L slots lie along the last axis, in NumPy or JAX.

    Args:
        family: That of the rewards.
        means: r, [..., L].
        weights: w > 0, [..., L].
        free: Which slots may be lifted, [..., L]. The others' means and weights are ignored.
        deficits: [...]. With 0, the information is 0.
    """
    backend = backend_of(means)
    xp, total, floats = backend.xp, backend.total, backend.xp.finfo(means.dtype)
    means, weights = xp.where(free, means, 0.5), xp.where(free, weights, 1)
    deficits = deficits[..., None]
    room = total(xp.where(free, family.domain[1] - means, 0))
    possible = room > deficits + 16 * floats.eps * xp.minimum(deficits, 1)

    def lifts_at(log_slope: Any) -> Any:
        lifts = family.lift(means, xp.exp(log_slope) / weights)
        return xp.where(free, xp.minimum(lifts, deficits), 0)

    def halve(bracket: tuple[Any, Any]) -> tuple[Any, Any]:
        middle = (bracket[0] + bracket[1]) / 2
        short = total(lifts_at(middle)) < deficits
        return xp.where(short, middle, bracket[0]), xp.where(short, bracket[1], middle)

    # An error in the slope changes the value only to second order.
    end, halvings = (100, 44) if floats.bits == 64 else (35, 24)
    ends = xp.zeros_like(room) - end, xp.zeros_like(room) + end
    low, high = map(lifts_at, backend.repeat(halvings, halve, ends))
    share = (deficits - total(low)) / xp.maximum(total(high - low), floats.tiny)
    lifts = low + (high - low) * xp.where(possible, xp.clip(share, 0, 1), 0)
    value = total(weights * family.divergence(means, lifts))
    if not family.convex:
        other, other_lifts = _with_one_far_lift(family, means, weights, free, deficits)
        value, lifts = xp.minimum(value, other), xp.where(other < value, other_lifts, lifts)
    value = xp.where(deficits > 0, xp.where(possible, value, math.inf), 0)
    return Information(value[..., 0], lifts)


def _with_one_far_lift(
    family: Family, means: Any, weights: Any, free: Any, deficits: Any
) -> tuple[Any, Any]:
    """The best choice for exponential rewards in which one mean, the pivot, more than doubles.

    At most one does at the minimum. For each pivot, scan the slope that the others share, give
    the pivot what remains of the deficit, and zoom in on the least cost.
    """
    backend = backend_of(means)
    xp, total = backend.xp, backend.total

    def at_least(keys: Any, values: Any) -> Any:
        return xp.take_along_axis(values, keys.argmin(-1)[..., None], -1)

    slopes = xp.where(free, weights / (4 * means), math.inf)
    steepest = xp.minimum(at_least(slopes, slopes), 1e30) * (1 - 4 * xp.finfo(means.dtype).eps)

    def lifts_at(shares: Any) -> Any:
        """From [..., pivots, n] shares of the steepest slope to [..., pivots, n, L] lifts."""
        r, w, movable = (x[..., None, None, :] for x in (means, weights, free))
        return xp.where(movable, family.lift(r, (shares * steepest[..., None])[..., None] / w), 0)

    def cost(shares: Any) -> tuple[Any, Any]:
        lifts = lifts_at(shares)
        pivots = xp.eye(means.shape[-1], dtype=bool)[:, None]
        pivots = xp.broadcast_to(pivots, lifts.shape)
        rest = deficits[..., None, None] - total(xp.where(pivots, 0, lifts))
        lifts = xp.where(pivots, xp.maximum(rest, 0), lifts)
        r, w = means[..., None, None, :], weights[..., None, None, :]
        far = free[..., None] & (rest[..., 0] >= means[..., None])
        return xp.where(far, total(w * family.divergence(r, lifts))[..., 0], math.inf), lifts

    def zoom(window: tuple[Any, Any]) -> tuple[Any, Any]:
        centre, width = window
        steps = xp.linspace(-1, 1, _SCAN + 1, dtype=means.dtype)
        shares = xp.clip(centre + width * xp.broadcast_to(steps, (*means.shape, _SCAN + 1)), 0, 1)
        return at_least(cost(shares)[0], shares), width * 2 / _SCAN

    half = xp.zeros_like(means)[..., None] + 0.5
    costs, lifts = cost(backend.repeat(_ZOOMS, zoom, (half, half))[0])
    costs = costs[..., 0]
    best = xp.take_along_axis(lifts[..., 0, :], costs.argmin(-1)[..., None, None], -2)
    return at_least(costs, costs), best[..., 0, :]
