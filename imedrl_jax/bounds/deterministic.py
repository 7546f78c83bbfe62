"""The regret lower bounds for deterministic MDPs (Tranos and Proutiere)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from imedrl_jax.bounds.cutting_planes import bracket
from imedrl_jax.bounds.problem import Problem
from imedrl_jax.deterministic import graph
from imedrl_jax.deterministic.families import Family, family_of, named_family
from imedrl_jax.deterministic.information import information
from imedrl_jax.deterministic.karp import best_cycle
from imedrl_jax.deterministic.tables import edge_means
from imedrl_jax.errors import InputError, canonical_name, is_concrete
from imedrl_jax.mdp import MDP, as_mdp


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
        tie_tolerance: Gaps up to this count as 0. The bound jumps at a tie. By default it is the
            rounding error of the means.

    >>> line = [[1, -1], [2, 0], [-1, 1]]
    >>> means = [[0.2, 0], [0.9, 0.6], [0, 0.5]]
    >>> print(f"{deterministic_lower_bound(line, means, 'gaussian', 0.5).constant:.4f}")
    1.6667
    """
    structure = canonical_name(structure, ("edges", "states"), "structure")
    table, mean, laws = _read_arguments(next_state, mean, family, sigma)
    eps = np.finfo(np.result_type(getattr(mean, "dtype", float), np.float32)).eps
    means = edge_means(table, mean, laws, by_state=structure == "states")
    if tie_tolerance is not None and not 0 <= tie_tolerance < np.inf:
        raise InputError(f"tie_tolerance must be at least 0, not {tie_tolerance}.")
    method, longest, solver = _pick_method(table, structure == "states")
    # Rounding adds up along a cycle or, if Karp's recursion is not in 64 bits, along a path.
    rounding = 4 * eps * (longest if is_concrete(means, laws) else len(table))

    def on_host(laws: Family, means: Any, gaps: Any) -> tuple[np.ndarray, ...]:
        dtype, means, gaps = means.dtype, np.asarray(means, float), np.asarray(gaps, float)
        noise = np.abs(means).max((-2, -1), keepdims=True) * max(rounding, 1e-15 * len(table))
        gaps = np.where(gaps > np.maximum(noise, tie_tolerance or 0), gaps, 0)
        laws = jax.tree.map(float, laws)
        flat = (x.reshape(-1, table.size) for x in (means, gaps))
        lower, upper, rates = solver(laws, *flat)
        ends = (end.reshape(means.shape[:-2]).astype(dtype) for end in (lower, upper))
        return *ends, rates.reshape(means.shape).astype(dtype)

    if is_concrete(means, laws):
        with jax.ensure_compile_time_eval(), jax.enable_x64(True):
            gain, gaps, cycle = jax.device_get(_best_cycles(table, means))
        lower, upper, rates = on_host(laws, means, gaps)
    else:
        means = jnp.asarray(means)
        gain, gaps, cycle = _best_cycles(table, means)
        lower, upper, rates = jax.pure_callback(
            on_host, (gain, gain, means), laws, means, gaps, vmap_method="sequential"
        )
    return DeterministicBound(
        lower=lower, upper=upper, rates=rates, gain=gain, optimal_cycle=cycle, method=method
    )


@jax.jit
def _best_cycles(next_state: Array, means: Array) -> tuple[Array, ...]:
    solve = functools.partial(best_cycle, next_state)
    return jnp.vectorize(solve, signature="(s,a)->(),(s,a),(s)")(means)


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
    return table, mdp.rewards.mean if mean is None else mean, laws


def _pick_method(table: np.ndarray, by_state: bool) -> tuple[str, int, Callable[..., Any]]:
    """Its name, the longest cycle that it can meet, and a solver.

    A solver takes the family, means [n, S·A] and gaps [n, S·A], and returns both ends and rates.
    """
    if by_state and (loops := graph.loops_of(table)) is not None:
        return "Corollary 2", 1, functools.partial(_cycle_by_cycle, loops)
    # A graph whose cycles are edge-disjoint has this many, and their lengths add up to its edges.
    fewest = int((table != graph.NONE).sum()) - len(table) + 1
    cycles = None if by_state else graph.cycles_of(table, fewest)
    if cycles is not None and np.count_nonzero(cycles != graph.NONE) == fewest + len(table) - 1:
        return "Theorem 2", cycles.shape[1], functools.partial(_cycle_by_cycle, cycles)

    def general(family: Family, means: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, ...]:
        found = [
            bracket(Problem.of(table, family, *x, by_state)) for x in zip(means, gaps, strict=True)
        ]
        return tuple(map(np.array, zip(*found, strict=True)))

    return "Theorem 1", len(table), general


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
