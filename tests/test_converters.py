"""Other libraries' MDPs."""

import csv
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env
from scipy import sparse

import imedrl_jax as ij
from tests.common import keys, masked_mdp, sparse_mdp


def gain(env, **options):
    return float(ij.solve(ij.from_gymnasium(env, **options)).gain)


def test_wrappers_of_rewards_are_applied():
    lake, taxi = gymnasium.make("FrozenLake-v1"), gymnasium.make("Taxi-v4")
    moved = wrappers.TransformReward(lake, lambda r: 10 * r - 1)
    assert gain(wrappers.FlattenObservation(moved)) == pytest.approx(-0.820261, abs=1e-6)
    assert gain(wrappers.ClipReward(taxi, -1, 1)) == pytest.approx(-0.846978, abs=1e-6)
    assert gain(wrappers.ClipReward(moved, 0, 2)) == pytest.approx(2 * gain(lake))


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeReward,
        lambda env: wrappers.StickyAction(env, 0.2),
        lambda env: wrappers.TransformAction(env, lambda a: 3 - a, None),
        lambda env: wrappers.TransformReward(env, lambda r: r + env.np_random.random()),
    ],
)
def test_other_wrappers_are_refused_by_name(wrap):
    env = wrap(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(ij.InputError, match=f"wrapper {type(env).__name__}"):
        ij.from_gymnasium(env)


def test_a_table_on_a_wrapper_with_outcomes_that_are_triples():
    env = gymnasium.Wrapper(gymnasium.make("FrozenLake-v1"))
    env.P = {0: {0: [(1, 1, 0)]}, 1: {0: [(1, 0, 1)]}}
    assert gain(gymnasium.Wrapper(env), initial=0) == 0.5
    env.P[0][0] = [(1, 1)]
    with pytest.raises(ij.InputError, match="An outcome in P"):
        gain(env, initial=0)


@pytest.mark.usefixtures("scratch_folder")
def test_gymnasiums_table_saved_as_csv():
    def save(env, columns):
        with open("mdp.csv", "w", newline="") as file:
            header = "state", "action", "probability", "next_state", "reward", "done", "initial"
            starts = env.initial_state_distrib
            rows = [(s, a, *x, starts[s]) for s in env.P for a in env.P[s] for x in env.P[s][a]]
            csv.writer(file).writerows(row[:columns] for row in [header, *rows])
        return "mdp.csv"

    lake, taxi = (gymnasium.make(name).unwrapped for name in ("FrozenLake-v1", "Taxi-v4"))
    assert ij.solve(ij.load_mdp(save(lake, 6))).gain == pytest.approx(0.017973856)
    assert ij.solve(ij.load_mdp(save(taxi, 7))).gain == pytest.approx(0.606733)
    with pytest.raises(ij.InputError, match="where episodes start"):
        ij.load_mdp(save(taxi, 6))
    mdp = ij.load_mdp("mdp.csv", initial=taxi.initial_state_distrib)
    assert ij.solve(mdp).gain == pytest.approx(0.606733)


def test_rewards_as_the_toolboxs_solvers_keep_them():
    P, R = np.array([[[1, 0], [0, 1]], [[0.5, 0.5], [0.25, 0.75]]]), np.array([[0.1, 0], [0.2, 1]])
    np.testing.assert_allclose(ij.from_mdptoolbox(tuple(P), tuple(R.T)).mean_rewards, R)
    with pytest.raises(ij.InputError, match="S = A"):
        ij.from_mdptoolbox(P, list(R.T))
    assert ij.from_mdptoolbox(P[:1], [R[:, 0]]).mean_rewards.shape == (2, 1)


def test_unavailable_actions_by_a_mask_or_by_minus_infinity():
    P, mask = [[[1, 0], [1, 0]], [[0, 1], [0, 0]]], np.array([[True, True], [True, False]])
    R = np.where(mask, [[0.2, 0], [0.6, 0]], -np.inf)
    for mdp in (
        ij.from_mdptoolbox(P, R),
        ij.from_mdptoolbox(P, np.where(mask, R, 99), available=mask),
        ij.make_mdp(np.swapaxes(P, 0, 1), np.repeat(R[..., None], 2, 2)),
    ):
        assert (mdp.available.tolist(), mdp.reward_range) == (mask.tolist(), (0, 1))
        assert ij.solve(mdp).gain == pytest.approx(0.3)


def test_the_axis_order_of_pymdptoolbox():
    P, R = np.array([[[1, 0], [0, 1]], [[0.5, 0.5], [0.25, 0.75]]]), np.array([[0.1, 0], [0.2, 1]])
    by_next_state = np.repeat(R.T[..., None], 2, -1)
    matrices = [[sparse.csr_matrix(x) for x in table] for table in (P, by_next_state)]
    for tables in (P, R), (matrices[0], R), (P, by_next_state), matrices:
        assert ij.solve(ij.from_mdptoolbox(*tables)).gain == pytest.approx(2 / 3)
    assert ij.from_mdptoolbox(P, [1, 4]).mean_rewards.tolist() == [[1, 1], [4, 4]]
    with pytest.raises(ij.InputError, match="from_mdptoolbox"):
        ij.make_mdp(np.full((2, 3, 3), 1 / 3), np.zeros((3, 2)))


def test_gymnasiums_tables(x64):
    lake = ij.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    assert ij.solve(lake).gain == pytest.approx(0.017973856209, abs=1e-11)
    taxi = ij.from_gymnasium(gymnasium.make("Taxi-v4"))
    assert ij.solve(taxi).gain == pytest.approx(0.606732976282, abs=1e-11)
    links = sparse.csr_array(np.asarray(taxi.transitions).sum(1))
    reachable = sparse.csgraph.breadth_first_order(links, int(taxi.initial.argmax()))[0]
    assert (taxi.reward_range, len(reachable)) == ((-10, 20), 400)
    with pytest.raises(ij.InputError, match="no table P"):
        ij.from_gymnasium(gymnasium.make("CartPole-v1"))


@pytest.mark.slow
def test_imed_rl_learns_frozen_lake():
    lake = ij.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    regret = ij.simulate(lake, ij.IMEDRL(), 1e6, 16, checkpoints=[5e5]).regret
    assert np.diff(regret).mean() / 5e5 < 0.02 * ij.solve(lake).gain


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_taxi_fits_in_memory():
    program = """
import re, gymnasium, imedrl_jax as ij
ij.simulate(ij.from_gymnasium(gymnasium.make("Taxi-v4")), ij.IMEDRL(), 2000, 32)
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 2_000_000


def test_our_mdps_as_gymnasium_environments():
    check_env(ij.to_gymnasium(sparse_mdp()), skip_render_check=True)
    env = ij.to_gymnasium(masked_mdp())
    env.reset(seed=0)
    state, _, _, _, info = env.step(1)
    assert (state, info["action_mask"].tolist()) == (1, [1, 0])
    assert env.step(1)[:4] == (1, 0, False, False)
    assert env.step(0)[:2] == (0, pytest.approx(0.6))


@pytest.mark.gymnax
def test_our_mdps_as_gymnax_environments():
    pytest.importorskip("gymnax")
    env, params = ij.to_gymnax(ij.make_env("river-swim-6"))

    def swim(key):
        _, state = env.reset(key, params)
        position, _, _, terminated, truncated, _ = env.step(key, state, 0, params)
        return position, terminated | truncated

    positions, ended = jax.vmap(swim)(keys(4000))
    assert (positions.mean(), ended.any()) == (pytest.approx(0.4, abs=0.03), False)
    assert env.observation_space(params).n == 6
