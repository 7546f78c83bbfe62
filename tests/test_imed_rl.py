from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import imedrl_jax as ij
from imedrl_jax.agents.index.observations import Observations
from imedrl_jax.drivers import serial
from tests import literal
from tests.common import environment, experience, keys, masked_mdp, setup_of, stack


def tuned_steps(mdp, agent, skip, steps):
    """The agent's state after `skip` steps of the CPU driver, and a record of the next ones."""
    setup = setup_of(mdp, agent)
    shared = jax.tree.map(lambda _: False, setup)

    def advance(runs, stop):
        after = serial.advance(setup, runs, stop[None], shared)
        s, a = runs.state[0], (after.counts - runs.counts)[0].sum(0).argmax()
        run = jax.tree.map(lambda x: x[0], runs)
        reward = mdp.rewards.sample((s, a), run.noise(run.time))
        step = s, a, reward, after.state[0], after.learner.model.plan.bias[0], run.decided
        return after, (step, after.learner.model.seen if skip else None)

    runs = jax.vmap(setup.start)(keys(1))
    stops = skip + jnp.arange(steps + 1, dtype=jnp.int32)
    record, seen = jax.jit(lambda: lax.scan(advance, runs, stops)[1])()
    seen = jax.tree.map(lambda x: np.asarray(x[0, 0]), seen)
    return seen, list(zip(*(np.asarray(x[1:]).tolist() for x in record), strict=True))


def check_against_algorithm_1(mdp, agent, reference, steps, skip=0):
    """Returns the share of steps that were taken on a certificate."""
    seen, record = tuned_steps(mdp, agent, skip, steps)
    if skip:
        reference.successors += seen.successors
        for s, a, slot in np.argwhere(seen.reward_counts):
            reward = 1 + float(seen.reward_values[s, a, slot])
            reference.rewards[s][a][reward] += int(seen.reward_counts[s, a, slot])
    published = isinstance(agent, ij.IMEDRL2022)
    double = mdp.transitions.dtype == jnp.float64
    eps, tie = (2e-16, 2e-9) if double else (1.2e-7, 2e-4)
    for t, (s, a, reward, next_state, bias, _) in enumerate(record, skip + 1):
        bias = np.array(bias)
        indexes = reference.indexes(s, bias, published)
        rounding = eps * (1 + np.ptp(bias))
        assert indexes[a] <= indexes.min() + tie, t
        if indexes.min() > -np.inf:
            tolerance = 2e-3 if published else min(1e-3, 0.1 / np.sqrt(2 ** int(np.log2(t))))
            assert (
                reference.residual_span(bias)
                <= tolerance * (1 if published else reference.scale(bias)) + 32 * rounding
            ), t
        reference.update(s, a, reward, next_state)
    return np.mean([step[-1] for step in record])


@pytest.mark.parametrize(
    ("name", "skip"),
    [
        ("river-swim-6", 0),
        pytest.param("ergodic-4x3", 0, marks=pytest.mark.slow),
        pytest.param("four-room", 0, marks=pytest.mark.slow),
        pytest.param("river-swim-25", 1_000_000, marks=pytest.mark.slow),
        pytest.param("two-room", 100_000, marks=pytest.mark.slow),
        ("ergodic-5x2", 3_000_000),
    ],
)
def test_every_action_has_the_least_index(name, skip, double):
    mdp = environment(name)
    reference = literal.IMEDRL(np.asarray(mdp.available))
    certified = check_against_algorithm_1(mdp, ij.IMEDRL(), reference, 1500, skip)
    assert certified > (0.3 if skip else 0)


def test_least_index_with_masked_actions_and_unequal_prior_weights(x64):
    base = ij.envs.random_mdp(5, 4, seed=3, successors=3)
    available = np.arange(20).reshape(5, 4) % 3 > 0
    mdp = ij.make_mdp(base.transitions, rewards=base.rewards, available=available)
    prior = ij.UniformPrior(reward_shortfall=0.25, reward_weight=3.0, transition_weight=0.5)
    reference = literal.IMEDRL(available, 0.75, 3.0, 0.5)
    check_against_algorithm_1(mdp, ij.IMEDRL(prior=prior), reference, 1500)


@pytest.mark.parametrize("name", ["river-swim-6", "ergodic-4x3"])
def test_every_action_has_the_least_published_index(name, x64):
    mdp = environment(name)
    reference = literal.IMEDRL(np.asarray(mdp.available), prior_reward=0.5)
    check_against_algorithm_1(mdp, ij.IMEDRL2022(), reference, 1000)


@pytest.mark.slow
@pytest.mark.parametrize("published", [False, True])
def test_indexes_under_jit_and_vmap(published, x64):
    mdp, agent = environment("ergodic-4x3"), ij.IMEDRL2022() if published else ij.IMEDRL()

    def learn(key):
        state, history = experience(mdp, agent, key, 300)
        state, _ = agent.act(state, 0, key)
        return jax.vmap(agent.indexes, (None, 0))(state, jnp.arange(4)), state, history

    indexes, states, histories = jax.jit(jax.vmap(learn))(keys(3))
    chex.assert_shape(indexes, (3, 4, 3))
    for i in range(3):
        reference = literal.IMEDRL(np.asarray(mdp.available), 0.5 if published else 1.0)
        for step in zip(*(x[i].tolist() for x in histories), strict=True):
            reference.update(*step)
        bias = np.asarray(states.model.plan.bias[i])
        expected = [reference.indexes(s, bias, published) for s in range(4)]
        np.testing.assert_allclose(indexes[i], expected, atol=1e-8)


def test_unplayed_and_unavailable_indexes():
    agent = ij.IMEDRL()
    state = agent.init(masked_mdp().task, jax.random.key(0))
    assert jax.jit(agent.indexes)(state, 1).tolist() == [-np.inf, np.inf]


def test_ties_are_broken_uniformly():
    agent = ij.IMEDRL()
    state = agent.init(ij.envs.bandit([0.5] * 3).task, jax.random.key(0))
    actions = jax.jit(jax.vmap(lambda key: agent.act(state, 0, key)[1]))(keys(6000))
    np.testing.assert_allclose(np.bincount(actions), 2000, atol=150)


def test_one_state_without_a_prior_is_imed(x64):
    mdp = ij.envs.bandit([0.3, 0.5, 0.6])
    agent = ij.IMEDRL(prior=ij.UniformPrior(reward_weight=0.0, transition_weight=0.0))
    state, (_, arms, rewards, _) = experience(mdp, agent, jax.random.key(1), 400)
    n = np.bincount(arms)
    p = np.bincount(arms, rewards) / n
    kl = p * np.log(p / p.max()) + (1 - p) * np.log((1 - p) / (1 - p.max()))
    np.testing.assert_allclose(jax.jit(agent.indexes)(state, 0), n * kl + np.log(n), atol=1e-7)


@pytest.mark.slow
def test_shifting_and_scaling_rewards_changes_no_action(x64):
    mdp = ij.make_env("reward-rich")
    rewards = 30 * np.asarray(mdp.mean_rewards) - 10
    moved = ij.make_mdp(mdp.transitions, rewards, reward_range=(-10, 20), initial=mdp.initial)
    first, second = (ij.simulate(m, ij.IMEDRL(), 3000, 4) for m in (mdp, moved))
    np.testing.assert_array_equal(first.counts, second.counts)
    np.testing.assert_allclose(30 * first.regret, second.regret, atol=1e-7)


def test_merged_rewards_keep_the_mean_and_raise_kinf_a_little(x64):
    task, zero = ij.envs.bandit([0.5]).task, jnp.int32(0)

    @jax.jit
    def observe(rewards):
        def add(seen, reward):
            step = ij.Transition(state=zero, action=zero, reward=reward, next_state=zero)
            return seen.add(step), None

        return lax.scan(add, Observations.none(task, 8), rewards)[0]

    for seed in range(5):
        rewards = np.random.default_rng(seed).beta(2, 3, 500)
        seen = observe(rewards)
        values, weights = np.ravel(seen.reward_values), np.ravel(seen.reward_counts) / 500
        assert values @ weights == pytest.approx(rewards.mean(), abs=1e-12)
        exact = literal.kinf(rewards, np.full(500, 1 / 500), 0.5, 1)
        assert exact <= literal.kinf(values, weights, 0.5, 1) < 1.15 * exact


@pytest.mark.slow
def test_rewards_unbounded_below():
    law = ij.rewards.BoundMinusExponential(bound=0, scale=[[0.5, 1.0, 3.0]])
    mdp = ij.make_mdp(np.ones((1, 3, 1)), rewards=law, reward_range=(-np.inf, 0))
    result = ij.simulate(mdp, ij.IMEDRL(), 20_000, 32)
    assert not result.status.any()
    assert np.median(result.counts[:, 0, 0]) > 19_800
    with pytest.raises(ij.InputError, match="finite reward_range"):
        ij.simulate(mdp, ij.IMEDRL2022(), 10)


def test_a_reward_at_the_bound_is_never_left():
    mdp = ij.envs.bandit([1.0, 0.9, 1.0], rewards="constant")
    result = ij.simulate(mdp, ij.IMEDRL(), 100_000, 4)
    assert not result.status.any()
    assert result.counts[:, 0, 1].tolist() == [1] * 4


def test_the_planners_limit_is_counted_and_reported():
    with pytest.warns(RuntimeWarning, match="max_sweeps"):
        result = ij.simulate(ij.make_env("river-swim-6"), ij.IMEDRL(max_sweeps=1), 500, 4)
    assert (result.status == ij.Status.PLANNER_LIMIT).all()
    assert (result.planner_limit_hits > 0).all()


@pytest.mark.slow
def test_parameters_can_be_batched():
    mdp = ij.make_env("river-swim-6")
    agents = [ij.IMEDRL(prior=ij.UniformPrior(reward_shortfall=x)) for x in (0.0, 0.5)]
    batch = jax.jit(jax.vmap(lambda agent: ij.run(mdp, agent, keys(1)[0], 500)))(stack(agents))
    for counts, agent in zip(batch.counts, agents, strict=True):
        np.testing.assert_array_equal(counts, ij.simulate(mdp, agent, 500, 1).counts[0])
    assert (batch.counts[0] != batch.counts[1]).any()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda m: ij.make_agent("imed_lr"), "Did you mean 'imed-rl'"),
        (lambda m: ij.make_agent("imed-rl", max_sweep=5), "Did you mean 'max_sweeps'"),
        (lambda m: ij.IMEDRL(reward_capacity=0).check(m), "reward_capacity"),
        (lambda m: ij.IMEDRL(prior=ij.UniformPrior(reward_weight=-1)).check(m), "reward_weight"),
        (lambda m: ij.IMEDRL2022(certificates=True).check(m), "leave them off"),
        (lambda m: ij.IMEDRL().check(replace(m, reward_range=(0, np.inf))), "upper bound"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ij.InputError, match=message):
        attempt(masked_mdp().task)
