"""The fused driver against the serial one, how it is chosen, and its kernels."""

import contextlib
import re
import sys
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax._kernels import Kernel, host
from imedrl_jax.agents import AGENTS
from imedrl_jax.cli.agent_text import read_agents
from imedrl_jax.drivers import choice, fused
from imedrl_jax.experiments import job, resources
from tests.common import Fixed, imedrl, keys, launch, setup_of, whole_step, with_each_law
from tests.kernels import frame_bytes, sanitizers
from tests.test_agents import TEXTS

pytestmark = pytest.mark.filterwarnings("ignore:.*planner reached its limit")


def queue():
    """Serving faster costs more, and is no choice when the queue is empty."""
    P, R = np.zeros((11, 3, 11)), np.zeros((11, 3))
    for length, (a, rate) in ((s, x) for s in range(11) for x in enumerate([0.21, 0.43, 0.58])):
        np.add.at(P[length, a], [min(length + 1, 10), max(length - 1, 0)], [0.37, rate])
        P[length, a, length] += 0.63 - rate
        R[length, a] = -0.7 * length - 1.3 * a * a
    available = (np.arange(11) > 0)[:, None] | (np.arange(3) == 0)
    return ij.make_mdp(P, R, available=available, reward_range=(-13, 0))


def machine():
    """A rare breakdown, with a huge penalty."""
    P = np.array(ij.envs.random_mdp(5, 2, seed=21, successors=3).transitions, float)
    P[:, 1] = 0.999 * P[:, 1] + 0.001 * np.eye(5)[4]
    R = np.random.default_rng(21).uniform(0, 1, (5, 2)) - 1e4 * np.eye(5)[4][:, None]
    return ij.make_mdp(P / P.sum(-1, keepdims=True), R, reward_range=(-1e4, 1))


def mdp_for(text):
    """Agents take turns at MDPs that are unlike the presets."""
    if text == "imed":
        return ij.envs.bandit([0.31, 0.52, 0.47, 0.02, 0.5])
    if "cycle" in text:
        moves = np.eye(6)[(np.arange(6)[:, None] + [1, 4]) % 6]
        return ij.make_mdp(
            moves, np.random.default_rng(3).uniform(size=(6, 2)), rewards="bernoulli"
        )
    large = lambda: ij.envs.random_mdp(37, 3, seed=22, successors=4)  # noqa: E731
    return [queue, machine, large][EVERY_AGENT.index(text) % 3]()


EVERY_AGENT = list(dict.fromkeys([*AGENTS, *TEXTS]))


def serially(function, *args, **options):
    return function(*args, driver="serial", devices=jax.devices("cpu"), **options)


def assert_same_runs(found, wanted):
    np.testing.assert_array_equal(found.counts, wanted.counts)
    chex.assert_trees_all_close(found, wanted, rtol=1e-9, atol=1e-9)


def checked_on(device):
    return sanitizers() if device.platform == "cpu" else contextlib.nullcontext()


@pytest.mark.slow
@pytest.mark.parametrize("text", EVERY_AGENT)
def test_every_agent_gives_the_serial_runs_in_chunks_and_resumed(text, device, x64, monkeypatch):
    (agent,) = read_agents([text], mdp := mdp_for(text)).values()
    wanted = serially(ij.simulate, mdp, agent, 4000, 5, checkpoints=[1, 7, 700])
    with checked_on(device):
        part = ij.simulate(mdp, agent, 700, 5, checkpoints=[1, 7], driver="fused")
    monkeypatch.setattr(job, "_CALL_SECONDS", 1e-4)
    assert_same_runs(ij.resume(part, 4000, checkpoints=[], driver="fused"), wanted)


@pytest.mark.slow
@pytest.mark.versions
@pytest.mark.parametrize("law", sorted(set(ij.rewards.__all__) - {"RewardLaw"}))
def test_every_reward_law_gives_the_serial_steps(law, device, x64):
    mdp = with_each_law(ij.envs.random_mdp(3, 2, seed=23).transitions)[law]
    given, options = (mdp, ij.agents.Random(), 300, 3), {"checkpoints": range(1, 301)}
    wanted = serially(ij.simulate, *given, record=whole_step, **options)
    for setting in contextlib.nullcontext(), checked_on(device):
        with setting:
            found = ij.simulate(*given, record=whole_step, driver="fused", **options)
        assert_same_runs(found, wanted)


@pytest.mark.slow
@pytest.mark.versions
def test_estimates_and_logged_steps(device, x64):
    mdp, agent = queue(), ij.IMEDRL()
    log = ij.Transition(state=[0, 1, 1], action=[0, 2, 1], reward=[0, -6, -2], next_state=[1, 1, 0])
    options = {"record": lambda state, _: agent.estimates(state), "logged": log}
    wanted = serially(ij.simulate, mdp, agent, 500, 3, **options)
    assert_same_runs(ij.simulate(mdp, agent, 500, 3, driver="fused", **options), wanted)


class Evaluating:
    """A user's agent, with a key in its state, a large constant, a sort and a linear solver."""

    def __init__(self):
        self.noise = np.random.default_rng(0).normal(size=50_000)

    def init(self, task, key):
        S, A = task.available.shape
        return {"n": jnp.ones((S, A, S)), "r": jnp.ones((S, A)), "key": key, "none": jnp.zeros(0)}

    def act(self, state, s, key):
        own, draw = jax.random.split(state["key"])
        visits = state["n"].sum(-1)
        P, r = state["n"] / visits[..., None], state["r"] / visits
        value = jnp.linalg.solve(jnp.eye(len(P)) - 0.9 * P.mean(1), r.mean(1))
        noise = jnp.asarray(self.noise)[jax.random.randint(draw, r[s].shape, 0, 50_000)]
        return state | {"key": own}, jnp.argsort(r[s] + P[s] @ value + noise / visits[s])[-1]

    def update(self, state, step):
        n = state["n"].at[step.state, step.action, step.next_state].add(1)
        return state | {"n": n, "r": state["r"].at[step.state, step.action].add(step.reward)}


@pytest.mark.slow
@pytest.mark.versions
def test_a_users_agent(device, x64):
    given = ij.envs.random_mdp(6, 3, seed=24), Evaluating(), 1000, 3
    wanted, found = serially(ij.simulate, *given), ij.simulate(*given, driver="fused")
    assert_same_runs(found, wanted)
    assert len(np.unique(found.counts, axis=0)) == 3


@pytest.mark.slow
@pytest.mark.versions
def test_inside_a_users_jit_and_vmaps(device, x64):
    def counts(epsilon, key):
        return ij.run(ij.mix(queue(), epsilon), ij.IMEDRL(), key, 500, driver="fused").counts

    grid = jax.jit(jax.vmap(jax.vmap(counts, (None, 0)), (0, None)))
    wanted = serially(ij.sweep, queue(), {"a": ij.IMEDRL()}, [0.0, 0.25], 500, 3)
    np.testing.assert_array_equal(grid(jnp.array([0, 0.25]), keys(3)), wanted.counts[0])


def test_a_result_records_its_drivers_and_devices(device, tmp_path):
    mdp, agent = ij.envs.bandit([0.9, 0.5]), ij.agents.Random()
    first = serially(ij.sweep, mdp, {"a": agent}, [0, 0.1], 50, 3)
    assert (first.runs["a"].driver, first.runs["a"].device) == ("serial", "cpu")
    ij.resume(first, 100, driver="fused").save(tmp_path / "runs.npz")
    found = ij.load_result(tmp_path / "runs.npz").sel(epsilon=0.1)
    assert found.driver == "serial, fused"
    assert found.device.split(", ") == list(dict.fromkeys(["cpu", device.device_kind]))
    assert (found.counts == serially(ij.simulate, mdp, agent, 100, 3).counts).all()
    assert ij.resume(found, driver="lockstep").driver == "serial, fused"  # nothing is left to run


class Spectral(Fixed):
    def act(self, state, s, key):
        return state, jnp.linalg.eigvalsh(jax.random.normal(key, (2, 2))).argmax()


def test_an_operation_without_a_translation_is_named():
    with pytest.raises(ij.InputError, match=r"no translation .*eigh"):
        ij.simulate(ij.envs.bandit([0.9, 0.5]), Spectral(0), 10, 2, driver="fused")


@pytest.mark.slow
@pytest.mark.versions
@pytest.mark.usefixtures("as_if_on_a_gpu")
class TestTheDefaultOfAGpu:
    def test_is_one_launch_for_all_the_cells_of_a_sweep(self, x64, monkeypatch):
        given, rows, launcher = (queue(), {"a": ij.IMEDRL()}, [0, 0.1], 400, 300), [], host.launcher
        spy = lambda text: lambda *x: (rows.append(x[-1]), launcher(text)(*x))[1]  # noqa: E731
        monkeypatch.setattr(host, "launcher", spy)
        found = ij.sweep(*given).runs["a"]
        assert_same_runs(found, serially(ij.sweep, *given).runs["a"])
        assert (found.driver, set(rows)) == ("fused", {600})
        assert all(found.snapshots)

    def test_is_lockstep_without_a_translation(self):
        with pytest.warns(RuntimeWarning, match="eigh.*lockstep"):
            found = ij.simulate(ij.envs.bandit([0.9, 0.5]), Spectral(0), 10, 2)
        assert (found.driver, found.counts.tolist()) == ("lockstep", [[[0, 10]]] * 2)

    @pytest.mark.parametrize(
        ("env", "agent", "runs", "is_fused"),
        [
            ("two-room", "imed-rl", 1, True),
            ("grid-12x12", "imed-rl", 2047, False),
            ("grid-12x12", "imed-rl", 2048, True),
            ("grid-16x16", "q-learning", 1, True),
        ],
    )
    def test_in_a_users_jit_goes_by_the_rule(self, env, agent, runs, is_fused):
        given = ij.make_env(env), ij.make_agent(agent)
        traced = jax.jit(jax.vmap(lambda key: ij.run(*given, key, 5000))).trace(keys(runs))
        program = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert program.count("xla_buffer_python_gpu_callback") == is_fused
        assert "xla_cpu_small_call" not in program

    def test_counts_its_scratch_against_the_memory(self, monkeypatch):
        class Wasteful(Fixed):
            def act(self, state, s, key):
                return state, jnp.argsort(jax.random.uniform(key, (10**6,)))[0] % 2

        monkeypatch.setattr(resources, "memory", lambda: 5e6)
        with pytest.raises(ij.InputError, match="One run would need"):
            ij.simulate(ij.envs.bandit([0.9, 0.5]), Wasteful(0), 1, 1)


def test_a_gpu_without_cuda_core_falls_back(monkeypatch):
    monkeypatch.setattr(choice, "kind_of", lambda device: "cuda")
    monkeypatch.setitem(sys.modules, "cuda.core", None)
    with pytest.warns(RuntimeWarning, match="extra cuda13"):
        assert ij.simulate(ij.envs.bandit([0.9, 0.5]), Fixed(0), 10, 2).driver == "lockstep"


def test_only_the_fused_driver_needs_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    given, cpu = (ij.envs.bandit([0.9, 0.5, 0.1]), Fixed(2), 10, 2), jax.devices("cpu")
    assert ij.simulate(*given, devices=cpu).driver == "serial"
    with pytest.raises(ij.InputError, match=r"needs a C\+\+ compiler.*no-such-compiler"):
        ij.simulate(*given, driver="fused", devices=cpu)


def test_kernels_are_kept_on_disk_and_a_damaged_one_is_replaced(cpu, tmp_path, monkeypatch):
    kernel, builds, compiler = Kernel(jnp.add, np.ones(2), np.ones(2), True), [], host._compiler
    monkeypatch.setattr(host, "_compiler", lambda *x: (builds.append(bool(x[0])), compiler(*x))[1])
    monkeypatch.setattr(type(jax.config), "jax_compilation_cache_dir", str(tmp_path))
    monkeypatch.setattr(type(jax.config), "jax_enable_compilation_cache", True)

    def builds_so_far():
        host.launcher.cache_clear()
        with jax.default_device(cpu):
            assert kernel(jnp.ones(2), jnp.arange(2.0)).tolist() == [1, 2]
        return sum(builds)

    assert (builds_so_far(), builds_so_far()) == (1, 1)
    (entry,) = (tmp_path / "kernels").iterdir()
    for count, keep in enumerate([slice(-9), slice(0)], 2):
        entry.write_bytes(entry.read_bytes()[keep])
        assert (builds_so_far(), builds_so_far()) == (count, count)
    monkeypatch.setattr(type(jax.config), "jax_compilation_cache_dir", str(entry))  # no folder
    assert builds_so_far() == 4


def test_one_array_may_be_a_kernels_state_twice_and_its_input_too(device):
    def function(state, fixed):
        return [jax.lax.fori_loop(0, 3, lambda _, y: y + fixed[::-1], x) for x in state]

    def call(x):
        return Kernel(function, [x, x], x, True)([x, x], x)

    x = np.arange(4000.0, dtype="f4").reshape(2, 2000)
    chex.assert_trees_all_equal(jax.jit(lambda y: call(2 * y))(x), [2 * x + 6 * x[:, ::-1]] * 2)


def kernel_for(mdp, agent):
    setup = setup_of(mdp, agent)
    runs = jax.eval_shape(jax.vmap(setup.start), keys(1))
    return fused.kernel(setup, runs, jax.tree.map(lambda _: False, setup)), runs


class Overtaking(Fixed):
    """It reads its old table after it has written the new one."""

    def init(self, task, key):
        return jnp.zeros(task.available.shape), 0.0

    def update(self, state, step):
        new = state[0].at[step.state, step.action].add(step.reward)
        return new, state[0][step.next_state].max()


@pytest.mark.parametrize("agent", [ij.IMEDRL(), ij.agents.QLearning(), Overtaking(0)])
def test_a_step_passes_over_no_table(agent):
    """Follow the lines that are in no loop of unknown length but those around the step."""
    kernel, runs = kernel_for(ij.make_env("river-swim-6"), agent)
    counts = [x is runs.counts for x in jax.tree.leaves(runs)].index(True)
    lines, around = [], []
    for number, line in enumerate(kernel.source.text.partition("one_row(")[2].splitlines()):
        if line.endswith("{"):
            length = re.search(r"< (\d+); k\d+\+\+", line)
            around.append((number, None if "(;;)" in line else int(length[1]) if length else 1))
        elif line.strip() == "}":
            around.pop()
        else:
            open_ended = {start for start, length in around if length is None}
            lines.append((line, open_ended, np.prod([x or 1 for _, x in around])))
    (step,) = [loops for line, loops, _ in lines if loops and f"  a{counts}[" in line]
    passes = [length for _, loops, length in lines if loops and loops <= step]
    assert len(passes) > 100
    assert max(passes) < 6 * 2


@pytest.mark.slow
@pytest.mark.nvrtc
@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_compiles_for_a_gpu_with_a_small_frame(name):
    """Agents take turns at the presets."""
    presets = ["line-search-5", "state-rewards-5"] if "cycle" in name else list(ij.envs.PRESETS)
    for turn, (architecture, x64) in enumerate([("sm_80", True), ("sm_90", False)]):
        preset = presets[(list(AGENTS).index(name) + 7 * turn) % len(presets)]
        with jax.enable_x64(x64):
            mdp = mdp_for(name) if name == "imed" else ij.make_env(preset)
            assert frame_bytes(kernel_for(mdp, ij.make_agent(name))[0], architecture) < 8000


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("seeds", [1, 3000, 70_001])
def test_a_gpu_takes_any_number_of_runs_by_default(seeds, gpu, x64):
    mdp, agent = queue(), ij.IMEDRL()
    wanted, found = (
        serially(ij.simulate, mdp, agent, 200, seeds),
        ij.simulate(mdp, agent, 200, seeds),
    )
    assert (found.driver, found.device) == ("fused", gpu.device_kind)
    assert_same_runs(found, wanted)
    nested = jax.jit(jax.vmap(lambda key: ij.run(mdp, agent, key, 200)))(keys(seeds))
    assert_same_runs(replace(nested, times=nested.times[0]), wanted)


@pytest.mark.slow
def test_the_commands_take_a_device(device, scratch_folder):
    assert launch(f"run river-swim-6 --agent random --device {device.platform} --out x").wait() == 0
    assert ij.load_result("x/random.npz").device == device.device_kind


@pytest.mark.skipif("jax.default_backend() == 'gpu'")
@pytest.mark.parametrize("command", ["run nasty", "sweep nasty", "analyze nasty", "paper"])
def test_a_device_that_is_not_there_is_refused(command, scratch_folder):
    for name, message in ("GPU", "JAX finds no GPU"), ("gpus", "Did you mean 'gpu'"):
        done = imedrl(f"{command} --device {name}")
        assert (done.exit_code, message in done.output) == (2, True)
