"""The regret lower bounds for deterministic MDPs (Tranos and Proutiere)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from imedrl_jax._xla.host import on_host
from imedrl_jax.bounds.cutting_planes import bracket
from imedrl_jax.bounds.problem import Problem
from imedrl_jax.common.errors import InputError, canonical_name, is_concrete
from imedrl_jax.deterministic import graph
from imedrl_jax.deterministic.families import Family, family_of, named_family
from imedrl_jax.deterministic.information import information
from imedrl_jax.deterministic.tables import edge_means
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning.truth import Tables, Truth, truth_of


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class DeterministicBound:
    """Any consistent learner has regret of at least `constant`·log T, as T grows."""

    lower: Float[Array | np.ndarray, "*batch"]
    upper: Float[Array | np.ndarray, "*batch"]
    """The theorem's value lies between these two, which are equal for a closed form."""
    rates: Float[Array | np.ndarray, "*batch S A"]
    """Visits per log T that suffice, at the cost `upper`; 0 on optimal cycles."""
    gain: Float[Array | np.ndarray, "*batch"]
    optimal_cycle: Int[Array | np.ndarray, "*batch S"]
    """The action of each state on one optimal cycle; −1 for the other states."""
    method: str = field(metadata={"static": True})

    @property
    def constant(self) -> Float[Array | np.ndarray, "*batch"]:
        """`lower`, which is certainly a bound."""
        return self.lower


def deterministic_lower_bound(
    next_state: Any,
    mean: Any = None,
    family: str | None = None,
    sigma: Any = None,
    structure: str = "edges",
    *,
    tie_tolerance: float | None = None,
) -> DeterministicBound:
    """The asymptotic regret lower bound for known, deterministic transitions.

    It uses Corollary 2 or Theorem 2 where they apply, and otherwise brackets Theorem 1. The work
    is done on the host, in 64 bits. The means may be traced by `jit` and `vmap`, but not by `grad`.

    Args:
        next_state: A table [S, A] with −1 for a missing action, or a deterministic MDP.
        mean: Mean rewards [S, A], with any leading axes for a batch. With the structure "states",
            [S] will do. By default those of the MDP.
        family: "bernoulli" (the default for tables), "gaussian", "poisson" or "exponential". By
            default that of the MDP.
        sigma: The standard deviation of Gaussian rewards.
        structure: "edges" if each pair has its own unknown mean. "states" if the learner knows
            that a reward depends only on the state entered.
        tie_tolerance: Gaps up to this count as 0. The bound jumps at a tie. By default only those
            that the rounding of the means can explain do.

    >>> line = [[1, -1], [2, 0], [-1, 1]]
    >>> means = [[0.2, 0], [0.9, 0.6], [0, 0.5]]
    >>> print(f"{deterministic_lower_bound(line, means, 'gaussian', 0.5).constant:.4f}")
    1.6667
    """
    structure = canonical_name(structure, ("edges", "states"), "structure")
    table, mean, laws = _read_arguments(next_state, mean, family, sigma)
    given = np.result_type(getattr(mean, "dtype", float), np.float32)
    means = edge_means(table, mean, laws, by_state=structure == "states")
    if tie_tolerance is not None and not 0 <= tie_tolerance < np.inf:
        raise InputError(f"tie_tolerance must be at least 0, not {tie_tolerance}.")
    method, solver = _pick_method(table, structure == "states")

    def compute(laws: Family, means: np.ndarray) -> tuple[np.ndarray, ...]:
        flat = means.reshape(-1, *table.shape).astype(float)
        truth = _solve_graph(table, flat, given)
        gaps = np.where((truth.gaps > (tie_tolerance or 0)) & (table != graph.NONE), truth.gaps, 0)
        rows = np.flatnonzero(truth.converged)
        lower, upper, rates = (np.full((len(flat), *x), np.nan) for x in ((), (), table.shape))
        if len(rows):
            inputs = (x[rows].reshape(-1, table.size) for x in (flat, gaps))
            lower[rows], upper[rows], rates.reshape(len(flat), -1)[rows] = solver(laws, *inputs)
        floats = (x.astype(means.dtype) for x in (lower, upper, rates, truth.gain))
        found = *floats, _cycle_of(table, truth.policy)
        return tuple(x.reshape(means.shape[:-2] + x.shape[1:]) for x in found)

    def for_each(laws: Family, means: np.ndarray) -> tuple[np.ndarray, ...]:
        """Under `vmap`, the family's parameter has the batch's first axes too."""
        if len(np.unique(sigmas := np.ravel(jax.tree.leaves(laws)))) <= 1:
            return compute(jax.tree.map(lambda _: float(sigmas[0]), laws), means)
        parts = [for_each(jax.tree.map(itemgetter(i), laws), x) for i, x in enumerate(means)]
        return tuple(map(np.stack, zip(*parts, strict=True)))

    if is_concrete(means, laws):
        lower, upper, rates, gain, cycle = for_each(laws, means)
    else:
        laws, means = jax.tree.map(jnp.asarray, (laws, means))
        each, S = np.zeros(means.shape[:-2], means.dtype), len(table)
        like: Any = (
            each,
            each,
            np.zeros(means.shape, means.dtype),
            each,
            np.zeros((*each.shape, S), "i4"),
        )
        lower, upper, rates, gain, cycle = on_host(for_each, like, laws, means)
    return DeterministicBound(
        lower=lower, upper=upper, rates=rates, gain=gain, optimal_cycle=cycle, method=method
    )


def _solve_graph(table: np.ndarray, means: np.ndarray, given: np.dtype) -> Truth:
    """For means [n, S, A] that were rounded to the type `given`."""
    P, available = np.eye(len(table), dtype=given)[table], table != graph.NONE
    P, available = (np.broadcast_to(x, (len(means), *x.shape)) for x in (P, available))
    return truth_of(Tables(P, means, np.abs(means), available))


def _cycle_of(table: np.ndarray, policies: np.ndarray) -> np.ndarray:
    """Each policy's actions on the cycle that it leads state 0 to, and −1 elsewhere."""
    rows, actions = np.arange(len(policies)), np.full_like(policies, graph.NONE)
    states = np.zeros_like(rows)
    for step in range(2 * len(table)):
        if step >= len(table):
            actions[rows, states] = policies[rows, states]
        states = table[states, policies[rows, states]]
    return actions


def _read_arguments(
    next_state: Any, mean: Any, family: str | None, sigma: Any
) -> tuple[np.ndarray, Any, Family]:
    if not isinstance(next_state, MDP):
        if mean is None:
            raise InputError("Give the mean rewards with next_state, or give an MDP in its place.")
        return graph.checked_graph(next_state), mean, named_family(family or "bernoulli", sigma)
    mdp = as_mdp(next_state)
    table = graph.next_states_of(mdp)
    laws = named_family(family, sigma) if family else family_of(mdp.rewards, mdp.available)
    if laws is None or (sigma is not None and not family):
        raise InputError(
            "Name the family, unless the MDP's rewards are all Bernoulli, Poisson, exponential, "
            "or normal with one scale, and sigma is left out."
        )
    return table, mdp.mean_rewards if mean is None else mean, laws


def _pick_method(table: np.ndarray, by_state: bool) -> tuple[str, Callable[..., Any]]:
    """Its name, and a solver.

    A solver takes the family, means [n, S·A] and gaps [n, S·A], and returns both ends and rates.
    """
    if by_state and (loops := graph.loops_of(table)) is not None:
        return "Corollary 2", functools.partial(_cycle_by_cycle, loops)
    # A graph whose cycles are edge-disjoint has this many, and their lengths add up to its edges.
    fewest = int((table != graph.NONE).sum()) - len(table) + 1
    cycles = None if by_state else graph.cycles_of(table, fewest)
    if cycles is not None and np.count_nonzero(cycles != graph.NONE) == fewest + len(table) - 1:
        return "Theorem 2", functools.partial(_cycle_by_cycle, cycles)

    def general(family: Family, means: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, ...]:
        found = [
            bracket(Problem.of(table, family, *x, by_state)) for x in zip(means, gaps, strict=True)
        ]
        return tuple(map(np.array, zip(*found, strict=True)))

    return "Theorem 1", general


def _cycle_by_cycle(
    cycles: np.ndarray, family: Family, means: np.ndarray, gaps: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Cycles that share no parameter are explored independently, as the arms of a bandit."""
    rates, constant = np.zeros_like(means), np.zeros(len(means))
    lengths = (cycles != graph.NONE).sum(1)
    for length in np.unique(lengths):
        edges = cycles[lengths == length, :length]
        deficits, r = gaps[:, edges].sum(-1), means[:, edges]
        needed = information(family, r, np.ones_like(r), np.ones(r.shape, bool), deficits).value
        laps = np.divide(1, needed, where=needed > 0, out=np.zeros_like(needed))
        rates[:, edges] = laps[..., None]
        constant += (laps * deficits).sum(-1)
    return constant, constant, rates
