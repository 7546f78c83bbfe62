"""`analyze` and `lower_bound`, against reference values, brute force and finite differences."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.sparse.csgraph import connected_components

import imedrl_jax as ij
from imedrl_jax import rewards
from imedrl_jax.bounds import structure
from tests.common import ENVIRONMENTS, environment, sparse_mdp, stack

FORMS = {
    "lower_bound": {},
    "lower_bound_known_support": {"known_support": True},
    "lower_bound_independent": {"independent": True},
}
QUICK = "river-swim-6", "constant"


def marked(names):
    return [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in names]


@pytest.mark.parametrize("name", marked(ENVIRONMENTS))
def test_reference_diameters(name, x64):
    found = ij.analyze(environment(name))
    assert found.diameter == pytest.approx(ENVIRONMENTS[name]["diameter"], rel=1e-6)
    assert found.deterministic == (name in ("trap-lock-10", "trap-line-5"))


@pytest.mark.parametrize(
    "name", marked(x for x in ENVIRONMENTS if "lower_bound" in ENVIRONMENTS[x])
)
def test_reference_constants(name, double):
    expected, mdp = ENVIRONMENTS[name], environment(name)
    mdp = ij.mix(mdp, 1e-3) if "mixed_gain" in expected else mdp
    for form in FORMS.keys() & expected.keys():
        constant = ij.lower_bound(mdp, **FORMS[form]).constant
        assert constant == pytest.approx(expected[form], rel=1e-6 if double else 1e-3), form


def test_classes_against_all_policies():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(300):
        possible = rng.random((4, 2, 4)) < rng.uniform(0, 0.6)
        np.put_along_axis(possible, rng.integers(4, size=(4, 2, 1)), True, -1)
        available = np.c_[np.ones(4, bool), rng.random(4) < 0.7]
        irreducible, recurrent = [], np.zeros(4, bool)
        for policy in itertools.product(*map(np.flatnonzero, available)):
            chain = possible[range(4), policy]
            count, labels = connected_components(chain, connection="strong")
            leaks = (chain & (labels[:, None] != labels)).any(1)
            irreducible.append(count == 1)
            recurrent |= ~np.isin(labels, labels[leaks])
        _, labels = connected_components(
            (possible & available[..., None]).any(1), connection="strong"
        )
        expected = all(irreducible), not labels.any(), len(set(labels[recurrent])) == 1
        tests = structure.is_ergodic, structure.is_communicating, structure.is_weakly_communicating
        assert tuple(bool(test(possible, available)) for test in tests) == expected
        seen.add(expected)
    assert len(seen) == 4


def test_an_mdp_with_several_gains_is_still_classified():
    found = ij.analyze(ij.make_mdp(np.eye(2)[:, None], [[1], [0]]))
    assert not found.weakly_communicating
    assert (found.diameter, np.isnan(found.gain)) == (np.inf, True)


def test_the_diameter_with_a_tempting_shortcut():
    """Action 0 is likelier to advance but risks everything: 2⁶⁰ steps if it is always taken."""
    P, states = np.zeros((60, 2, 60)), np.arange(60)
    for action, other, chance in (0, 0, 0.5), (1, states, 0.25):
        P[states, action, np.minimum(states + 1, 59)] += chance
        P[states, action, other] += 1 - chance
    assert ij.analyze(ij.make_mdp(P, np.zeros((60, 2)))).diameter == pytest.approx(2 + 4 * 58)


@pytest.mark.parametrize("independent", [False, True])
def test_one_state_gives_lai_and_robbins(independent, x64):
    means = np.array([0.5, 0.8, 0.3, 0.8])
    bound = ij.lower_bound(ij.envs.bandit(means), independent=independent)
    kl = stats.entropy([means, 1 - means], [[0.8], [0.2]])
    np.testing.assert_allclose(bound.kinf[0], kl, atol=1e-12)
    assert bound.critical.tolist() == [[True, False, True, False]]
    assert bound.constant == pytest.approx(0.3 / kl[0] + 0.5 / kl[2], rel=1e-9)


def test_nothing_is_critical_without_gaps_or_headroom():
    flat = ij.make_mdp(ij.make_env("river-swim-6", epsilon=0.1).transitions, np.zeros((6, 2)))
    assert ij.lower_bound(flat).constant == 0
    bound = ij.lower_bound(ij.envs.bandit([1.0, 0.5]))
    assert (bound.constant, bound.kinf[0, 1]) == (0, np.inf)


@pytest.mark.parametrize(
    ("law", "rival"),
    [
        (rewards.Beta(alpha=[[9, 2]], beta=[[1, 5]]), stats.beta(2, 5)),
        (rewards.Beta(alpha=[[7, 0.3]], beta=[[3, 0.4]]), stats.beta(0.3, 0.4)),
        (rewards.Beta(alpha=[[5100, 5000]], beta=[[4900, 5000]]), stats.beta(5000, 5000)),
        (
            rewards.TruncatedNormal(loc=[[0.9, 0.5]], scale=[[0, 0.3]], low=-np.inf, high=1),
            stats.truncnorm(-np.inf, 0.5 / 0.3, 0.5, 0.3),
        ),
        (rewards.BoundMinusExponential(bound=1, scale=[[0.2, 0.5]]), stats.weibull_max(1, 1, 0.5)),
    ],
    ids=["beta", "singular beta", "narrow beta", "normal", "exponential"],
)
def test_continuous_rewards_against_adaptive_quadrature(law, rival, double):
    mdp = ij.make_mdp(np.ones((1, 2, 1)), rewards=law, reward_range=(-np.inf, 1))
    best = float(mdp.mean_rewards[0, 0])

    def dual(x):
        return -integrate.tanhsinh(
            lambda u: np.log1p(x * (best - rival.ppf(u))), 1e-14, 1 - 1e-14
        ).integral

    end = (1 - 1e-12) / (1 - best)
    inside = optimize.minimize_scalar(dual, bounds=(0, end), options={"xatol": 1e-5}).fun
    expected = -min(inside, dual(end))
    assert ij.lower_bound(mdp).kinf[0, 1] == pytest.approx(expected, rel=1e-6 if double else 1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", marked(["bernoulli", "constant", "beta"]))
def test_gradients_agree_with_finite_differences(form, kind, x64):
    """With constant rewards the dual's maximiser is on its boundary."""
    base, rng = sparse_mdp(), np.random.default_rng(0)
    laws = {
        "bernoulli": lambda means: rewards.Bernoulli(probability=means),
        "constant": lambda means: rewards.Constant(value=means),
        "beta": lambda means: rewards.Beta(alpha=3 * means, beta=3 - 3 * means),
    }

    def constant(means, logits, epsilon):
        P = base.transitions * jnp.exp(logits)
        mdp = ij.make_mdp(P, rewards=laws[kind](means), available=base.available)
        return ij.lower_bound(ij.mix(mdp, epsilon), **FORMS[form]).constant

    both = jax.jit(jax.value_and_grad(lambda point: constant(*point)))
    point = [base.rewards.mean, np.zeros(base.transitions.shape), np.array(0.1)]
    for i, gradient in enumerate(both(point)[1]):
        step = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (both([*point[:i], point[i] + x, *point[i + 1 :]])[0] for x in (step, -step))
        assert (gradient * step).sum() == pytest.approx(float(up - down) / 2, rel=2e-5, abs=0)


def test_only_ergodic_mdps_have_the_bound():
    river = ij.make_env("river-swim-6")
    with pytest.raises(ij.InputError, match=r"mix\(mdp"):
        ij.lower_bound(river)
    with pytest.raises(ij.InputError, match="upper bound"):
        ij.lower_bound(replace(river, reward_range=(0, np.inf)))
    bounds = jax.jit(jax.vmap(ij.lower_bound))(stack([river, ij.mix(river, 1e-3)]))
    assert bounds.valid.tolist() == [False, True]
    np.testing.assert_allclose(bounds.constant, [np.nan, 45.2134], rtol=1e-4)
    assert not bounds.rates[0].any()


@pytest.mark.slow
def test_harden_raises_the_constant_and_keeps_the_gaps():
    easy = ij.envs.random_mdp(4, 3, seed=1)
    hard = ij.harden(easy, least_gap=0.05)
    np.testing.assert_array_equal(hard.transitions, easy.transitions)
    assert ij.lower_bound(hard).constant > 3 * ij.lower_bound(easy).constant
    assert 0.05 <= ij.analyze(hard).least_gap < 0.06
    with pytest.raises(ij.InputError, match="lower least_gap"):
        ij.harden(easy, least_gap=5, steps=3)
    with pytest.raises(ij.InputError, match="Bernoulli"):
        ij.harden(ij.make_env("river-swim-6", epsilon=0.1))
