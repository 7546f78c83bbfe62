"""Rewards that depend on the next state."""

import chex
import gymnasium
import jax
import numpy as np
import pytest

import imedrl_jax as ij
from tests import literal
from tests.common import DATA, keys, whole_step

pytestmark = pytest.mark.usefixtures("scratch_folder")


def pays_on_entering(seed):
    P = np.asarray(ij.envs.random_mdp(4, 2, seed=seed).transitions, float)
    return P, np.broadcast_to([0.0, 0, 1, 1], P.shape)


def test_step_keeps_the_link_also_in_a_mixture():
    P = [[[0.1, 0.5, 0.4, 0], [0, 0, 0, 1]]] * 4
    mdp = ij.make_mdp(P, [[[0.2, 0.6, 0.2, 99], [99, 99, 99, 0.9]]] * 4)
    np.testing.assert_allclose(mdp.mean_rewards, [[0.4, 0.9]] * 4, rtol=1e-6)
    states, paid = jax.vmap(ij.mix(mdp, 0.5).step, (0, None, None))(keys(500), 0, 0)
    np.testing.assert_allclose(paid, np.array([0.2, 0.6, 0.2, 0.9])[states])
    assert 3 in states


@pytest.mark.parametrize("driver", ["serial", "lockstep"])
def test_frozen_lake_pays_only_for_reaching_the_goal(driver):
    lake = ij.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    options = {"checkpoints": range(1, 5001), "record": whole_step, "driver": driver}
    steps = ij.simulate(lake, ij.agents.Oracle(), 5000, 2, **options).records
    restarts_at_the_goal = (steps["state"] == 14) & (steps["next_state"] == 0)
    np.testing.assert_array_equal(steps["reward"], restarts_at_the_goal)
    assert restarts_at_the_goal.sum() > 100


def test_any_law_can_go_by_next_state():
    law = ij.rewards.Normal(loc=[[[0, 10]]], scale=0.1)
    mdp = ij.make_mdp([[[0.5, 0.5]]] * 2, rewards=law, reward_range=(-np.inf, np.inf))
    states, paid = jax.vmap(mdp.step, (0, None, None))(keys(500), 0, 0)
    assert 0.2 < np.abs(paid - 10 * states).max() < 0.5
    assert ij.solve(mdp).gain == 5


@pytest.mark.parametrize("rewards", ["constant", "bernoulli"])
@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_files_keep_the_link(rewards, suffix):
    P, R = pays_on_entering(0)
    mdp = ij.make_mdp(P, 0.25 + R / 2, rewards=rewards)
    ij.save_mdp(mdp, f"mdp.{suffix}")
    back = ij.load_mdp(f"mdp.{suffix}")
    np.testing.assert_allclose(back.rewards.mean, 0.25 + R / 2, rtol=1e-6)
    np.testing.assert_allclose(*(ij.lower_bound(x).constant for x in (back, mdp)), rtol=1e-4)


def test_an_edge_list_of_independent_rewards_stays_so():
    ij.save_mdp(ij.envs.random_mdp(4, 2), "mdp.csv")
    assert not ij.load_mdp("mdp.csv").pays_by_next_state
    assert not ij.make_mdp(np.full((2, 1, 2), 0.5), [[[0.3, 0.3]], [[1, 1]]]).pays_by_next_state


def test_stored_files_open_and_go_on():
    mdp = ij.make_mdp([[[0.25, 0.75], [0.5, 0.5]]] * 2, [[[0, 1], [1, 0.25]]] * 2)
    chex.assert_trees_all_equal(ij.load_mdp(DATA / "mdp-format-2.npz"), mdp)
    stored = ij.load_result(DATA / "result-format-3.npz")
    whole = ij.simulate(mdp, ij.agents.QLearning(), 200, 2, checkpoints=[10, 100])
    np.testing.assert_allclose(stored.regret, whole.regret[:, :2], rtol=1e-6)
    chex.assert_trees_all_close(ij.resume(stored, 200, checkpoints=[]), whole)


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_takes_the_law_of_reward_plus_next_bias(seed):
    P, R = pays_on_entering(seed)
    solution = ij.solve(mdp := ij.make_mdp(P, R))
    bias, gaps, expected = np.asarray(solution.bias, float), np.asarray(solution.gaps, float), 0
    for s, a in np.argwhere(gaps > 0):
        values = R[s, a] + bias
        K = literal.kinf(values, P[s, a], P[s, a] @ values + gaps[s, a], 1 + bias.max())
        expected += gaps[s, a] / K
    assert ij.lower_bound(mdp).constant == pytest.approx(expected, rel=1e-5)
    traced = jax.jit(lambda R: ij.lower_bound(ij.make_mdp(P, R)).constant)(R)
    assert traced == pytest.approx(expected, rel=1e-5)
    unlinked = ij.make_mdp(P, (P * R).sum(-1), rewards="bernoulli")
    assert ij.lower_bound(unlinked).constant != pytest.approx(expected, rel=0.05)
    with pytest.raises(ij.InputError, match="does not apply"):
        ij.lower_bound(mdp, independent=True)
