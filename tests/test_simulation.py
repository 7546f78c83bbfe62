import inspect
import signal
import threading
from dataclasses import dataclass, replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.experiments import job, placement, resources
from tests.common import Fixed, environment, keys, masked_mdp, stack


@pytest.mark.slow
@pytest.mark.parametrize("name", ["river-swim-6", "four-room", "grid-8x8", "ergodic-4x3"])
def test_drivers_and_certificates_give_the_same_runs(name, x64):
    mdp, horizon = environment(name), 1500 if name == "grid-8x8" else 6000
    first, *others = (
        ij.simulate(mdp, ij.IMEDRL(certificates=certificates), horizon, 4, driver=driver)
        for driver in ("serial", "lockstep")
        for certificates in (True, False)
    )
    for other in others:
        np.testing.assert_array_equal(first.counts, other.counts)
        np.testing.assert_allclose(first.regret, other.regret, rtol=1e-12)


@pytest.mark.slow
def test_drivers_give_the_same_runs_of_the_published_index(x64):
    mdp, agent = ij.make_env("reward-rich"), ij.IMEDRL2022()
    first, second = (ij.simulate(mdp, agent, 2000, 4, driver=d) for d in ("serial", "lockstep"))
    np.testing.assert_array_equal(first.counts, second.counts)


@pytest.mark.slow
def test_certificates_change_no_action_over_a_long_run(x64):
    mdp = ij.make_env("four-room")
    on, off = (ij.simulate(mdp, ij.IMEDRL(certificates=c), 300_000, 2) for c in (True, False))
    np.testing.assert_array_equal(on.counts, off.counts)


@pytest.mark.parametrize("name", ["river-swim-6", "four-room"])
def test_a_replication_depends_only_on_its_key(name, monkeypatch):
    mdp, agent = ij.make_env(name), ij.IMEDRL()
    many = ij.simulate(mdp, agent, 3000, 256, checkpoints=[1000])
    monkeypatch.setattr(resources, "cores", lambda: 3)
    monkeypatch.setattr(job, "_CALL_SECONDS", 1e-3)
    few = ij.simulate(mdp, agent, 3000, 8, checkpoints=range(1, 3000))
    shorter = ij.simulate(mdp, agent, 1000, 8)
    np.testing.assert_array_equal(few.counts, many.counts[:8])
    np.testing.assert_array_equal(few.regret[:, [999, -1]], many.regret[:8])
    np.testing.assert_array_equal(shorter.regret[:, -1], many.regret[:8, 0])
    assert len(np.unique(many.counts, axis=0)) == 256


def test_run_under_jit_and_vmap_is_simulate():
    mdp, agent = ij.make_env("four-room"), ij.IMEDRL()
    expected = ij.simulate(mdp, agent, 2000, 4, key=5)
    found = jax.jit(jax.vmap(lambda key: ij.run(mdp, agent, key, 2000)))(keys(4, seed=5))
    np.testing.assert_array_equal(found.counts, expected.counts)
    np.testing.assert_allclose(found.regret, expected.regret, rtol=1e-5)
    alone = ij.run(mdp, agent, keys(4, seed=5)[3], 2000)
    np.testing.assert_array_equal(alone.regret, expected.regret[3])
    np.testing.assert_array_equal(alone.times, expected.times)


@pytest.mark.slow
def test_nested_vmaps_over_epsilon_and_keys():
    mdp, agent, epsilons = ij.make_env("river-swim-6"), ij.IMEDRL(), [0.0, 0.25, 0.5]

    def cell(epsilon):
        return jax.vmap(lambda key: ij.run(ij.mix(mdp, epsilon), agent, key, 500))(keys(2))

    found = jax.jit(jax.vmap(cell))(jnp.array(epsilons))
    for i, epsilon in enumerate(epsilons):
        expected = ij.simulate(ij.mix(mdp, epsilon), agent, 500, 2)
        np.testing.assert_array_equal(found.counts[i], expected.counts)
        np.testing.assert_allclose(found.regret[i], expected.regret, rtol=1e-4)


@pytest.mark.parametrize("name", ["river-swim-6", pytest.param("grid-8x8", marks=pytest.mark.slow)])
def test_lockstep_lowers_for_cuda(name):
    mdp = ij.make_env(name)
    runs = jax.jit(jax.vmap(lambda key: ij.run(mdp, ij.IMEDRL(), key, 5000, driver="lockstep")))
    program = runs.trace(keys(256)).lower(lowering_platforms=("cuda",)).as_text()
    assert "xla_cpu_small_call" not in program
    assert "callback" not in program
    assert f"tensor<256x{mdp.num_states}xf32>" in program  # the runs' biases, side by side


@pytest.mark.slow
def test_the_cpu_loop_is_one_function_inside_a_users_jit():
    mdp = ij.envs.random_mdp(130, 40, successors=3)
    runs = (
        jax.jit(jax.vmap(lambda key: ij.run(mdp, ij.IMEDRL(), key, 300))).lower(keys(2)).compile()
    )
    tagged = [line for line in runs.as_text().splitlines() if 'xla_cpu_small_call="true"' in line]
    assert any("whole_loop" in line for line in tagged)
    assert runs(keys(2)).counts.sum() == 600


def test_no_new_trace_for_another_key_horizon_epsilon_or_number_of_seeds():
    class Watched(ij.IMEDRL):
        @chex.assert_max_traces(n=1)
        def choose(self, state, s, key):
            return super().choose(state, s, key)

    mdp = ij.make_env("river-swim-6")
    ij.simulate(mdp, Watched(), 100, 2)
    result = ij.simulate(
        ij.mix(mdp, 0.01),
        Watched(max_sweeps=2e3, prior=ij.UniformPrior(reward_weight=2)),
        3000,
        70,
        key=9,
    )
    assert result.counts.sum() == 3000 * 70


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["serial", "lockstep"])
def test_a_masked_action_is_never_played(driver):
    for agent in ij.IMEDRL(), ij.IMEDRL2022():
        result = ij.simulate(masked_mdp(), agent, 2000, 8, driver=driver)
        assert not result.counts[:, 1, 1].any()
        assert np.isfinite(result.regret).all()


@pytest.mark.parametrize("driver", ["serial", "lockstep"])
def test_kinds_of_regret(driver):
    mdp = ij.envs.bandit([0.9, 0.5])
    best, worst = (ij.simulate(mdp, Fixed(a), 1000, 3, driver=driver) for a in (0, 1))
    assert not best.regret.any()
    assert not best.reward_regret.any()
    np.testing.assert_allclose(worst.regret[0], 0.4 * worst.times, rtol=1e-6)
    np.testing.assert_allclose(worst.reward_regret[:, -1], 400, rtol=1e-6)


def test_the_two_regrets_differ_by_at_most_the_span_on_average():
    mdp = ij.make_env("river-swim-6")
    result = ij.simulate(mdp, ij.IMEDRL(), 300, 2000)
    difference = (result.regret - result.reward_regret)[:, -1]
    assert abs(difference.mean()) <= ij.solve(mdp).bias_span + 4 * difference.std() / 2000**0.5


def test_agents_meet_the_same_randomness():
    mdp = ij.envs.random_mdp(4, 1)
    twins = ij.make_mdp(np.repeat(mdp.transitions, 2, 1), np.repeat(mdp.mean_rewards, 2, 1))
    first, second = (ij.simulate(twins, agent, 500, 4) for agent in (Fixed(1), ij.IMEDRL()))
    np.testing.assert_array_equal(first.counts.sum(-1), second.counts.sum(-1))


def test_the_drivers_draw_the_models_transitions():
    mdp = ij.envs.random_mdp(40, 1, successors=5)
    visits = ij.simulate(mdp, Fixed(0), 100_000, 8).counts.mean(0)[:, 0] / 100_000
    stationary = np.linalg.matrix_power(np.asarray(mdp.transitions[:, 0], float), 200)[0]
    np.testing.assert_allclose(visits, stationary, atol=1.5e-3)


def test_a_changed_plain_agent_is_not_served_from_a_cache():
    mdp, agent = ij.envs.bandit([0.9, 0.5]), Fixed(0)
    assert ij.simulate(mdp, agent, 10, 1).counts.tolist() == [[[10, 0]]]
    agent.action = 1
    assert ij.simulate(mdp, agent, 10, 1).counts.tolist() == [[[0, 10]]]


def test_a_users_learning_agent_on_both_drivers():
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class Greedy:
        exploration: float

        def init(self, task, key):
            return {"sums": jnp.ones(task.num_actions), "visits": jnp.ones(task.num_actions)}

        def act(self, state, s, key):
            ranking = jnp.argsort(state["sums"] / state["visits"])
            return state, ranking[jnp.where(jax.random.uniform(key) < self.exploration, 0, -1)]

        def update(self, state, step):
            return {
                "sums": state["sums"].at[step.action].add(step.reward),
                "visits": state["visits"].at[step.action].add(1),
            }

    mdp = ij.envs.bandit([0.9, 0.1])
    first, second = (
        ij.simulate(mdp, Greedy(0.2), 4000, 8, driver=d) for d in ("serial", "lockstep")
    )
    np.testing.assert_array_equal(first.counts, second.counts)
    assert first.counts[:, 0, 1].mean() == pytest.approx(800, abs=40)


@pytest.mark.parametrize("action", [1, 2, -1])
def test_an_unavailable_action_is_an_error(action):
    with pytest.raises(ij.InputError, match="not available"):
        ij.simulate(masked_mdp(), Fixed(action), 100, 2)


def test_run_reports_faults_in_its_status():
    assert ij.run(masked_mdp(), Fixed(1), 0, 10).status == ij.Status.UNAVAILABLE_ACTION
    P = np.eye(2)[:, None]
    mdps = stack([ij.make_mdp(P, R) for R in ([[1], [1]], [[1], [0]])])
    result = jax.vmap(lambda mdp: ij.run(mdp, Fixed(0), 0, 10))(mdps)
    assert result.status.tolist() == [0, ij.Status.UNSOLVED_MDP]
    assert np.isnan(result.regret[:, -1]).tolist() == [False, True]


def test_a_nan_in_the_agent_is_reported():
    class Broken(Fixed):
        def init(self, task, key):
            return jnp.nan

    with pytest.warns(RuntimeWarning, match="NaN"):
        ij.simulate(masked_mdp(), Broken(0), 10, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mdp",
    [
        lambda: ij.make_mdp(ij.make_env("river-swim-6").transitions, np.zeros((6, 2))),
        lambda: ij.make_mdp([[[1.0]]], [[0.3]]),
        lambda: ij.make_mdp([[[0, 1]], [[1, 0]]], [[1], [0]]),
        lambda: ij.make_mdp([[[0, 1, 0]] * 2] * 3, [[0, 0], [0.5, 0.5], [1, 1]]),
    ],
    ids=["no rewards", "one pair", "periodic", "transient and unreachable"],
)
def test_degenerate_mdps_have_no_regret_and_no_nan(mdp):
    for agent in ij.IMEDRL(), ij.IMEDRL2022():
        result = ij.simulate(mdp(), replace(agent, max_sweeps=100_000), 2000, 2)
        assert not result.status.any()
        assert not result.regret.any()


def test_an_mdp_built_in_the_other_precision():
    single = ij.make_env("river-swim-6")
    with jax.enable_x64(True):
        double = ij.make_env("river-swim-6")
        assert ij.simulate(single, ij.IMEDRL(), 100, 2).regret.dtype == np.float64
    first, second = (ij.simulate(mdp, ij.IMEDRL(), 100, 2) for mdp in (single, double))
    np.testing.assert_array_equal(first.regret, second.regret)


def test_simulate_under_jit_points_to_run():
    with pytest.raises(ij.InputError, match="use run"):
        jax.jit(lambda: ij.simulate(masked_mdp(), ij.IMEDRL(), 10))()


def test_default_checkpoints_suit_linear_and_log_axes():
    times = ij.simulate(ij.envs.bandit([0.5]), Fixed(0), 1e5, 1).times
    assert 190 <= len(times) <= 220
    assert (times[0], times[-1]) == (1, 100_000)
    assert np.diff(times).min() > 0
    assert np.diff(times).max() <= 1000
    assert (times[1:] / times[:-1]).max() <= 2


def test_progress_counts_up_to_the_total():
    reports = []
    ij.simulate(ij.make_env("river-swim-6"), ij.IMEDRL(), 1000, 5, progress=reports.append)
    assert reports == sorted(reports)
    assert reports[-1] == 5000


def test_ctrl_c_stops_the_workers():
    threads = threading.active_count()

    def interrupt(steps):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        ij.simulate(ij.make_env("river-swim-6"), ij.IMEDRL(), 2e9, 256, progress=interrupt)
    assert threading.active_count() == threads


def test_lockstep_runs_that_exceed_memory_go_in_groups(monkeypatch):
    mdp, agent = ij.make_env("river-swim-6"), Fixed(0)
    whole = ij.simulate(mdp, agent, 200, 7, driver="lockstep")
    monkeypatch.setattr(resources, "memory", lambda: 35_000)
    found = []
    monkeypatch.setattr(
        placement, "divide", lambda *x: found.append(resources.divide(*x)) or found[0]
    )
    np.testing.assert_array_equal(
        whole.regret, ij.simulate(mdp, agent, 200, 7, driver="lockstep").regret
    )
    assert found[0][1] < 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 0}, "horizon must be between 1 and"),
        ({"horizon": 10**10}, "between 1 and 2,000,000,000"),
        ({"horizon": 10.5}, "whole number"),
        ({"horizon": np.inf}, "whole number"),
        ({"seeds": "many"}, "whole number"),
        ({"seeds": 2 * 10**9}, "GB of memory.*fewer seeds"),
        ({"checkpoints": [5, 200]}, "from 1 to the horizon"),
        ({"checkpoints": [1.5]}, "whole numbers"),
        ({"key": -1}, "key must be between"),
        ({"driver": "lockstop"}, "Did you mean 'lockstep'"),
        ({"agent": ij.IMEDRL}, r"such as IMEDRL\(\)"),
        ({"agent": "imed-rl"}, "make_agent"),
        ({"agent": Fixed(0.5)}, "one integer action"),
        ({"mdp": "river-swim-6"}, "make_env"),
    ],
)
def test_refusals(arguments, message):
    defaults = {"mdp": masked_mdp(), "agent": ij.IMEDRL(), "horizon": 100}
    with pytest.raises(ij.InputError, match=message):
        inspect.unwrap(ij.simulate)(**defaults | arguments)  # as users see it, with no type checker
