"""IMED-RL's variants and the policy of Burnetas and Katehakis, against literal versions."""

import jax
import numpy as np
import pytest

import imedrl_jax as ij
from tests import literal, literal_episodic
from tests.common import environment, experience, keys, sparse_mdp
from tests.test_imed_rl import check_against_algorithm_1


@pytest.mark.parametrize("skip", [0, 200_000])
@pytest.mark.slow
def test_the_optimistic_variant_plays_its_least_index(skip, x64):
    mdp = sparse_mdp()
    reference = literal.Optimistic(np.asarray(mdp.available))
    check_against_algorithm_1(mdp, ij.agents.IMEDRLOptimistic(), reference, 1500, skip)


@pytest.mark.parametrize("skip", [0, 200_000])
@pytest.mark.slow
def test_the_known_support_variant_plays_its_least_index(skip, x64):
    mdp = ij.make_env("four-room")
    reference = literal.IMEDRL(np.asarray(mdp.available), supports=np.asarray(mdp.transitions) > 0)
    agent = ij.agents.IMEDRLKnownSupport()
    assert check_against_algorithm_1(mdp, agent, reference, 1500, skip) > (0.3 if skip else 0)


@pytest.mark.slow
def test_a_pair_that_cannot_be_best_is_left_alone():
    """Going back from RiverSwim's end forgoes more bias than any reward can repay."""
    mdp = ij.make_env("river-swim-6")
    agents = ij.IMEDRL(), ij.agents.IMEDRLKnownSupport()
    plain, informed = (ij.simulate(mdp, x, 20_000, 32).counts[:, :, 1].mean() for x in agents)
    assert informed < plain / 3


def test_soft_plays_each_other_action_with_probability_epsilon():
    mdp = ij.make_mdp(np.ones((1, 4, 1)), [[0.1, 0, 1, 0.1]], available=[[True, False, True, True]])
    counts = ij.simulate(mdp, ij.agents.IMEDRLSoft(epsilon=0.1), 50_000, 4).counts
    np.testing.assert_allclose(counts.mean(0)[0] / 50_000, [0.1, 0, 0.8, 0.1], atol=0.003)


@pytest.mark.slow
def test_lazy_is_imed_rl_without_a_threshold_and_plans_less_with_one():
    mdp = environment("ergodic-4x3")

    @jax.jit
    def learn(agent):
        def watch(state):
            return state.model.plan.iterations > 0, state.model.plan.exceeds(0.05)

        _, actions, _, _, planned, neglected = experience(mdp, agent, keys(1)[0], 3000, watch)[1]
        return actions, planned.sum(), neglected[100:].any()

    eager, zero, lazy = map(
        learn, [ij.IMEDRL(), *(ij.agents.IMEDRLLazy(threshold=x) for x in (0.0, 0.05))]
    )
    np.testing.assert_array_equal(eager[0], zero[0])
    assert lazy[1] < eager[1] / 5
    assert not lazy[2]


@pytest.mark.parametrize("informed", [False, True])
def test_burnetas_katehakis_follows_its_rules(informed, x64):
    mdp = sparse_mdp()
    agent = ij.agents.BurnetasKatehakis(known_rewards=informed, known_supports=informed)
    supports = np.asarray(mdp.transitions) > 0 if informed else None
    model, means = literal.IMEDRL(np.asarray(mdp.available), supports=supports), mdp.mean_rewards
    if informed:
        model.rewards = [[literal.Counter({r: 1}) for r in row] for row in means.tolist()]
    history = jax.jit(
        lambda key: experience(mdp, agent, key, 700, lambda x: (x.model.plan.bias, x.limit_hits))[1]
    )(keys(1)[0])
    forced, hits = 0, 0
    for t, (s, a, reward, x, bias, now) in enumerate(
        zip(*map(np.asarray, history), strict=True), 1
    ):
        N, potentials = model.visits, model.potentials(bias)
        needed = np.minimum(np.log(N.sum(1).clip(1)) ** 2, N.max(1))
        in_skeleton = np.where(needed[:, None] <= N, potentials, -np.inf)
        best = in_skeleton[s] >= in_skeleton[s].max() - 1e-11
        if (model.available[s] & (N[s] == 0)).any():
            assert N[s, a] == 0
        elif (N[s, best] < np.log(N[s].sum() + 1) ** 2).all():
            assert best[a]
            forced += 1
        else:
            assert now > hits or np.ptp(in_skeleton.max(1) - bias) <= 1e-3
            indexes = np.full(len(best), -np.inf)
            for b in np.flatnonzero(N[s]):
                values, weights = model.law(s, b, bias)
                top = bias[model.supports[s, b]].max() + (float(means[s, b]) if informed else 1)
                law = np.r_[weights, 0], np.r_[values, top]
                indexes[b] = literal_episodic.kl_ball(*law, np.log(t) / N[s, b])
            assert indexes[a] >= indexes.max() - 1e-9, t
        model.update(s, a, float(means[s, a] if informed else reward), x)
        hits = now
    assert forced > 0


def test_the_upper_index_inverts_kinf(x64):
    mdp, agent = environment("ergodic-4x3"), ij.agents.BurnetasKatehakis()

    @jax.jit
    def learn(key):
        state, history = experience(mdp, agent, key, 400)
        state, _ = agent.act(state, 0, key)
        return agent.indexes(state, 0), state.model.plan.bias, history

    indexes, bias, history = jax.device_get(learn(keys(1)[0]))
    model, bias = literal.IMEDRL(np.asarray(mdp.available)), bias - bias.min()
    for step in zip(*history, strict=True):
        model.update(*step)
    for a, index in enumerate(indexes):
        kinf = literal.kinf(*model.law(0, a, bias), index, 1 + bias.max())
        assert model.visits[0, a] * kinf == pytest.approx(np.log(401), rel=1e-7)
