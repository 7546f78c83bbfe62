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
    # Undamped sweeps need not settle, and in a trap the estimated MDP all but falls apart.
    if row["agent"] in ("imed-rl-2022", "psrl", "ucrl3") or row["env"].startswith("trap"):
        marks.append(pytest.mark.filterwarnings("ignore:.*planner reached its limit"))
    return pytest.param(row, id=f"{row['env']}-{row['agent']}-{row['source']}", marks=marks)


@pytest.mark.parametrize("row", [case(row) for row in reference("regret")])
def test_mean_regret_agrees_with_the_reference(row):
    seeds, times = max(64, min(row["seeds"], 256)), row["times"]
    agent = ij.make_agent(row["agent"])
    regret = ij.simulate(environment(row["env"]), agent, times[-1], seeds, checkpoints=times).regret
    error = np.sqrt(np.square(row["sd"]) / row["seeds"] + regret.var(0, ddof=1) / seeds)
    np.testing.assert_array_less(
        abs(regret.mean(0) - row["mean"]), 4 * error + 0.02 * np.array(row["mean"])
    )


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
