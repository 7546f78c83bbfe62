"""The episodic agents and Q-learning, step by step against literal versions."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from tests import literal_episodic as literal
from tests.common import experience, keys, sparse_mdp

NARROW = {"reward_radius": 0.1, "transition_radius": 0.1}  # so that a short run learns


def steps_of(mdp, agent, steps, watch):
    history = jax.jit(lambda key: experience(mdp, agent, key, steps, watch)[1])(keys(1)[0])
    return zip(*(np.asarray(x).tolist() for x in history), strict=True)


@pytest.mark.parametrize(
    ("name", "parameters", "kind"),
    [
        ("ucrl2", NARROW, literal.UCRL2),
        ("ucrl2b", NARROW, literal.UCRL2B),
        ("kl-ucrl", NARROW, literal.KLUCRL),
        ("ucrl3", {}, literal.Lazy),
        ("ucrl3", {"variant": "noss"}, literal.Noss),
    ],
)
def test_every_episode_has_the_literal_plan(name, parameters, kind, x64):
    mdp, agent = sparse_mdp(), ij.make_agent(name, **parameters)
    reference = kind(np.asarray(mdp.available), parameters.get("reward_radius", 1))

    def watch(state):
        return state.episode.number, state.episode.bias, state.episode.policy

    episode, policy, quota = 0, reference.available, np.zeros(mdp.available.shape)
    for s, a, reward, next_state, number, bias, planned in steps_of(mdp, agent, 4000, watch):
        visits = reference.counts.sum(-1)
        if number > episode:
            assert (visits >= quota)[s, policy[s]].any()
            episode, policy, quota = number, reference.plan(), visits + np.maximum(visits, 1)
            np.testing.assert_allclose(bias, reference.u, atol=2e-5)
            np.testing.assert_array_equal(planned, policy)
        assert policy[s, a]
        assert visits[s, a] < quota[s, a]
        reference.update(s, a, reward, next_state)
    assert episode > 20
    assert np.ptp(reference.u) > 0.05


def test_tsde_ends_episodes_by_its_two_rules():
    mdp = sparse_mdp()
    visits, frozen = np.zeros((2, *mdp.available.shape))
    start, length, episodes = 1, 1, 1
    steps = steps_of(mdp, ij.agents.TSDE(), 3000, lambda state: (state.episode.number,))
    for t, (s, a, _, _, number) in enumerate(steps, 1):
        if t > start + length or (visits > 2 * frozen).any():
            start, length, frozen, episodes = t, t - start, visits.copy(), episodes + 1
        assert number == episodes
        visits[s, a] += 1
    assert episodes > np.sqrt(2 * 3000)


def after_samples(mdp, agent, rng, most):
    """The agent's state after up to `most` independent draws from each pair."""
    state = agent.init(ij.task_for(agent, mdp), keys(1)[0])
    P, R = np.asarray(mdp.transitions, float), np.asarray(mdp.mean_rewards, float)
    visits = (most ** rng.uniform(0.7, 1, R.shape)).astype(int) * (rng.random(R.shape) < 0.97)
    counts, wins = rng.multinomial(visits, P / P.sum(-1, keepdims=True)), rng.binomial(visits, R)
    seen = replace(
        state.seen,
        time=jnp.int32(1 + visits.sum()),
        visits=jnp.array(visits, jnp.int32),
        arrivals=jnp.array(counts.T.reshape(len(P), -1), jnp.int32),
        reward_sums=state.seen.reward_sums.at[:, :, 0].set(wins[..., None]),
    )
    return replace(state, seen=seen)


@pytest.mark.parametrize("name", ["ucrl2", "ucrl2b", "kl-ucrl", "ucrl3"])
def test_optimists_are_optimistic(name):
    """The sets fail with a probability under δ, and in fact far under it."""
    agent = ij.make_agent(name, **{"ucrl3": {"floor": False}}.get(name, {}))
    plan = jax.jit(lambda state, key: agent.model(state, key).solve(state.available))
    rng, excess = np.random.default_rng(0), []
    for seed in range(60):
        # UCRL3 neglects unseen successors but one, so it is exactly optimistic with two states.
        mdp = ij.envs.random_mdp(2 if name == "ucrl3" else 4, 3, seed=seed, successors=2)
        state = after_samples(mdp, agent, rng, 10 ** (2 + seed % 6))
        result, _ = plan(state, keys(1)[0])
        best = result.potentials.max(1)
        excess.append((best - result.bias).max() + result.residual_span - ij.solve(mdp).gain)
    assert 0 < min(excess) < 0.03


def test_psrl_plays_each_arm_with_its_posterior_probability():
    agent, zero = ij.agents.PSRL(), jnp.int32(0)
    state = agent.init(ij.envs.bandit([0.5, 0.5]).task, keys(1)[0])
    state = agent.update(
        state, ij.Transition(state=zero, action=zero, reward=jnp.float32(1), next_state=zero)
    )
    actions = jax.jit(jax.vmap(lambda key: agent.act(state, 0, key)[1]))(keys(20_000))
    assert actions.mean() == pytest.approx(1 / 3, abs=0.012)  # P(Beta(1, 1) > Beta(2, 1))


@pytest.mark.parametrize("driver", ["serial", "lockstep"])
def test_planning_is_rare_on_both_drivers(driver):
    plans = []

    class Counted(ij.agents.UCRL2):
        def model(self, state, key):
            jax.debug.callback(lambda: plans.append(1))  # once for a whole batch
            return super().model(state, key)

    ij.simulate(ij.make_env("river-swim-6"), Counted(), 20_000, 8, driver=driver)
    assert 50 < len(plans) < (8 * 150 if driver == "serial" else 400)


@pytest.mark.parametrize(("discount", "exponent"), [(0.99, 1), (0.8, 0.6)])
def test_q_learning_is_greedy_for_the_literal_values(discount, exponent, x64):
    mdp, agent = sparse_mdp(), ij.agents.QLearning(discount=discount, exponent=exponent)
    Q, visits = np.where(mdp.available, 1 / (1 - discount), -np.inf), np.zeros(mdp.available.shape)
    for s, a, reward, x, values in steps_of(mdp, agent, 2000, lambda state: (state.values,)):
        np.testing.assert_allclose(np.add(values, 1 / (1 - discount)), Q, rtol=1e-12)
        assert Q[s, a] >= Q[s].max() - 1e-10
        visits[s, a] += 1
        Q[s, a] += (reward + discount * Q[x].max() - Q[s, a]) / visits[s, a] ** exponent


def test_q_learning_explores_at_the_given_rate():
    mdp = ij.envs.bandit([0.9, 0.1, 0.1], rewards="constant")
    agent = ij.agents.QLearning(discount=0.1, exploration=0.3)
    shares = ij.simulate(mdp, agent, 20_000, 4).counts.mean(0)[0] / 20_000
    np.testing.assert_allclose(shares, [0.8, 0.1, 0.1], atol=0.005)


@pytest.mark.slow
def test_q_learning_always_finds_a_greedy_action_among_many():
    result = ij.simulate(ij.envs.random_mdp(10, 50, seed=2027), ij.agents.QLearning(), 5000, 256)
    assert not result.status.any()


def test_random_and_oracle():
    mdp = sparse_mdp()
    assert not ij.simulate(mdp, ij.agents.Oracle(), 1000, 4).regret.any()
    counts = ij.simulate(mdp, ij.agents.Random(), 50_000, 4).counts.sum(0)
    uniform = mdp.available / mdp.available.sum(1, keepdims=True)
    np.testing.assert_allclose(counts / counts.sum(1, keepdims=True), uniform, atol=0.02)
