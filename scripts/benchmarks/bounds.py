"""The lower bounds, beside a plain NumPy and SciPy version."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import brentq

import imedrl_jax as ij
from benchmarks.timing import on_cores, print_table, seconds, unsolved, warm_seconds


def plain_constant(P: np.ndarray, R: np.ndarray) -> float:
    """Policy iteration, then a root search for each suboptimal pair. Rewards are Bernoulli."""
    states, policy = np.arange(len(P)), R.argmax(1)
    while True:
        bias = np.linalg.solve(np.eye(len(P)) - P[states, policy] + 1, R[states, policy])
        Q = R + P @ bias
        if (Q.max(1) <= Q[states, policy] + 1e-12).all():
            break
        policy = Q.argmax(1)
    constant, gaps = 0.0, Q.max(1, keepdims=True) - Q
    for s, a in np.argwhere(gaps > 1e-12):
        below = Q[s].max() - np.r_[bias, bias + 1]
        weights = np.r_[(1 - R[s, a]) * P[s, a], R[s, a] * P[s, a]]

        def slope(x: float, below: np.ndarray = below, weights: np.ndarray = weights) -> float:
            return weights @ (below / (1 + x * below))

        end = (1 - 1e-12) / -below.min()
        x = end if slope(end) >= 0 else brentq(slope, 0, end)
        constant += gaps[s, a] / (weights @ np.log1p(x * below))
    return constant


def _ergodic(actions: int) -> list[Any]:
    mdps = [ij.envs.random_mdp(25, actions, seed=i) for i in range(1024)]
    stack = jax.tree.map(lambda *tables: jnp.array(np.stack(tables)), *mdps)
    tables = list(
        zip(*(np.asarray(x, float) for x in (stack.transitions, stack.rewards.mean)), strict=True)
    )
    ours, plain = jax.jit(jax.vmap(ij.lower_bound)), []
    times = [
        seconds(lambda: plain.extend(plain_constant(*x) for x in tables)),
        warm_seconds(unsolved(ours), stack),
    ]
    error = np.abs(np.asarray(ours(stack).constant) / plain - 1)
    return [f"25 × {actions}", *times, times[0] / times[1], f"{np.median(error):.0e}"]


def _deterministic(states: int, actions: int, family: str) -> list[Any]:
    times, widths = [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        next_state = rng.integers(states, size=(states, actions))
        next_state[:, 0] = np.roll(np.arange(states), -1)
        problem = next_state, rng.uniform(0.1, 0.9, next_state.shape), family
        sigma = 1.0 if family == "gaussian" else None

        def solve(problem: tuple = problem, sigma: float | None = sigma) -> None:
            bound = ij.deterministic_lower_bound(*problem, sigma)
            widths.append(bound.upper / bound.lower - 1)

        times.append(seconds(solve))
    return [f"{states} × {actions}, {family}", np.median(times), max(times), f"{max(widths):.0e}"]


def bounds() -> None:
    header = "S × A", "NumPy and SciPy", "Ours", "Ratio", "Median difference"
    rows = (on_cores(1, _ergodic, actions) for actions in (2, 4))
    print_table("1,024 ergodic bounds on one core, seconds", header, rows)
    sizes = (10, 3, "bernoulli"), (100, 4, "gaussian"), (100, 4, "bernoulli"), (200, 2, "poisson")
    print_table(
        "Theorem 1 on three random graphs, one core, seconds",
        ("S × A", "Median", "Worst", "Relative width"),
        (on_cores(1, _deterministic, *size) for size in sizes),
    )
