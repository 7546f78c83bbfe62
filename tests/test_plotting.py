from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import imedrl_jax as ij
from imedrl_jax.agents import AGENTS
from imedrl_jax.plotting.style import looks_for


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def result():
    return ij.simulate(ij.make_env("river-swim-6"), ij.IMEDRL(), 100, 20)


def test_the_plot_shows_the_mean_the_band_and_labels_as_typed(result, ax):
    assert ij.plot_regret({"_cost $\\bad$": result}, ax) is ax
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.regret.mean(0), rtol=1e-5)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(np.quantile(result.regret[:, -1], 0.9))
    assert ax.get_legend().get_texts()[0].get_text() == "_cost $\\bad$"


def test_reward_regret_on_log_axes(result, ax):
    ij.plot_regret({"a": result}, ax, kind="reward_regret", log_x=True, log_y=True)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.reward_regret.mean(0), rtol=1e-5)


def test_bounds_are_drawn_only_if_valid(ax):
    mdp = ij.envs.bandit([0.5, 0.8, 0.3])
    result, bound = ij.simulate(mdp, ij.agents.Random(), 100, 20), ij.lower_bound(mdp)
    ij.plot_regret({"random": result}, ax, bounds={"Theorem 1": bound})
    assert ax.lines[-1].get_ydata()[-1] == pytest.approx(float(bound.constant) * np.log(100))
    points = ij.plot_exploration({"random": result}, bound, Figure().subplots()).lines[0]
    np.testing.assert_allclose(points.get_xdata(), np.log(100) / bound.kinf[0, ::2], rtol=1e-5)
    np.testing.assert_allclose(points.get_ydata(), result.counts.mean(0)[0, ::2])
    with pytest.raises(ij.InputError, match="valid bound"):
        ij.plot_regret(
            {"a": result}, ax, bounds={"b": replace(bound, constant=bound.constant * np.nan)}
        )


def test_each_agent_keeps_its_own_colour():
    own = dict(zip(AGENTS, looks_for(AGENTS), strict=True))
    assert len({look.color for look in own.values()}) == len(AGENTS)
    looks = looks_for(["mine", "PSRL (64 runs)", "psrl:prior=0.1", "IMED-RL", "yours"])
    assert (looks[1], looks[2].color, looks[3]) == (own["psrl"], own["psrl"].color, own["imed-rl"])
    assert len(set(looks)) == 5


def test_a_grid_shows_the_optimal_moves(ax):
    layout = ["#####", "#S.G#", "#.###", "#####"]
    ij.plot_policy(ij.envs.grid(layout), np.ones((3, 4, 4)), ax)
    arrows = ax.collections[1]
    shown = np.c_[arrows.X, arrows.Y, np.sign(arrows.U), np.sign(arrows.V)].tolist()
    assert shown == [[1, 1, 1, 0], [2, 1, 1, 0], [1, 2, 0, -1]]


def test_a_chain_is_shaded_by_visits(ax):
    mdp = ij.make_env("trap-bottleneck")
    ij.plot_policy(mdp, [[1, 2], [900, 0]], ax)
    assert sum(ax.patches[0].get_facecolor()) > sum(ax.patches[1].get_facecolor())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "0"]
    with pytest.raises(ij.InputError, match="shape"):
        ij.plot_policy(mdp, np.ones((3, 2)), ax)
