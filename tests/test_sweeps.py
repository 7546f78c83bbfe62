"""Sweeps and their statistics."""

import csv
from dataclasses import replace
from pathlib import Path

import chex
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import imedrl_jax as ij
from imedrl_jax.experiments import resources
from tests.common import stack

pytestmark = pytest.mark.usefixtures("scratch_folder")

AGENTS = {"=IMED": ij.IMEDRL(), "Q & co": ij.agents.QLearning()}
GRID = {"epsilon": [0, 0.01, 0.5], "parameters": {"discount": [0.5, 0.9]}, "checkpoints": [50]}


@pytest.fixture(scope="module")
def mdps():
    return {name: ij.make_env(name) for name in ("river-swim-6", "trap-river-6")}


@pytest.fixture(scope="module")
def found(mdps):
    return ij.sweep(mdps, AGENTS, horizon=300, seeds=5, key=2, **GRID)


def test_a_cell_is_the_same_call_of_simulate(found, mdps):
    assert found.regret.shape == (2, 2, 3, 2, 5, 2)
    for labels, cell in found.cells():
        agent = AGENTS[labels["agent"]]
        agent = replace(agent, discount=labels["discount"]) if "Q" in labels["agent"] else agent
        mdp = ij.mix(mdps[labels["mdp"]], labels["epsilon"])
        expected = ij.simulate(mdp, agent, 300, 5, 2, checkpoints=[50])
        chex.assert_trees_all_equal(cell, found.sel(**labels), expected)
        place = tuple(found.axes[name].index(label) for name, label in labels.items())
        np.testing.assert_array_equal(found.counts[place], expected.counts)


def test_one_compilation_for_each_agent(mdps):
    class Watched(ij.agents.QLearning):
        @chex.assert_max_traces(n=1)
        def choose(self, state, s, key):
            return super().choose(state, s, key)

    found = ij.sweep(stack(mdps.values()), {"a": Watched()}, horizon=100, seeds=2, **GRID)
    assert (found.axes["mdp"], found.counts.sum()) == ((0, 1), 12 * 200)


def test_chunks_on_the_lockstep_driver_change_nothing(mdps, monkeypatch, x64):
    agents = {"q": ij.agents.QLearning()}
    whole = ij.sweep(mdps, agents, horizon=300, seeds=5, **GRID)
    monkeypatch.setattr(resources, "memory", lambda: 300_000)  # about 15 of the 60 runs
    chunked = ij.sweep(mdps, agents, horizon=300, seeds=5, driver="lockstep", **GRID)
    np.testing.assert_array_equal(chunked.counts, whole.counts)
    np.testing.assert_allclose(chunked.regret, whole.regret, rtol=1e-12)


def test_a_sweep_is_saved_and_resumed(found, mdps):
    found.save("sweep.npz")
    longer = ij.resume("sweep.npz", 500, checkpoints=[])
    whole = ij.sweep(mdps, AGENTS, horizon=500, seeds=5, key=2, **GRID | {"checkpoints": [50, 300]})
    for other in longer, ij.load_result("sweep.npz"):
        assert other.axes == whole.axes
        chex.assert_trees_all_equal(other.runs, whole.runs)


def test_tidy_tables(found):
    labels = {"agent": "Q & co", "mdp": "trap-river-6", "epsilon": 0.01, "discount": 0.9}
    expected = found.sel(**labels).regret
    np.testing.assert_array_equal(found.to_xarray().regret.sel(labels), expected)
    frame = found.to_pandas(all_times=True).set_index([*labels, "seed", "time"])
    assert (len(frame), frame.regret[*labels.values(), 3, 50]) == (
        found.regret.size,
        expected[3, 0],
    )
    found.to_csv("sweep.csv")
    rows = list(csv.DictReader(Path("sweep.csv").read_text().splitlines()))
    assert (len(rows), rows[0]["agent"]) == (120, "'=IMED")
    assert np.float32(rows[-1]["reward_regret"]) == found.reward_regret.flat[-1]


def test_statistics_agree_with_scipy(found):
    first, second = (
        found.sel(agent=x, mdp="river-swim-6", epsilon=0, discount=0.9) for x in AGENTS
    )
    finals = [x.regret[:, -1].astype(float) for x in (first, second)]
    test, summary = stats.ttest_rel(*finals), ij.summarise(first, confidence=0.9)
    expected = np.mean(finals[0] - finals[1]), *test.confidence_interval(), test.pvalue
    np.testing.assert_allclose(ij.compare(first, second), expected)
    interval = stats.ttest_1samp(finals[0], 0).confidence_interval(0.9)
    np.testing.assert_allclose([summary.confidence_low[-1], summary.confidence_high[-1]], interval)
    assert ij.compare(first, first) == (0, 0, 0, 1)
    with pytest.raises(ij.InputError, match="same seeds"):
        ij.compare(first, replace(second, regret=second.regret[:3]))

    results = dict(zip(AGENTS, (first, second), strict=True))
    row = next(csv.DictReader(ij.summary_table(results, "csv", baseline="Q & co").splitlines()))
    assert (row["agent"], float(row["p"])) == ("'=IMED", pytest.approx(test.pvalue))
    assert f"{finals[1].mean():.2f}" in ij.summary_table(found)
    assert r"Q \& co" in ij.summary_table(results, "latex")


def test_plots(found):
    labels = {"mdp": "river-swim-6", "discount": 0.9}
    ax = ij.plot_sweep(found, ax=Figure().subplots(), **labels)
    np.testing.assert_allclose(
        ax.lines[1].get_ydata(), found.regret[1, 0, :, 1, :, -1].mean(1), rtol=1e-6
    )
    constant = float(ij.lower_bound(ij.make_env("river-swim-6", epsilon=0.01)).constant)
    np.testing.assert_allclose(ax.lines[2].get_ydata()[:2], [np.nan, constant * np.log(300)])
    ax = ij.plot_heatmap(
        found, "epsilon", "discount", Figure().subplots(), agent="Q & co", mdp="river-swim-6"
    )
    np.testing.assert_allclose(ax.images[0].get_array(), found.regret[1, 0, ..., -1].mean(-1).T)


def test_refusals(found, mdps):
    with pytest.raises(ij.InputError, match="Give mdp= as one of"):
        found.sel(agent="=IMED", epsilon=0)
    with pytest.raises(ij.InputError, match="distinct labels"):
        ij.sweep(mdps, {}, [0])
    with pytest.raises(ij.InputError, match="numeric parameter 'certificates'"):
        ij.sweep(mdps, AGENTS, parameters={"certificates": [0, 1]})
    with pytest.raises(ij.InputError, match="GB of memory"):
        ij.sweep(mdps, AGENTS, np.linspace(0, 1, 10_000), seeds=1e6)
    split = [ij.make_mdp(np.eye(2)[:, None], R) for R in ([[1], [1]], [[1], [0]])]
    with pytest.raises(ij.InputError, match="MDP 1: The optimal gain depends"):
        ij.sweep(split, AGENTS)


def test_a_table_of_results_by_group(found):
    cells = {"epsilon": 0, "discount": 0.9}
    groups = {x: {y: found.sel(mdp=x, agent=y, **cells) for y in AGENTS} for x in found.axes["mdp"]}
    rows = list(csv.DictReader(ij.summary_table(groups, "csv", baseline="Q & co").splitlines()))
    assert [(x["group"], float(x["minus Q & co"]) == 0) for x in rows[2:]] == [
        ("trap-river-6", False),
        ("trap-river-6", True),
    ]
    with pytest.raises(ij.InputError, match="a dict of results"):
        ij.summary_table({"a": [1]})
