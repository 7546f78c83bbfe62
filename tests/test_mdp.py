import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import imedrl_jax as ij
from imedrl_jax import rewards
from imedrl_jax.numerics import sampling
from tests.common import keys, masked_mdp

P = np.array([[[1, 0], [0, 1]], [[0.5, 0.5], [0.25, 0.75]]])
R = np.array([[0.1, 0], [0.2, 1]])


def with_entry(table, index, value):
    table = table.copy()
    table[index] = value
    return table


@pytest.mark.parametrize("row", [np.float32([0.1, 0.2, 0.7]), [0.333333] * 3])
def test_rounded_rows_are_accepted(row, x64):
    mdp = ij.make_mdp([[row]] * 3, [[1], [0], [0]])
    assert ij.solve(mdp).gain == pytest.approx(float(row[0]), abs=1e-6)
    np.testing.assert_allclose(mdp.transitions.sum(-1), 1, atol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"P": with_entry(P, (1, 0), [0.5, 0.7])}, "state 1, action 0: probabilities sum to 1.2"),
        ({"P": with_entry(P, (1, 0), [1.2, -0.2])}, "state 1, action 0: .* -0.2 is negative"),
        ({"P": with_entry(P, (1, 0, 0), np.nan)}, "state 1, action 0: .* NaN"),
        ({"P": with_entry(P, (0, 1), 0)}, "state 0, action 1: .*available="),
        ({"P": np.ones((2, 3, 3)) / 3}, r"\[A, S, S\].*from_mdptoolbox"),
        ({"P": [[[1], [0, 1]]]}, "rectangular"),
        ({"P": np.broadcast_to(0.0, (5000, 1, 5000))}, "at most 4,000 states"),
        (
            {"R": with_entry(R, (1, 0), 1.5)},
            r"state 1, action 0: 1.5 is outside the range \[0, 1\]",
        ),
        ({"R": with_entry(R, (0, 1), np.nan)}, "state 0, action 1: .* NaN"),
        ({"R": with_entry(R, (0, 1), np.inf), "reward_range": (0, np.inf)}, "infinite"),
        ({"R": with_entry(R, (0, 1), -1e99), "reward_range": (-np.inf, 1)}, "too large for 32"),
        ({"R": with_entry(R, 0, -np.inf)}, "State 0: no action"),
        ({"R": R[0]}, "R must have shape"),
        ({"R": None}, "Give the mean rewards"),
        ({"R": 2 * R, "rewards": "bernoulli", "reward_range": (0, 2)}, "Bernoulli mean"),
        ({"rewards": "bernouli"}, "Did you mean 'bernoulli'"),
        ({"rewards": rewards.Beta(alpha=1, beta=1)}, "leave R out"),
        ({"R": None, "rewards": rewards.Beta(alpha=[1, 2, 3], beta=1)}, "broadcast"),
        ({"R": None, "rewards": rewards.Beta(alpha=0, beta=1)}, "positive"),
        ({"R": None, "rewards": rewards.Finite(values=[0, 1], probabilities=[1, 1])}, "sum to 1"),
        (
            {"R": None, "rewards": rewards.BoundMinusExponential(bound=1, scale=1)},
            "-inf is outside",
        ),
        ({"reward_range": (1, 0)}, "low < high"),
        ({"initial": 2}, "initial state must be between 0 and 1"),
        ({"initial": [0.5, 0.6]}, "initial distribution: probabilities sum to 1.1"),
        ({"available": [[1, 1], [0, 0]]}, "State 1: no action"),
        ({"available": [True, True]}, "shape"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ij.InputError, match=message):
        ij.make_mdp(**{"P": P, "R": R} | arguments)


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (rewards.Beta(alpha=0.5, beta=2), stats.beta(0.5, 2)),
        (rewards.BoundMinusExponential(bound=1, scale=2), stats.weibull_max(1, 1, 2)),
        (
            rewards.TruncatedNormal(loc=0.99, scale=0.01, low=0, high=1),
            stats.truncnorm(-99, 1, 0.99, 0.01),
        ),
        (
            rewards.TruncatedNormal(loc=-0.5, scale=0.1, low=0, high=1),
            stats.truncnorm(5, 15, -0.5, 0.1),
        ),
        (
            rewards.TruncatedNormal(loc=0, scale=2, low=-np.inf, high=1),
            stats.truncnorm(-np.inf, 0.5, 0, 2),
        ),
    ],
)
def test_continuous_rewards(law, expected):
    mdp = ij.make_mdp([[[1.0]]], rewards=law, reward_range=(-np.inf, 1))
    _, draws = jax.jit(jax.vmap(lambda key: mdp.step(key, 0, 0)))(keys(20_000))
    assert mdp.mean_rewards.item() == pytest.approx(expected.mean(), abs=1e-5)
    assert stats.kstest(np.asarray(draws), expected.cdf).pvalue > 1e-3
    assert not ij.simulate(mdp, ij.IMEDRL(), 100, 1).status.any()


def test_reset_and_step_under_jit_and_vmap():
    mdp = ij.make_mdp(P, R, rewards="bernoulli", initial=[0.2, 0.8])
    starts = jax.jit(jax.vmap(mdp.reset))(keys(40_000))
    states, paid = jax.jit(jax.vmap(mdp.step, (0, None, None)))(keys(40_000), 1, 0)
    chex.assert_shape([starts, states, paid], (40_000,))
    found = [starts.mean(), states.mean(), paid.mean(), (states * paid).mean()]
    np.testing.assert_allclose(found, [0.8, 0.5, 0.2, 0.1], atol=0.01)


def test_stepping_with_an_unavailable_action_gives_nan():
    paid = [masked_mdp().step(keys(1)[0], 1, action)[1] for action in (0, 1, 2, -1)]
    assert np.isnan(paid).tolist() == [False, True, True, True]


@pytest.mark.parametrize("size", [3, 16, 17, 100])
def test_draws_at_every_threshold(size):
    rng = np.random.default_rng(size)
    law = rng.dirichlet(np.ones(size)) * (rng.random(size) < 0.5)
    law[[0, 1, -1]] = 0, 1, 0
    law[size // 2] += 1e-12
    law /= law.sum()
    thresholds = sampling.to_thresholds(jnp.asarray(law))
    ends = np.asarray(thresholds, np.int64)
    points = np.clip(np.r_[0, ends, ends - 1], 0, 2**31 - 1)
    drawn = jax.vmap(lambda bits: sampling.draw(thresholds, (), bits))(np.uint32(2 * points + 1))
    np.testing.assert_array_equal(drawn, np.searchsorted(ends, points, "right"))
    np.testing.assert_array_equal(np.unique(drawn), np.flatnonzero(law))
    np.testing.assert_allclose(np.diff(np.r_[0, ends]) / 2**31, law, atol=2e-7)


def test_mix_averages_over_the_available_actions():
    mixed = ij.mix(masked_mdp(), 0.2).transitions
    np.testing.assert_allclose(mixed[0], [[0.9, 0.1], [0.1, 0.9]], rtol=1e-6)
    np.testing.assert_allclose(mixed[1, 0], [1, 0])
    with pytest.raises(ij.InputError, match=r"in \[0, 1\]"):
        ij.mix(masked_mdp(), 1.5)


def test_make_mdp_under_jit_and_vmap():
    gains = jax.jit(jax.vmap(lambda scale: ij.solve(ij.make_mdp(P, scale * R)).gain))
    np.testing.assert_allclose(gains(jnp.array([1, 0.5])), [0.8, 0.4], rtol=1e-5)


def test_the_task_hides_the_model():
    assert vars(masked_mdp().task).keys() == {"available", "reward_range"}


def test_importing_changes_nothing_and_loads_no_plotting():
    program = """
import os, sys, jax, chex
before = dict(os.environ), dict(jax.config.values)
import imedrl_jax
assert before == (dict(os.environ), dict(jax.config.values))
assert not {"matplotlib", "typer"} & set(sys.modules)
assert not jax.live_arrays()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
