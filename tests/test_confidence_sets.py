"""Each inner maximisation against a generic solver, and the samplers against their laws."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog, minimize

import imedrl_jax as ij
from imedrl_jax.agents import Box, Counts, L1Ball
from imedrl_jax.numerics.dirichlet import log_gammas, to_dirichlet
from imedrl_jax.numerics.kl_ball import greatest_means
from imedrl_jax.numerics.sampling import quick_bits
from imedrl_jax.planning.extended import Iterate
from tests import literal_episodic
from tests.common import keys


def random_laws(rng, size, count):
    """Columns, with zeros, single atoms and masses over many orders of magnitude."""
    laws = rng.random((size, count)) ** rng.choice([1, 12], count)
    laws *= rng.random((size, count)) < rng.random(count)
    laws[rng.integers(size, size=count), np.arange(count)] += 0.01
    return laws / laws.sum(0)


@pytest.fixture(params=["alone", "batched"])
def compiled(request):
    """Compiles a function in the form that the CPU's driver, or the GPU's, would use."""
    if request.param == "alone":
        return jax.jit

    def batched(function):
        def call(*args):
            out = jax.vmap(function)(*jax.tree.map(lambda x: jnp.asarray(x)[None], args))
            return jax.tree.map(lambda x: x[0], out)

        return jax.jit(call)

    return batched


def best_means(kind, u, *columns):
    """Of a confidence set whose pairs are given as columns."""
    tables = (x.T.reshape(len(u), -1, *x.shape[:-1]) for x in columns)
    return (kind(*tables).best_laws(Iterate.start(u, 1)) @ u).ravel()


def test_boxes_and_l1_balls_against_linear_programmes(compiled, x64):
    rng, size, count = np.random.default_rng(0), 7, 42
    p, u = random_laws(rng, size, count), rng.integers(5, size=size) / 3  # with ties
    lower, upper = p * rng.random(p.shape), p + rng.random(p.shape) ** 4
    radii = 2.5 * rng.random(count) ** 2
    boxes = compiled(partial(best_means, Box))(u, lower, upper)
    balls = compiled(partial(best_means, L1Ball))(u, p, radii)
    eye, ones = np.eye(size), np.ones((1, size))
    for i in range(count):
        best = linprog(-u, A_eq=ones, b_eq=1, bounds=np.c_[lower[:, i], upper[:, i]])
        assert boxes[i] == pytest.approx(-best.fun, abs=1e-6)
        best = linprog(
            np.r_[-u, 0 * u],
            np.block([[eye, -eye], [-eye, -eye], [0 * ones, ones]]),
            np.r_[p[:, i], -p[:, i], radii[i]],
            np.c_[ones, 0 * ones],
            1,
        )
        assert balls[i] == pytest.approx(-best.fun, abs=1e-6)


def test_the_kl_ball_against_a_constrained_solver(x64):
    rng = np.random.default_rng(1)
    p, v, radii = random_laws(rng, 5, 30), rng.random(5), 10 ** rng.uniform(-3, 0.3, 30)
    p = np.where(p < 1e-3, 0, p) / np.where(p < 1e-3, 0, p).sum(0)
    found, _ = jax.jit(greatest_means)(p, v, radii, np.zeros(30))
    for law, radius, value in zip(p.T, radii, found, strict=True):
        constraints = [
            {"type": "eq", "fun": lambda q: q.sum() - 1},
            {"type": "ineq", "fun": lambda q, p=law, e=radius: e - stats.entropy(p, q)},
        ]
        best = minimize(
            lambda q: -q @ v,
            law.clip(1e-9),
            bounds=[(1e-9, 1)] * 5,
            constraints=constraints,
            tol=1e-13,
        )
        assert value == pytest.approx(-best.fun, abs=2e-6)


def test_the_kl_ball_at_extreme_radii_from_any_start(compiled, double):
    rng, count = np.random.default_rng(2), 600
    p, v, radii = random_laws(rng, 9, count), 20 * rng.random(9), 10 ** rng.uniform(-8, 3, count)
    inputs = [jnp.asarray(x) for x in (p, v, radii, rng.uniform(-14, 14, count))]
    expected = [literal_episodic.kl_ball(law, v, e) for law, e in zip(p.T, radii, strict=True)]
    found, _ = compiled(greatest_means)(*inputs)
    np.testing.assert_allclose(found, expected, atol=1e-9 if double else 2e-5, rtol=0)


def test_the_kl_balls_test_value_and_edge_cases():
    p = jnp.array([[0.5, 0.3, 0.2], [0, 0, 0], [0, 0, 1], [1, 0, 0], [0.5, 0.3, 0.2]]).T
    radii = jnp.array([0.1, 0.1, 0.1, 0.1, 0])
    found, _ = greatest_means(p, jnp.array([0, 0.5, 1]), radii, jnp.zeros(5))
    np.testing.assert_allclose(found, [0.535241, 1, 1, 1 - np.exp(-0.1), 0.35], atol=1e-6)


def test_ucrl3s_test_values(compiled):
    counts = np.zeros((6, 12), np.int32)
    counts[:2, 0], counts[0, 1] = (40, 60), 100
    seen = Counts.none(ij.make_env("river-swim-6").task)
    sums = seen.reward_sums.at[0, 0, 0].set(jnp.array([5, 0.25]))
    seen = replace(
        seen,
        arrivals=jnp.array(counts),
        visits=jnp.array(counts.sum(0, np.int32).reshape(2, 6).T),
        reward_sums=sums,
    )
    rewards, lower, upper = compiled(ij.agents.UCRL3().intervals)(seen)
    unfloored = compiled(ij.agents.UCRL3(floor=False).intervals)(seen).lower
    rewards, lower, upper, unfloored = (x[:, 0].T for x in (rewards, lower, upper, unfloored))
    found = upper[2, 0], lower[0, 0], upper[0, 0], unfloored[0, 1], lower[0, 1], rewards[0]
    np.testing.assert_allclose(found, [0.2278, 0.1786, 0.6326, 0.7722, 0.9931, 0.2839], atol=1e-4)
    assert (rewards[2], lower[0, 2], upper[0, 2]) == (1, 0, 1)


def test_philox_is_jaxs_own(double):
    key = jax.random.key(7)
    theirs = jax.random.wrap_key_data(jax.random.key_data(key), impl="philox4x32")
    np.testing.assert_array_equal(quick_bits(key, 50), jax.random.bits(theirs, (50,), np.uint32))


def dirichlet(key, weights):
    return to_dirichlet(log_gammas(key, weights))


def test_dirichlet_marginals_are_beta(double):
    pairs = [(1, 1), (1, 2), (0.3, 1), (0.4, 0.7), (1.5, 40), (1e3, 2e3), (1e7, 3e7), (1, 1e8)]
    draws = jax.jit(dirichlet)(keys(1)[0], jnp.repeat(jnp.array(pairs).T, 50_000, axis=1))
    for sample, (a, b) in zip(np.reshape(draws[0], (len(pairs), -1)), pairs, strict=True):
        assert stats.kstest(sample.astype(float), "beta", (a, b)).statistic < 0.01, (a, b)
    assert abs(np.corrcoef(draws[0, :50_000], draws[0, 50_000:100_000])[0, 1]) < 0.02


def test_small_dirichlet_weights():
    draws = np.asarray(jax.jit(dirichlet)(keys(1)[0], jnp.full((3, 100_000), 0.01)))
    np.testing.assert_allclose(draws.sum(0), 1, rtol=1e-6)
    np.testing.assert_allclose(draws.mean(1), 1 / 3, atol=0.006)
    np.testing.assert_allclose(draws.var(1), 0.2157, atol=0.002)


def test_reward_sums_keep_their_digits():
    zero, start = jnp.int32(0), Counts.none(ij.envs.bandit([0.5]).task)

    def add(i, seen):
        reward = jnp.where(i % 2, 0.1, 0.3)
        return seen.add(ij.Transition(state=zero, action=zero, reward=reward, next_state=zero))

    seen = jax.jit(lambda: jax.lax.fori_loop(0, 3_000_000, add, start))()
    assert seen.mean_rewards[0, 0] == pytest.approx(0.2, rel=1e-6)
    assert seen.reward_variances[0, 0] == pytest.approx(0.01, rel=1e-5)
