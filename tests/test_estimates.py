"""What agents have learnt: estimates, final states, and starts from logged steps."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import imedrl_jax as ij
from tests.common import DATA, Fixed, keys, masked_mdp, sparse_mdp, whole_step

pytestmark = pytest.mark.usefixtures("scratch_folder")


def logged_steps(mdp, count):
    options = {"checkpoints": range(1, count + 1), "record": whole_step}
    records = ij.simulate(mdp, ij.agents.Random(), count, 1, key=7, **options).records
    return {name: x[0] for name, x in records.items()}


def shifted(mdp):
    """Rewards from −8 to 24."""
    rewards = 32 * np.asarray(mdp.mean_rewards) - 8
    return ij.make_mdp(mdp.transitions, rewards, reward_range=(-8, 24), available=mdp.available)


@pytest.mark.parametrize(
    "name",
    [
        "ucrl2",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("imed-rl", "imed-rl-known-support", "burnetas-katehakis", "psrl", "ucycle")
        ),
    ],
)
def test_estimates_approach_the_mdp_in_its_own_units(name):
    mdp = shifted(ij.make_env("line-search-5") if name == "ucycle" else sparse_mdp())
    agent, log = ij.make_agent(name), logged_steps(mdp, 200_000)
    result = ij.simulate(mdp, agent, 10, 1, logged=log)
    found, truth = agent.estimates(result.final_state(0)), ij.solve(mdp)
    visits, played = result.counts[0].copy(), np.asarray(mdp.available)
    np.add.at(visits, (log["state"], log["action"]), 1)
    np.testing.assert_array_equal(found.visits, visits)
    np.testing.assert_allclose(found.mean_rewards[played], mdp.mean_rewards[played], atol=0.02)
    np.testing.assert_allclose(found.transitions[played], mdp.transitions[played], atol=0.02)
    np.testing.assert_allclose(found.bias, truth.bias, atol=0.3)
    assert found.gain == pytest.approx(float(truth.gain), abs=0.1)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(found))


def test_q_learning_estimates_a_gain_and_no_model():
    mdp, agent = shifted(ij.envs.bandit([0.75, 0.25])), ij.agents.QLearning(discount=0.1)
    found = agent.estimates(ij.simulate(mdp, agent, 20_000, 1).final_state(0))
    assert (found.gain, found.transitions) == (pytest.approx(16, abs=0.01), None)
    with pytest.raises(ij.InputError, match="keeps no estimates"):
        ij.agents.Random().estimates(None)


@pytest.mark.parametrize("name", ["q-learning", pytest.param("imed-rl", marks=pytest.mark.slow)])
def test_estimates_of_all_runs_keep_their_precision(name):
    with jax.enable_x64(True):
        result = ij.simulate(sparse_mdp(), agent := ij.make_agent(name), 300, 3)
    found, last = (jax.device_get(agent.estimates(result.final_state(x))) for x in (None, 2))
    assert (found.gain.dtype, found.bias.shape) == (np.float64, (3, 5))
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[2], found), last, rtol=1e-9)


@pytest.mark.slow
def test_estimates_can_be_recorded():
    mdp, agent = ij.make_env("river-swim-6"), ij.IMEDRL()
    result = ij.simulate(mdp, agent, 5000, 4, record=lambda state, _: agent.estimates(state))
    np.testing.assert_array_equal(result.counts, ij.simulate(mdp, agent, 5000, 4).counts)
    np.testing.assert_array_equal(result.records["visits"][:, -1], result.counts)
    np.testing.assert_allclose(result.records["gain"][:, -1], 0.875, atol=0.02)


@pytest.mark.slow
def test_both_drivers_record_the_same_estimates(x64):
    mdp, agent = sparse_mdp(), ij.agents.UCRL2()
    options = {"checkpoints": [30, 200], "record": lambda state, _: agent.estimates(state)}
    runs = (ij.simulate(mdp, agent, 500, 3, driver=x, **options) for x in ("serial", "lockstep"))
    chex.assert_trees_all_close(*runs, rtol=1e-9)


def test_final_states_from_a_result_a_file_a_cell_and_run():
    mdp, agent = sparse_mdp(), ij.agents.QLearning()
    result = ij.simulate(mdp, agent, 300, 5, autosave="runs.npz")
    states = result.final_state()
    np.testing.assert_array_equal(states.visits, result.counts)
    cell = ij.sweep(mdp, {"q": agent}, [0.5, 0], 300, 5).sel(epsilon=0)
    own = jax.vmap(lambda key: ij.run(mdp, agent, key, 300, keep_state=True))(keys(5))
    for other in ij.load_result("runs.npz"), cell, own:
        chex.assert_trees_all_close(other.final_state(), states, rtol=1e-6)
    for runs in 3, [4, 0]:
        expected = jax.tree.map(lambda x, runs=runs: x[np.array(runs)], states)
        chex.assert_trees_all_equal(result.final_state(runs), expected)
        chex.assert_trees_all_close(own.final_state(runs), expected, rtol=1e-6)


def test_states_that_were_not_kept():
    for result, message in [
        (ij.simulate(masked_mdp(), Fixed(0), 10, 1, resumable=False), "not kept"),
        (ij.run(masked_mdp(), Fixed(0), 0, 10), "keep_state=True"),
        (ij.load_result(DATA / "result-format-2.npz").sel(epsilon=0), "another version"),
    ]:
        with pytest.raises(ij.InputError, match=message):
            result.final_state()


@pytest.mark.parametrize(
    "name", ["q-learning", *(pytest.param(x, marks=pytest.mark.slow) for x in ("imed-rl", "tsde"))]
)
def test_logged_steps_are_updates_before_the_first_step(name, x64):
    mdp, agent = sparse_mdp(), ij.make_agent(name)
    log = logged_steps(mdp, 200)

    class Taught(type(agent)):
        def init(self, task, key):
            steps = ij.Transition(**jax.tree.map(jnp.asarray, log))
            learn = lambda state, step: (self.update(state, step), None)  # noqa: E731
            return jax.lax.scan(learn, super().init(task, key), steps)[0]

    expected = ij.simulate(mdp, Taught(), 500, 3).counts
    part = ij.simulate(mdp, agent, 100, 3, logged=pd.DataFrame(log), autosave="runs.npz")
    for found in (
        ij.simulate(mdp, agent, 500, 3, logged=ij.Transition(**log), driver="lockstep"),
        jax.jit(jax.vmap(lambda key, x: ij.run(mdp, agent, key, 500, logged=x), (0, None)))(
            keys(3), log
        ),
        ij.resume("runs.npz", 500),
    ):
        np.testing.assert_array_equal(found.counts, expected)
    assert (part.counts != ij.simulate(mdp, agent, 100, 3).counts).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": [0, 2]}, "step 1: its state or next state is not from 0 to 1"),
        ({"next_state": [0.5, 0]}, "step 0: its state"),
        ({"action": [0, -1]}, "step 1: its action is not from"),
        ({"action": [1, 1]}, "step 1: its action is not available"),
        ({"reward": [0, 3]}, "outside the reward_range"),
        ({"reward": [np.nan, 0]}, "NaN"),
        ({"reward": [0]}, "an entry for each step"),
        ({"state": ["left", "right"]}, "logged state"),
    ],
)
def test_bad_logs_are_refused(changes, message):
    log = {"state": [0, 1], "action": [1, 0], "reward": [0, 0.6], "next_state": [1, 0]}
    with pytest.raises(ij.InputError, match=message):
        ij.simulate(masked_mdp(), Fixed(0), 10, logged=log | changes)
    with pytest.raises(ij.InputError, match="columns state, action, reward, next_state"):
        ij.simulate(masked_mdp(), Fixed(0), 10, logged={"state": [0]})
