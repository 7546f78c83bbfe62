"""`analyze`: an MDP's class, and the quantities in which regret bounds are stated."""

import contextlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from imedrl_jax._xla.wide import unpack
from imedrl_jax.bounds import structure
from imedrl_jax.bounds.diameter import diameter
from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning import solve
from imedrl_jax.planning.truth import SeveralGains


@dataclass(frozen=True, kw_only=True)
class Analysis:
    ergodic: bool
    """Every policy reaches every state from every other. It may be periodic."""
    communicating: bool
    """Some policy does."""
    weakly_communicating: bool
    """Communicating, except for states that every policy leaves for good."""
    deterministic: bool
    gain: float
    """NaN, like the span and the gaps, if the optimal gain depends on the state."""
    bias_span: float
    gaps: np.ndarray = field(repr=False)
    mdp: MDP = field(repr=False)

    @property
    def least_gap(self) -> float:
        """The least gap of a suboptimal pair; ∞ if there is none."""
        return float(self.gaps.min(where=self.gaps != 0, initial=math.inf))

    @cached_property
    def diameter(self) -> float:
        """∞ unless the MDP communicates. It is costly, so it is found when first read."""
        if not self.communicating:
            return math.inf
        return diameter(np.asarray(self.mdp.transitions), np.asarray(self.mdp.available))


def analyze(mdp: MDP) -> Analysis:
    """Classify an MDP, and find its gain, bias span, gaps and diameter.

    >>> from imedrl_jax import make_env
    >>> found = analyze(make_env("river-swim-6"))
    >>> found.ergodic, found.communicating, round(found.diameter, 3)
    (False, True, 13.878)
    """
    if not is_concrete(mdp):
        raise InputError("analyze runs on the host. Under jit or vmap, use solve and lower_bound.")
    mdp = as_mdp(mdp)
    tables = np.asarray(mdp.transitions) > 0, np.asarray(mdp.available)
    gain, span, gaps = math.nan, math.nan, np.full(mdp.available.shape, np.nan)
    communicating = structure.is_communicating(*tables)
    weakly = communicating or structure.is_weakly_communicating(*tables)
    with contextlib.suppress(SeveralGains):
        digits: Any = jax.device_get(solve(mdp).digits)
        gain, span = float(unpack(digits.gain)), float(np.ptp(unpack(digits.bias)))
        gaps = unpack(digits.gaps).copy()
    return Analysis(
        ergodic=communicating and bool(structure.is_ergodic(*tables)),
        communicating=communicating,
        weakly_communicating=weakly,
        deterministic=structure.is_deterministic(*tables),
        gain=gain,
        bias_span=span,
        gaps=gaps,
        mdp=mdp,
    )
