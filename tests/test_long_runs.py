"""Statistical checks against independent implementations, and behaviour over long horizons."""

import subprocess
import sys

import numpy as np
import pytest

import imedrl_jax as ij
from tests.common import Fixed, environment, reference


def case(row):
    marks = (
        []
        if row["env"] == "river-swim-6" and row["agent"] != "imed-rl-2022"
        else [pytest.mark.slow]
    )
    return pytest.param(row, id=f"{row['env']}-{row['agent']}-{row['source']}", marks=marks)


def assert_agrees(regret, row, two_fates=False):
    """The tolerances come from the reference alone, so stuck seeds cannot widen them.

    Any law's p-quantile is at most √(p/(1 − p)) deviations above its mean (Cantelli). Where runs
    have `two_fates`, the reference's n seeds may have missed one that has a share of up to 5/n.
    """
    mean, deviation, n = np.array(row["mean"]), np.array(row["sd"]), row["seeds"]
    error = 4 * deviation * np.sqrt(1 / n + 1 / len(regret)) + 0.02 * mean
    reaches = {0.5: 1} if two_fates else {0.1: 3, 0.5: 1, 0.9: 3, 0.98: 7}
    for level, reach in reaches.items():
        distance = abs(np.quantile(regret, level, axis=0) - mean)
        np.testing.assert_array_less(distance, reach * deviation + error)
    if two_fates:
        missed = (abs(regret - mean) > deviation * np.sqrt(n) + error).any(1)
        assert missed.mean() < 5 / n
        regret = regret[~missed]
    np.testing.assert_array_less(abs(regret.mean(0) - mean), error)


@pytest.mark.parametrize("row", [case(row) for row in reference("regret")])
def test_regret_agrees_with_the_reference(row):
    assert_runs_agree(row)


@pytest.mark.slow
@pytest.mark.parametrize("row", [case(row) for row in reference("regret")])
def test_so_does_that_of_the_fused_driver(row, device):
    if device.platform == "cpu" and row["env"] not in ("river-swim-6", "nasty", "trap-lock-10"):
        pytest.skip("takes minutes without a GPU")
    assert_runs_agree(row, driver="fused")


def assert_runs_agree(row, **options):
    seeds, times = max(64, min(row["seeds"], 256)), row["times"]
    mdp, agent = environment(row["env"]), ij.make_agent(row["agent"])
    result = ij.simulate(mdp, agent, times[-1], seeds, checkpoints=times, **options)
    can_be_stuck = row["env"].startswith("trap") or row["agent"] == "imed-rl-2022"
    assert_agrees(result.regret, row, two_fates=can_be_stuck)


def test_a_few_stuck_seeds_would_not_agree():
    row = {"seeds": 64, "mean": [100], "sd": [20]}
    regret = np.random.default_rng(0).normal(100, 20, (256, 1))
    assert_agrees(regret, row)
    for stuck, level in (1, 1e4), (8, 350):
        with pytest.raises(AssertionError):
            assert_agrees(np.r_[regret[stuck:], np.full((stuck, 1), level)], row)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "horizon", "seeds", "limit"),
    [("ergodic-5x2", 1e6, 256, 1000), ("tiny-gap", 1e7, 16, 60)],
)
def test_no_seed_is_stuck(name, horizon, seeds, limit):
    result = ij.simulate(environment(name), ij.IMEDRL(), horizon, seeds)
    assert result.regret.max() < limit


@pytest.mark.slow
def test_long_sums_are_exact():
    result = ij.simulate(ij.make_mdp([[[1.0]]], [[0.1]]), ij.IMEDRL(), 10**8, 1)
    assert result.counts.item() == 10**8
    assert not result.regret.any()
    assert not result.reward_regret.any()


@pytest.mark.slow
def test_an_impossible_outcome_is_never_drawn():
    mdp = ij.make_mdp([[[0, 1, 0]]] * 3, np.zeros((3, 1)), initial=1)
    counts = ij.simulate(mdp, Fixed(0), 5 * 10**7, 2).counts
    assert counts.sum(0).ravel().tolist() == [0, 10**8, 0]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_horizon():
    program = """
import re, imedrl_jax as ij
for horizon in 1e4, 1e7:
    ij.simulate(ij.make_env("river-swim-6"), ij.IMEDRL(), horizon, 16)
    print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""
    short, long = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert long < min(short + 20_000, 1_000_000)
