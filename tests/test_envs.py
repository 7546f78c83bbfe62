import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import imedrl_jax as ij
from imedrl_jax import envs


def communicates(mdp):
    return connected_components(np.asarray(mdp.transitions).sum(1), connection="strong")[0] == 1


def test_river_swim():
    mdp = envs.river_swim(3)
    right = [[0.6, 0.4, 0], [0.05, 0.55, 0.4], [0, 0.05, 0.95]]
    np.testing.assert_allclose(mdp.transitions[:, 0], right, rtol=1e-6)
    np.testing.assert_array_equal(mdp.transitions[:, 1], np.eye(3)[[0, 0, 1]])
    np.testing.assert_allclose(mdp.mean_rewards, [[0, 0.005], [0, 0], [1, 0]])


def test_grid_moves_slip_wrap_and_restart():
    mdp = envs.grid(["S.#", "..G"])
    up, _, left, right = np.asarray(mdp.transitions[0])
    np.testing.assert_allclose(up, [0.2, 0.1, 0.7, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(left, [0.8, 0, 0.2, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(right, [0.1, 0.7, 0.2, 0, 0], rtol=1e-6)
    np.testing.assert_array_equal(mdp.transitions[4], np.eye(5)[[0] * 4])
    np.testing.assert_allclose(envs.grid("..G").initial, [0.5, 0.5, 0])


@pytest.mark.parametrize("text", ["\n  s.#\n\n  ..g  \n", "S . #\r\n. . G\r\n", "S\t.\t#\n.\t.\tG"])
def test_layouts_as_people_type_them(text):
    np.testing.assert_array_equal(
        envs.grid(text).transitions, envs.grid(["S.#", "..G"]).transitions
    )


@pytest.mark.parametrize("seed", range(10))
def test_random_environments_communicate(seed):
    assert communicates(envs.random_grid(7, 9, seed=seed, walls=0.45))
    sparse = envs.random_mdp(15, 3, seed=seed, successors=2, rewards="beta")
    assert communicates(sparse)
    assert ((np.asarray(sparse.transitions) > 0).sum(-1) == 2).all()


def test_a_seed_picks_the_environment():
    assert envs.random_layout(6, 6, seed=1) == envs.random_layout(6, 6, seed=1)
    assert envs.random_layout(6, 6, seed=1) != envs.random_layout(6, 6, seed=2)


def test_names_ignore_case_and_separators():
    assert ij.make_env("RiverSwim_25").num_states == 25


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ij.make_env("for-room"), "Did you mean 'four-room'"),
        (lambda: envs.grid("S.G\n.."), "Line 2 .* 2 cells"),
        (lambda: envs.grid("S.G\n.O."), "Line 2 .*'O'"),
        (lambda: envs.grid("S.."), "needs a goal"),
        (lambda: envs.grid(""), "empty"),
        (lambda: envs.grid("#.#SG"), "row 1, column 2"),
        (lambda: envs.grid("S.G", slip=0.5), "slip"),
        (lambda: envs.river_swim(10**6), "too many"),
        (lambda: envs.river_swim(1), "num_states"),
        (lambda: envs.bandit([]), "each arm"),
        (lambda: envs.random_mdp(3, 2, successors=4), "successors"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ij.InputError, match=message):
        build()
