"""Gains, gaps, regrets and bounds on MDPs that 32 bits cannot solve, with default settings."""

import csv
from dataclasses import replace
from decimal import Decimal, localcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.planning import truth
from tests import exact
from tests.common import Fixed, case, imedrl, keys, sparse_mdp, stack


@pytest.fixture(params=["plain", "jit", "vmap"])
def solve(request):
    def mapped(mdp):
        return jax.tree.map(lambda x: x[1], jax.jit(jax.vmap(ij.solve))(stack([mdp, mdp])))

    return {"plain": ij.solve, "jit": jax.jit(ij.solve), "vmap": mapped}[request.param]


def assert_gain(solution, gain):
    assert solution.converged
    assert solution.gain == pytest.approx(gain, rel=1e-6, abs=1e-12)
    assert solution.gain_lower <= gain <= solution.gain_upper
    assert solution.gain_upper - solution.gain_lower < 1e-5 * max(abs(gain), 1)


def test_queues(solve):
    assert_gain(solve(exact.service_queue()), -111 / 44)
    solution = solve(exact.admission_queue(400))
    assert_gain(solution, 109 / 22)
    assert np.flatnonzero(solution.policy).tolist() == list(range(10))


def test_penalties_and_rare_failures(solve):
    assert_gain(solution := solve(case("penalty-state.csv")), 0.65)
    assert solution.gaps[0, 1] == 0.5
    assert_gain(solution := solve(case("rare-failure-wrong.csv")), -2)
    assert solution.bias_span == pytest.approx(3.1175e11, rel=1e-4)
    assert_gain(solve(case("rare-failure-refused.csv")), 0)


class AdmitsBelow(Fixed):
    def act(self, state, s, key):
        return state, (s < self.action).astype(jnp.int32)


def test_a_suboptimal_threshold_has_regret():
    """Admitting below 12 has the gain 4.938462, which is 0.016084 less than the best."""
    regret = ij.simulate(exact.admission_queue(1000), AdmitsBelow(12), 1e6, 2).regret
    np.testing.assert_allclose(regret[:, -1], 16_200, rtol=0.03)


def test_slow_regimes():
    mdp, agent = exact.regimes(), ij.agents.Random()
    assert ij.analyze(mdp).least_gap == pytest.approx(0.1)
    assert ij.simulate(mdp, agent, 1e5, 8).regret[:, -1].mean() == pytest.approx(5000, rel=0.01)
    traced = jax.jit(jax.vmap(lambda mdp: ij.run(mdp, agent, 0, 1e5)))(stack([mdp]))
    assert traced.regret[0, -1] == pytest.approx(5000, rel=0.02)


def reward_regret_of(mdp, counts):
    return (counts * (ij.analyze(mdp).gain - np.asarray(mdp.mean_rewards, float))).sum((1, 2))


@pytest.mark.parametrize("horizon", [3e7, pytest.param(2e9, marks=pytest.mark.slow)])
def test_reward_regret_is_what_the_counts_give(horizon):
    mdp = ij.make_env("line-search-5")
    result = ij.simulate(mdp, ij.agents.IMEDCycles(), horizon, 1)
    expected = reward_regret_of(mdp, result.counts)
    np.testing.assert_allclose(result.reward_regret[:, -1], expected, rtol=1e-6)
    assert 20 < expected[0] < 120


@pytest.mark.slow
@pytest.mark.usefixtures("scratch_folder")
def test_the_command_prints_the_regret_of_the_true_gaps():
    ij.save_mdp(exact.service_queue(), "queue.csv")
    command = "run queue.csv --seeds 4 --horizon 2e4 --table csv --out out"
    printed = next(csv.DictReader(imedrl(command).stdout.splitlines()))
    counts, (_, gaps) = ij.load_result("out/imed-rl.npz").counts, exact.solve(exact.service_queue())
    assert float(printed["mean"]) == pytest.approx((counts * gaps).sum() / 4, rel=1e-6)


@pytest.mark.parametrize("family", exact.FAMILIES)
@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 150), marks=pytest.mark.slow)])
def test_against_policy_iteration_in_many_digits(family, seeds, double):
    for seed in seeds:
        mdp = exact.make(*family(np.random.default_rng(seed)))
        gains, gaps = exact.solve(mdp)
        if family is exact.wells and not jax.jit(ij.solve)(mdp).converged:
            assert np.ptp(exact.bias(mdp)) > 1e11
            continue
        solution = ij.solve(mdp)
        np.testing.assert_allclose(gains, solution.gain, rtol=1e-6)
        assert solution.gain_lower <= gains.min() <= gains.max() <= solution.gain_upper
        # A gap of a few units in the last place of the rewards may be a tie before rounding.
        ulps = np.spacing(np.abs(np.asarray(mdp.mean_rewards)).max())
        tied = (
            (np.asarray(solution.gaps) == 0) & (gaps < 8 * ulps) & (family is exact.huge_penalties)
        )
        np.testing.assert_allclose(solution.gaps, np.where(tied, 0, gaps), rtol=1e-4, err_msg=seed)


def test_a_batch_changes_no_answer():
    families = [exact.rare_events, exact.huge_penalties, exact.mixed_scales] * 20
    tables = [family(np.random.default_rng(seed)) for seed, family in enumerate(families)]
    mdps = [ij.make_mdp(*x, reward_range=(-np.inf, np.inf)) for x in tables if len(x[0]) == 9]
    together = jax.vmap(ij.solve)(stack(mdps))
    np.testing.assert_array_equal(together.gaps, [ij.solve(mdp).gaps for mdp in mdps])


@pytest.mark.parametrize("seed", range(5))
def test_ties_survive_the_rounding_of_the_tables(seed, double):
    """Rewards that are shaped by a potential make every policy optimal."""
    rng = np.random.default_rng(seed)
    P = rng.random((30, 3, 30)) ** 40
    P, potential = P / P.sum(-1, keepdims=True), rng.normal(size=30) * 10.0**seed
    R = 0.3 + potential[:, None] - P @ potential
    mdp = ij.make_mdp(P, R, reward_range=(-np.inf, 10 * np.abs(R).max()))
    assert not ij.solve(mdp).gaps.any()
    assert ij.lower_bound(mdp).constant == 0


def test_classes_whose_gains_differ_by_rounding_alone(solve):
    P = np.eye(4)[[[1, 2], [1, 1], [3, 3], [2, 2]]]
    solution = solve(ij.make_mdp(P, np.repeat([[0], [0.3], [0.1], [0.5]], 2, 1)))
    assert_gain(solution, 0.3)
    assert solution.bias_span < 1


def test_refusals_name_their_cause():
    P = exact.birth_and_death(40, [1e-3], [0.5])
    slow = ij.make_mdp(np.r_[P[:20], P[19::-1, :, ::-1]], np.c_[np.arange(40) < 20])
    for function in ij.solve, ij.analyze, lambda mdp: ij.simulate(mdp, Fixed(0), 10):
        with pytest.raises(ij.InputError, match="mixes too slowly"):
            function(slow)
    solution = jax.jit(ij.solve)(slow)
    assert (solution.converged, np.isnan(solution.gain)) == (False, True)
    assert solution.gain_lower <= 0.5 <= solution.gain_upper
    optional = ij.make_mdp([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[0.6, 0], [0.5, 0.5]])
    with pytest.raises(ij.InputError, match=r"depends on the state.*\{0\}, \{1\}.*0\.6, 0\.5"):
        ij.solve(optional)
    with pytest.raises(ij.InputError, match="NaN"):
        ij.solve(replace(optional, transitions=optional.transitions * np.nan))


def test_value_iteration_encloses_the_gain_when_it_gives_up():
    found = ij.value_iteration(exact.service_queue(), max_sweeps=20)
    assert found.gain_lower < -111 / 44 < found.gain_upper


def test_the_gains_gradient_is_the_stationary_law():
    mdp = exact.regimes()

    def gain(R):
        return ij.solve(ij.make_mdp(mdp.transitions, R)).gain

    for gradient in jax.grad(gain), jax.jit(jax.jacfwd(gain)):
        np.testing.assert_allclose(gradient(mdp.mean_rewards), [[0.25, 0]] * 4, rtol=1e-5)


def test_gradients_in_32_bits_agree_with_finite_differences():
    def truths(epsilon):
        solution = ij.solve(mdp := ij.mix(sparse_mdp(), epsilon))
        gaps = jnp.where(mdp.available, solution.gaps, 0).sum()
        return jnp.array([solution.gain, solution.bias_span, gaps, ij.lower_bound(mdp).constant])

    found = jax.jit(jax.vmap(jax.jacrev(truths)))(jnp.array([0.1]))[0]
    with jax.enable_x64(True):
        expected = np.subtract(truths(0.1 + 1e-6), truths(0.1 - 1e-6)) / 2e-6
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_an_mdp_is_solved_once(monkeypatch):
    solved, optimise = [], truth.optimise
    monkeypatch.setattr(truth, "optimise", lambda x: solved.append(len(x.rewards)) or optimise(x))
    mdp, agents = ij.envs.random_mdp(6, 2, seed=99), {str(x): Fixed(x) for x in (0, 1)}
    for agent in agents.values():
        ij.simulate(mdp, agent, 10, 1)
    ij.analyze(mdp)
    jax.jit(ij.solve)(mdp).gain.block_until_ready()
    ij.sweep(mdp, agents, [0.1, 0.2, 0.3], 10, 1)
    assert solved == [1, 3]


def bound_in_many_digits(mdp):
    """Proposition 2 by bisection, for constant rewards."""
    P, R = np.asarray(mdp.transitions, float), np.asarray(mdp.mean_rewards, float)
    _, gaps = exact.solve(mdp)
    with localcontext(prec=60):
        bias, constant = exact.bias(mdp), 0
        for s, a in np.argwhere(gaps > 0):
            weights = np.array(list(map(Decimal, P[s, a])))
            weights, values = weights / weights.sum(), Decimal(R[s, a]) + bias
            threshold = weights @ values + Decimal(gaps[s, a])
            u = (threshold - values) / (Decimal(mdp.reward_range[1]) + bias.max() - threshold)
            low, high = Decimal(0), 1 - Decimal("1e-40")
            for _ in range(170):
                middle = (low + high) / 2
                low, high = (
                    (middle, high) if weights @ (u / (1 + middle * u)) > 0 else (low, middle)
                )
            constant += Decimal(gaps[s, a]) / (weights @ [(1 + low * x).ln() for x in u])
        return float(constant)


def test_the_ergodic_bound_with_slow_mixing_and_penalties():
    base = ij.envs.random_mdp(4, 2, seed=2)
    penalties = np.array([[0, 0], [0, 1e9], [1e6, 1e6], [0, 0]])
    penalised = ij.make_mdp(base.transitions, base.mean_rewards - penalties, reward_range=(-2e9, 1))
    for mdp in replace(exact.regimes(), reward_range=(-2e9, 1)), penalised:
        expected = bound_in_many_digits(mdp)
        assert ij.lower_bound(mdp).constant == pytest.approx(expected, rel=1e-5)
        traced = jax.jit(jax.vmap(ij.lower_bound))(stack([mdp]))
        assert traced.constant[0] == pytest.approx(expected, rel=1e-5)


def test_a_penalty_hides_no_cycle_from_the_deterministic_bound():
    """Each loop adds 2σ²/gap."""

    def constant(means):
        return ij.deterministic_lower_bound([[0, 0, 0]], means, "gaussian", 1.0).constant

    means = jnp.array([[1, 0.5, -1e7]])
    assert constant(means) == pytest.approx(4)
    assert jax.jit(jax.vmap(constant))(means[None])[0] == pytest.approx(4)


def test_a_run_under_jit_has_the_regret_of_the_true_gaps():
    mdp = exact.service_queue()
    result = jax.jit(lambda mdp: ij.run(mdp, Fixed(1), keys(1)[0], 5000))(mdp)
    expected = (np.asarray(result.counts) * exact.solve(mdp)[1]).sum()
    assert result.regret[-1] == pytest.approx(expected, rel=1e-6)


def test_a_queues_diameter():
    """The quickest way to its top is the slower service."""
    P = exact.birth_and_death(120, [0.3, 0.3], [0.45, 0.5])
    mdp = ij.make_mdp(P, np.zeros((120, 2)))
    up, down = np.asarray(mdp.transitions[1, 0], float)[[2, 0]]
    climbs = np.cumsum((down / up) ** np.arange(119)) / up
    assert ij.analyze(mdp).diameter == pytest.approx(climbs.sum(), rel=1e-6)
    assert climbs.sum() > 1e21
