"""Saving, loading, resuming and recording."""

import signal
from dataclasses import replace
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.experiments import job
from tests.common import DATA, Fixed, keys, sparse_mdp, whole_step

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture
def result():
    return ij.simulate(ij.make_env("river-swim-6"), ij.IMEDRL(), 400, 6, checkpoints=[100])


def test_saving_and_loading(result):
    result.save("a/runs.npz")
    chex.assert_trees_all_equal(ij.load_result("a/runs.npz"), result)
    with pytest.raises(ij.InputError, match="overwrite=True"):
        result.save("a/runs.npz")
    assert [path.name for path in Path("a").iterdir()] == ["runs.npz"]


def test_a_failed_write_leaves_the_old_file(result):
    result.save("runs.npz")
    with pytest.raises(ValueError, match="pickle"):
        replace(result, records={"x": np.array([{}])}).save("runs.npz", overwrite=True)
    chex.assert_trees_all_equal(ij.load_result("runs.npz"), result)
    assert len(list(Path().iterdir())) == 1


def test_a_file_of_format_1_opens():
    stored = ij.load_result(DATA / "result-format-1.npz")
    assert stored.times.tolist() == [10, 100]
    assert stored.counts.sum((1, 2)).tolist() == [100, 100]
    with pytest.raises(ij.InputError, match="format 1"):
        ij.resume(stored, 200)


def test_files_of_format_2_open_and_go_on():
    stored = ij.load_result(DATA / "result-format-2.npz")
    assert stored.axes == {"agent": ("imed-rl",), "epsilon": (0, 0.1)}
    longer = ij.resume(stored.sel(epsilon=0.1), 200, checkpoints=[])
    assert longer.times.tolist() == [10, 100, 200]
    assert longer.counts.sum((1, 2)).tolist() == [200, 200]
    np.testing.assert_allclose(longer.regret[:, :2], stored.regret[0, 1], rtol=1e-5)


def test_a_file_of_format_4_opens_and_goes_on():
    stored = ij.load_result(DATA / "result-format-4.npz")
    log = {"state": [0, 0], "action": [1, 0], "reward": [0.05, 0], "next_state": [0, 1]}
    mdp, agent = ij.make_env("river-swim-6"), ij.agents.UCRL2()
    whole = ij.simulate(mdp, agent, 200, 2, checkpoints=[10, 100], logged=log)
    chex.assert_trees_all_close(ij.resume(stored, 200, checkpoints=[]), whole)
    assert stored.final_state().seen.time.tolist() == [103, 103]


def test_damaged_foreign_and_newer_files_are_refused_and_left_alone(result):
    result.save("whole.npz")
    data = bytearray(Path("whole.npz").read_bytes())
    Path("cut.npz").write_bytes(data[:500])
    data[data.rindex(b"snapshots/bytes.npy", 0, data.index(b"PK\x01\x02")) + 400] ^= 1
    Path("flipped.npz").write_bytes(data)
    np.savez("foreign.npz", x=1)
    np.savez("pickled.npz", format_version=1, times=np.array([{}]))
    np.savez("newer.npz", format_version=99)
    for name in "cut", "flipped", "foreign", "pickled", "newer":
        before = Path(f"{name}.npz").read_bytes()
        with pytest.raises(ij.InputError, match="Upgrade" if name == "newer" else "damaged, or"):
            ij.resume(f"{name}.npz", 1000)
        assert Path(f"{name}.npz").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("imed-rl", "four-room"),
        pytest.param("psrl", "river-swim-6", marks=pytest.mark.slow),
        pytest.param("imed-cycles", "line-search-5", marks=pytest.mark.slow),
    ],
)
def test_resuming_is_one_run(name, env):
    mdp, agent = ij.make_env(env), ij.make_agent(name)
    whole = ij.simulate(mdp, agent, 1000, 5, key=3, checkpoints=[100, 400, 700])
    part = ij.simulate(mdp, agent, 400, 5, key=3, checkpoints=[100], autosave="runs.npz")
    steps = []
    with jax.enable_x64(True):  # the file's precision prevails
        ij.resume("runs.npz", 1000, checkpoints=[700], progress=steps.append)
    chex.assert_trees_all_equal(ij.load_result("runs.npz"), whole)
    chex.assert_trees_all_equal(ij.resume(part, 1000, checkpoints=[100, 700]), whole)
    assert (steps[-1], part.counts.sum()) == (5000, 2000)


def test_resuming_uses_the_stored_state_or_else_repeats_the_runs(result):
    recipe, swapped = result.recipe, replace(result, snapshots=result.snapshots[::-1])
    plain = ij.resume(result, 600)
    np.testing.assert_array_equal(ij.resume(swapped, 600).counts, plain.counts[::-1])
    bare = ij.simulate(recipe.mdp, recipe.agent, 400, 6, checkpoints=[100], resumable=False)
    assert not any(bare.snapshots)
    chex.assert_trees_all_equal(ij.resume(bare, 600), plain)


def test_an_interrupted_run_is_saved_and_finished(monkeypatch):
    mdp, agent = ij.make_env("river-swim-6"), ij.IMEDRL()
    monkeypatch.setattr(job, "_CALL_SECONDS", 0.005)

    def interrupt(steps):
        if steps:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        ij.simulate(mdp, agent, 2e6, 4, autosave="runs.npz", progress=interrupt)
    part = ij.load_result("runs.npz")
    assert (part.status == ij.Status.UNFINISHED).all()
    assert np.isnan(part.regret[:, -1]).all()
    assert np.isfinite(part.regret[:, 0]).any()
    chex.assert_trees_all_equal(ij.resume(part), ij.simulate(mdp, agent, 2e6, 4))


class Keyed(Fixed):
    """A user's agent whose state holds a key, a flag and a half-precision number."""

    def init(self, task, key):
        return key, jnp.bool(True), jnp.float16(0)

    def act(self, state, s, key):
        own, draw = jax.random.split(state[0])
        return (own, ~state[1], state[2] + 1), jax.random.randint(draw, (), 0, self.action)


def test_a_users_agent_and_records_resume():
    def record(state, step):
        return {"tally": state[2], "pair": jnp.array([step.state, step.action])}

    mdp, options = ij.make_env("river-swim-6"), {"seeds": 3, "record": record}
    ij.simulate(mdp, Keyed(2), 40, checkpoints=[], **options).save("runs.npz")
    for arguments, message in [
        ({}, "same Keyed as agent="),
        ({"agent": Keyed(1)}, "another setting for agent"),
        ({"agent": Keyed(2)}, "same record="),
        ({"agent": Keyed(2), "checkpoints": [5]}, "Time 5 is past"),
    ]:
        with pytest.raises(ij.InputError, match=message):
            ij.resume("runs.npz", 100, **arguments)
    longer = ij.resume("runs.npz", 100, agent=Keyed(2), record=record, checkpoints=[])
    chex.assert_trees_all_equal(
        longer, ij.simulate(mdp, Keyed(2), 100, checkpoints=[40], **options)
    )
    assert longer.records["tally"].tolist() == [[40, 100]] * 3


@pytest.mark.parametrize("driver", ["serial", "lockstep"])
def test_a_whole_trajectory(driver):
    mdp, agent, options = (
        sparse_mdp(),
        ij.agents.Random(),
        {"checkpoints": range(1, 301), "record": whole_step},
    )
    result = ij.simulate(mdp, agent, 300, 2, driver=driver, **options)
    steps = {name: x[1] for name, x in result.records.items()}
    np.testing.assert_array_equal(steps["state"][1:], steps["next_state"][:-1])
    gaps = np.asarray(ij.solve(mdp).gaps)[steps["state"], steps["action"]]
    np.testing.assert_allclose(result.regret[1], gaps.cumsum(), rtol=1e-5)
    assert set(steps["reward"]) == {0, 1}
    chex.assert_trees_all_equal(ij.run(mdp, agent, keys(2)[1], 300, **options).records, steps)


def test_autosave_never_replaces_a_file(result):
    result.save("runs.npz")
    with pytest.raises(ij.InputError, match="exists"):
        ij.simulate(sparse_mdp(), Fixed(1), 10, autosave="runs.npz")
