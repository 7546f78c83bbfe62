import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import imedrl_jax as ij
from tests.common import ENVIRONMENTS, environment, masked_mdp, stack


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_reference_gains_and_spans(name, double):
    mdp, expected = environment(name), ENVIRONMENTS[name]
    tolerance = {"abs": 1e-9} if double else {"rel": 1e-5}
    solution = ij.solve(mdp)
    assert (mdp.num_states, mdp.num_actions) == (expected["states"], expected["actions"])
    assert solution.gain == pytest.approx(expected["gain"], **tolerance)
    span = expected["bias_span"]
    if name == "tiny-gap":  # The span is 0.5002 − 0.5, which float32 rounds by 1.4e-4 of itself.
        span = float(mdp.mean_rewards[2, 0] - mdp.mean_rewards[1, 0])
    assert solution.bias_span == pytest.approx(span, **tolerance)
    if "mixed_gain" in expected:
        assert ij.solve(ij.mix(mdp, 1e-3)).gain == pytest.approx(
            expected["mixed_gain"], **tolerance
        )


def linear_programme_gain(mdp):
    P, available = np.asarray(mdp.transitions, float), np.asarray(mdp.available)
    balance = (np.eye(len(P))[:, None] - P)[available].T
    constraints = np.vstack([balance, np.ones(available.sum())])
    rewards = np.asarray(mdp.mean_rewards)[available]
    return -linprog(-rewards, A_eq=constraints, b_eq=np.eye(len(P) + 1)[-1]).fun


def sparse_mdps(count):
    """Often periodic or with several recurrent classes under a policy, and with tied rewards."""
    for seed in range(count):
        mdp = ij.envs.random_mdp(12, 3, seed=seed, successors=1 + seed % 2)
        yield ij.make_mdp(mdp.transitions, np.round(mdp.mean_rewards, 1 if seed % 3 else 0))


def test_solve_under_jit_and_vmap_agrees_with_a_linear_programme(double):
    mdps = list(sparse_mdps(60))
    solutions = jax.jit(jax.vmap(ij.solve))(stack(mdps))
    tolerance = 1e-9 if double else 1e-5
    assert solutions.converged.all()
    np.testing.assert_allclose(
        solutions.gain, [linear_programme_gain(m) for m in mdps], atol=10 * tolerance
    )
    for mdp, gain, bias, gaps, policy in zip(
        mdps, solutions.gain, solutions.bias, solutions.gaps, solutions.policy, strict=True
    ):
        potentials = np.asarray(mdp.mean_rewards) + np.asarray(mdp.transitions) @ np.asarray(bias)
        np.testing.assert_allclose(
            gaps, np.asarray(gain + bias)[:, None] - potentials, atol=tolerance
        )
        assert not np.asarray(gaps)[np.arange(12), policy].any()
        assert (gaps >= 0).all()


def swap(probability):
    return ij.make_mdp(
        [[[1 - probability, probability]], [[probability, 1 - probability]]], [[1], [0]]
    )


@pytest.mark.parametrize(
    ("build", "gain", "span"),
    [
        (masked_mdp, 0.3, 0.3),
        (lambda: swap(1), 0.5, 0.5),
        (lambda: swap(1e-6), 0.5, 5e5),
        (
            lambda: ij.make_mdp([[[1, 0], [0.999, 0.001]], [[0, 1], [1, 0]]], [[0.5, 0], [1, 0]]),
            1,
            1000,
        ),
        (
            lambda: ij.make_mdp(
                [[[1, 0], [0, 1]], [[0.5, 0.5], [0.25, 0.75]]], [[0.1, 0], [0.2, 1]]
            ),
            0.8,
            0.8,
        ),
        (lambda: ij.make_mdp([[[0, 1, 0]]] * 3, [[0], [0.5], [1]]), 0.5, 1),
        (lambda: ij.make_mdp(np.eye(2)[:, None], [[0.4], [0.4]]), 0.4, 0),
        (lambda: ij.make_mdp([[[1], [1]]], [[0.2, 0.7]]), 0.7, 0),
        (lambda: ij.make_mdp(swap(0.3).transitions, [[0], [0]]), 0, 0),
        (lambda: ij.envs.river_swim(200), 0.875, None),
    ],
    ids=[
        "masked",
        "periodic",
        "slow",
        "distant reward",
        "axis order",
        "transient",
        "equal classes",
        "one state",
        "no rewards",
        "long river",
    ],
)
def test_awkward_mdps(build, gain, span, double):
    solution, tolerance = ij.solve(build()), 1e-9 if double else 1e-5
    assert solution.gain == pytest.approx(gain, rel=tolerance)
    assert span is None or solution.bias_span == pytest.approx(span, rel=tolerance)


def test_duplicated_actions_both_have_gap_zero(double):
    river = ij.make_env("river-swim-6")
    actions = np.array([0, 1, 0])
    solution = ij.solve(ij.make_mdp(river.transitions[:, actions], river.mean_rewards[:, actions]))
    assert solution.gain == pytest.approx(0.875003337873, rel=1e-9 if double else 1e-5)
    assert (solution.gaps == 0).tolist() == [[True, False, True]] * 6


def test_an_unavailable_action_has_an_infinite_gap():
    np.testing.assert_allclose(ij.solve(masked_mdp()).gaps, [[0.1, 0], [0, np.inf]], rtol=1e-5)


@pytest.mark.parametrize("difference", [0.5, 1e-4])
def test_several_gains_are_refused(difference, double):
    absorbing = ij.make_mdp(np.eye(2)[:, None], [[0.5], [0.5 - difference]])
    with pytest.raises(ij.InputError, match=r"depends on the state.*\{0\}, \{1\}"):
        ij.solve(absorbing)
    assert not jax.jit(ij.solve)(absorbing).converged
    blocks = np.kron(np.eye(2), [[0.3, 0.7], [0.7, 0.3]])[:, None]
    with pytest.raises(ij.InputError, match=r"\{0, 1\}, \{2, 3\}"):
        ij.solve(ij.make_mdp(blocks, [[1], [0], [1 - 2 * difference], [0]]))


def test_value_iteration_under_jit_and_vmap(double):
    mdps = stack(list(sparse_mdps(20)))
    found, exact = jax.jit(jax.vmap(ij.value_iteration))(mdps), jax.vmap(ij.solve)(mdps)
    assert found.converged.all()
    np.testing.assert_allclose(found.gain, exact.gain, atol=2e-5)


def test_value_iteration_on_a_subset_of_the_actions(x64):
    mdp = ij.make_env("two-room", epsilon=0.1)
    subset = np.random.default_rng(0).random((55, 4)) < 0.5
    subset[:, 1] = True
    found = ij.value_iteration(mdp, subset, tolerance=1e-11)
    exact = ij.solve(ij.make_mdp(mdp.transitions, mdp.mean_rewards, available=subset))
    np.testing.assert_allclose(found.bias, exact.bias, atol=1e-7)
    np.testing.assert_allclose(found.gaps[subset], exact.gaps[subset], atol=1e-7)
    assert found.gain == pytest.approx(float(exact.gain), abs=1e-10)
    assert ij.value_iteration(mdp, subset, bias=exact.bias + 7).iterations == 0


def test_value_iteration_says_when_it_gave_up():
    solution = ij.value_iteration(swap(1e-6), max_sweeps=50)
    assert (solution.converged, solution.iterations) == (False, 50)
    with pytest.raises(ij.InputError, match="state 1 no available action"):
        ij.value_iteration(masked_mdp(), [[1, 1], [0, 1]])


def test_epsilon_is_traced_once():
    mdp = ij.make_env("river-swim-6")

    @jax.jit
    @chex.assert_max_traces(n=1)
    def gains(epsilons):
        return jax.vmap(lambda epsilon: ij.solve(ij.mix(mdp, epsilon)).gain)(epsilons)

    np.testing.assert_allclose(gains(jnp.array([0, 1e-3])), [0.875003338, 0.873752913], rtol=1e-5)
    assert gains(jnp.array([0.1, 0.2])).max() < 0.8
