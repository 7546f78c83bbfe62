"""Agents that need only an upper bound: the range's lower end, the unit, and huge penalties."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import imedrl_jax as ij
from tests.common import case, sparse_mdp

VARIANTS = [f"imed-rl-{x}" for x in ("optimistic", "known-support", "soft", "lazy")]
AGENTS = [
    "imed-rl",
    *(pytest.param(x, marks=pytest.mark.slow) for x in [*VARIANTS, "burnetas-katehakis"]),
    pytest.param("q-learning", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("name", AGENTS)
def test_the_lower_end_and_the_unit_change_no_action(name):
    base, unit = ij.make_env("river-swim-6"), 2.0**-40
    tiny = ij.make_mdp(base.transitions, base.mean_rewards * unit, reward_range=(-np.inf, unit))
    first, *others = (
        ij.simulate(mdp, ij.make_agent(name), 20_000, 8).counts
        for mdp in (base, replace(base, reward_range=(-1e4, 1.0)), tiny)
    )
    np.testing.assert_array_equal(others, [first] * 2)


@pytest.mark.slow
def test_river_swim_with_a_low_end_or_a_small_unit():
    base = ij.make_env("river-swim-6")
    low = ij.simulate(replace(base, reward_range=(-1e4, 1.0)), ij.IMEDRL(), 1e6, 32)
    assert low.regret[:, -1].mean() == pytest.approx(237, rel=0.1)
    small = ij.make_mdp(base.transitions, (base.mean_rewards - 1) * 1e-4, reward_range=(-np.inf, 0))
    regret = ij.simulate(small, ij.IMEDRL(), 1e5, 64).regret
    assert regret[:, -1].mean() == pytest.approx(190e-4, rel=0.1)


@pytest.mark.parametrize("name", AGENTS[:-2])
def test_a_penalised_action_does_not_stop_the_learning(name):
    agent = ij.make_agent(name, **({"epsilon": 0.0} if "soft" in str(name) else {}))
    regret = ij.simulate(case("penalty-action.csv"), agent, 1e5, 16, checkpoints=[5e4]).regret
    assert np.diff(regret).mean() < 10


@pytest.mark.parametrize("penalty", [1e4, 1e6, 1e9, 1e30])
def test_a_penalty_does_not_blur_the_other_actions(penalty):
    """A copy of action 1 pays it at once, and another leads to a state that does."""
    base, P, R = sparse_mdp(), np.zeros((6, 5, 6)), np.zeros((6, 5))
    P[:5, :4, :5], R[:5, :3] = base.transitions[:, [0, 1, 2, 1]], base.mean_rewards
    P[:5, 4, 5] = P[5, :, 0] = 1
    R[:, 3] = R[5] = -penalty
    available = np.ones((6, 5), bool)
    available[:5, :3], available[5, 1:] = base.available, False
    mdp = ij.make_mdp(P, R, reward_range=(-penalty, 1), available=available)
    gaps = np.asarray(ij.solve(mdp).gaps)[:5, :3]
    half = ij.simulate(mdp, ij.agents.IMEDRLOptimistic(), 1e5, 16, checkpoints=[])
    later = (ij.resume(half, 2e5).counts - half.counts)[:, :5]
    assert later[..., 3:].sum() == 0
    assert (later[..., :3] * np.where(base.available, gaps, 0)).sum((1, 2)).max() < 30


@pytest.mark.slow
def test_burnetas_katehakis_tries_a_penalty_as_rarely_as_its_radius_says():
    """After N tries, N·K is about N²/(N + 1)·log(10,000): 4.6, 12.3 and 20.7, near log t."""
    mdp = case("penalty-action.csv")
    half = ij.simulate(mdp, ij.agents.BurnetasKatehakis(), 5e4, 16)
    whole = ij.resume(half, 1e5)
    tries = whole.counts[:, 0, 2] - half.counts[:, 0, 2]
    later = whole.regret[:, -1] - half.regret[:, -1] - tries * ij.solve(mdp).gaps[0, 2]
    assert (whole.counts[:, 0, 2].max(), later.mean() < 10) == (3, True)


@pytest.mark.slow
def test_a_penalised_state_is_learnt_in_32_bits_as_in_64():
    """The uniform prior sends each pair to the pit once in 3·N, which hides 0.5 until N = 7e5."""
    runs = []
    for double in False, True:
        with jax.enable_x64(double):
            runs.append(
                ij.simulate(case("penalty-state.csv"), ij.IMEDRL(), 1e7, 4, checkpoints=[5e6])
            )
    np.testing.assert_allclose(*(x.counts[:, 0, 1].mean() for x in runs), rtol=0.02)
    assert np.diff(runs[0].regret).max() < 10
