import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

import imedrl_jax as ij
from imedrl_jax._xla.logarithm import logarithm
from imedrl_jax.numerics import divergence
from tests import literal
from tests.common import reference


@pytest.mark.parametrize("case", reference("kinf"))
def test_reference_values(case, double):
    found = ij.kinf(case["values"], case["weights"], case["threshold"], case["upper"])
    assert found == pytest.approx(float(case["kinf"]), rel=1e-9 if double else 1e-3)


def random_laws(count):
    """Bounded by 1. A third have an atom at the bound, and some weights are tiny."""
    rng = np.random.default_rng(0)
    values = 1 - rng.exponential(size=(count, 6)) ** 2
    values[::3, 0] = 1
    weights = rng.dirichlet(np.full(6, 0.3), count)
    means = (values * weights).sum(1)
    return values, weights, means + (1 - means) * rng.uniform(0.01, 0.99, count)


def test_random_laws_under_jit_and_vmap(double):
    laws = [np.asarray(jnp.asarray(x), float) for x in random_laws(500)]
    found = jax.jit(jax.vmap(ij.kinf, (0, 0, 0, None)))(*laws, 1.0)
    expected = [literal.kinf(*law, 1.0) for law in zip(*laws, strict=True)]
    np.testing.assert_allclose(found, expected, rtol=1e-8 if double else 1e-3)


def test_the_dual_equals_the_primal(x64):
    values, weights = np.array([0, 0.3, 0.7]), np.array([0.5, 0.3, 0.2])
    for threshold in 0.3, 0.5, 0.8:
        primal = minimize(
            lambda q: weights @ np.log(weights / q[:3]),
            np.full(4, 0.25),
            bounds=[(1e-12, 1)] * 4,
            constraints=[
                {"type": "eq", "fun": lambda q: q.sum() - 1},
                {"type": "ineq", "fun": lambda q, t=threshold: q @ np.r_[values, 1] - t},
            ],
            tol=1e-12,
        )
        assert ij.kinf(values, weights, threshold, 1) == pytest.approx(primal.fun, rel=1e-6)


def test_any_point_of_the_dual_encloses_kinf(x64):
    values, weights, thresholds = random_laws(2000)
    odds = np.exp(np.random.default_rng(1).normal(0, 3, 2000))

    def enclose(values, weights, threshold, odds):
        atoms = (threshold - values) / (1 - threshold), (1 - values) / (1 - threshold)
        dual = divergence.evaluate(*atoms, weights, odds)
        return dual.value, ij.kinf(values, weights, threshold, 1.0), divergence.slack(dual, odds)

    lower, exact, slack = jax.jit(jax.vmap(enclose))(values, weights, thresholds, odds)
    assert (lower <= exact + 1e-12).all()
    assert (exact <= lower + slack + 1e-12).all()


@pytest.mark.parametrize("threshold", [0.5, 0.9], ids=["interior", "boundary"])
def test_gradient(threshold, x64):
    def kinf(shift):
        return ij.kinf(jnp.array([0, 0.5, 0.7]) * (1 + shift), [3, 4, 3], threshold - shift, 1)

    assert jax.grad(kinf)(0.0) == pytest.approx(float(kinf(1e-6) - kinf(-1e-6)) / 2e-6, rel=1e-5)


def test_without_a_bound_any_mean_is_free():
    assert ij.kinf([0, 1], [1, 1], 5, np.inf) == 0


@pytest.mark.parametrize(
    ("values", "weights"), [([0, 2], [1, 1]), ([0, 1], [2, -1]), ([0, 1], [0, 0]), ([0, 1], [1])]
)
def test_refusals(values, weights):
    with pytest.raises(ij.InputError):
        ij.kinf(values, weights, 0.6, 1)


def test_the_logarithm_keeps_its_digits(x64):
    rng = np.random.default_rng(0)
    x = np.r_[
        10 ** rng.uniform(-300, 300, 1000),
        1 + rng.normal(size=1000) * 10 ** -rng.uniform(1, 15, 1000),
    ]
    np.testing.assert_allclose(logarithm(jax.numpy.asarray(x)), np.log(x), rtol=1e-15)


@pytest.mark.parametrize("penalty", [1e6, 1e30])
def test_a_huge_penalty(penalty):
    """The best tilt moves nearly all of the penalty's weight to the bound."""
    expected = literal.kinf(np.array([-penalty, 0]), np.array([0.5, 0.5]), 0.5, 1)
    assert ij.kinf([-penalty, 0], [1, 1], 0.5, 1) == pytest.approx(expected, rel=1e-5)
