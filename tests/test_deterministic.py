"""The bounds for deterministic MDPs, their errata, and their agents."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import imedrl_jax as ij
from imedrl_jax import deterministic_lower_bound as bound_of
from imedrl_jax.bounds import cutting_planes, separation
from imedrl_jax.deterministic import families, graph
from imedrl_jax.deterministic.information import information
from imedrl_jax.deterministic.karp import best_cycle
from tests.common import experience, keys, reference

CASES = {case["name"]: case for case in reference("deterministic-bounds")}
FAMILIES = {"bernoulli": None, "gaussian": 0.5, "poisson": None, "exponential": None}


def arguments(name):
    return [CASES[name][x] for x in ("next_state", "mean", "family", "sigma", "structure")]


def random_graph(states, actions, seed):
    rng = np.random.default_rng(seed)
    next_state = rng.integers(states, size=(states, actions))
    next_state[:, 0] = (np.arange(states) + 1) % states
    return next_state, rng.uniform(0.1, 0.9, (states, actions))


@pytest.mark.parametrize("name", CASES)
def test_reference_bounds(name):
    case, bound = CASES[name], bound_of(*arguments(name))
    assert bound.gain == pytest.approx(case["gain"], abs=1e-12)
    assert bound.lower - 1e-8 <= case["constant"] <= bound.upper + 1e-8
    assert bound.upper - bound.lower <= 1e-6 * bound.lower
    if case["rates"]:
        tolerance = 1e-3 if bound.method == "Theorem 1" else 1e-6
        np.testing.assert_allclose(bound.rates, case["rates"], atol=tolerance * bound.rates.max())
    if name != "tied_optimal_cycles":
        assert [[s, a] for s, a in enumerate(bound.optimal_cycle) if a >= 0] == case[
            "optimal_cycle"
        ]
    *tables, structure = arguments(name)
    from_mdp = bound_of(ij.envs.deterministic(*tables), structure=structure)
    assert from_mdp.constant == pytest.approx(case["constant"], rel=1e-5)


def test_it_picks_the_method():
    names = "line_bernoulli", "states_line_self_loops", "overlap_gaussian", "states_no_self_loops"
    methods = [bound_of(*arguments(name)).method for name in names]
    assert methods == ["Theorem 2", "Corollary 2", "Theorem 1", "Theorem 1"]


def unit_information(family, means, gain):
    means = np.array(means, float)
    return information(family, means, 1 + 0 * means, means == means, np.sum(gain - means))


def test_the_equal_shift_is_not_the_minimiser():
    found = unit_information(families.Bernoulli(), [0.1, 0.8], 0.6)
    shifted = families.Bernoulli().divergence(np.array([0.1, 0.8]), np.full(2, 0.15)).sum()
    np.testing.assert_allclose(found.lifts, [0.2070, 0.0930], atol=1e-4)
    np.testing.assert_allclose([found.value, shifted], [0.16018, 0.21224], atol=1e-5)
    line = ij.envs.line_search([0.1, 0.6], [0.8, 0.6])
    assert bound_of(line).constant == pytest.approx(1.8729, abs=1e-4)


def test_exponential_rewards_are_not_convex():
    found = unit_information(families.Exponential(), [1, 1], 5)
    assert found.value == pytest.approx(np.log(10) - 1, rel=1e-10)
    np.testing.assert_allclose(sorted(1 + found.lifts), [5 - 15**0.5, 5 + 15**0.5], rtol=1e-5)
    assert 2 * families.Exponential().divergence(np.ones(1), np.full(1, 4.0)) == pytest.approx(
        1.6189, abs=1e-4
    )


def test_the_errata_that_change_the_constant():
    # Cycles that share an edge are not independent: the sum over cycles would be 8.
    assert bound_of(*arguments("overlap_gaussian")).constant == pytest.approx(6)
    assert 2 / unit_information(families.Gaussian(sigma=1.0), [0.5, 0.5], 1).value == pytest.approx(
        8
    )
    # An edge of the optimal cycle is frozen, and its negative raw cost counts.
    assert bound_of(*arguments("shared_with_optimal")).constant == pytest.approx(3.0231, abs=1e-4)
    moving = unit_information(families.Bernoulli(), [0.9, 0.4, 0.2], 0.6).value
    assert 0.3 / moving == pytest.approx(3.4508, abs=1e-4)
    # A cycle that cannot become optimal needs no exploring.
    assert bound_of(*arguments("cannot_be_optimal")).rates[1, 1] == pytest.approx(0, abs=1e-6)
    # Sharing parameters lowers the bound, and without self-loops Corollary 2 (12) is no bound.
    per_edge = bound_of(*arguments("states_line_self_loops")[:2])
    assert per_edge.constant == pytest.approx(3.9076, abs=1e-4)
    assert bound_of(*arguments("states_no_self_loops")).constant == pytest.approx(10 / 3)
    # Divergences are between means.
    assert families.Bernoulli().divergence(np.array(0.5), np.array(0.3)) == pytest.approx(
        0.223, abs=1e-3
    )


def test_the_bound_jumps_at_a_tie():
    next_state, mean, *rest = arguments("tied_optimal_cycles")
    mean = np.where(np.equal(mean, 1), 0.998, mean)
    assert bound_of(next_state, mean, *rest).constant == pytest.approx(2008, abs=0.01)
    assert bound_of(next_state, mean, *rest, tie_tolerance=0.01).constant < 9


def test_raw_costs_match_regret_only_up_to_a_bounded_term():
    swap = ij.make_mdp([[[0, 1]], [[1, 0]]], [[1], [0]])
    result = ij.simulate(swap, ij.agents.Random(), 1, 1)
    assert (result.regret.item(), result.reward_regret.item()) == (0, -0.5)


@pytest.mark.parametrize("name", FAMILIES)
def test_information_against_a_generic_solver(name):
    family, rng = families.named_family(name, FAMILIES[name]), np.random.default_rng(0)
    means, weights = rng.uniform(0.05, 0.7, (12, 3)), 10 ** rng.uniform(-0.7, 0.7, (12, 3))
    deficits = rng.random(12) * (0.8 if name == "bernoulli" else 3)
    found = information(family, means, weights, means > 0, deficits)
    compiled = jax.jit(information)(family, means, weights, means > 0, deficits)
    np.testing.assert_allclose(compiled.value, found.value, rtol=1e-4)
    np.testing.assert_allclose(found.lifts.sum(1), deficits, rtol=1e-9)
    kl = {
        "bernoulli": lambda r, q: stats.entropy([r, 1 - r], [q, 1 - q]),
        "gaussian": lambda r, q: 2 * (q - r) ** 2,
        "poisson": lambda r, q: q - r + r * np.log(r / q),
        "exponential": lambda r, q: r / q - 1 + np.log(q / r),
    }[name]
    for r, w, deficit, value in zip(means, weights, deficits, found.value, strict=True):
        solutions = [
            optimize.minimize(
                lambda q, r=r, w=w: w @ kl(r, q),
                r + deficit * start,
                bounds=[(x, family.domain[1] - 1e-9) for x in r],
                constraints=optimize.LinearConstraint(np.ones(3), *[r.sum() + deficit] * 2),
                tol=1e-12,
            )
            for start in [np.full(3, 1 / 3), *np.eye(3)[: 3 * (name == "exponential")]]
        ]
        assert value == pytest.approx(min(x.fun for x in solutions if x.success), rel=1e-7)


def test_karp_against_enumeration():
    solve = jax.jit(best_cycle)
    for seed in range(100):
        next_state, mean = random_graph(6, 3, seed)
        next_state[seed % 6, 1], mean = -1, mean.round(1 + 6 * (seed % 2))
        cycles = graph.cycles_of(next_state, 10_000)
        best = np.mean(mean.flat[cycles], axis=1, where=cycles >= 0).max()
        actions = jax.device_get(solve(next_state, mean))
        on = np.flatnonzero(actions >= 0)
        assert sorted(next_state[on, actions[on]]) == on.tolist()
        np.testing.assert_allclose(mean[on, actions[on]].mean(), best, atol=1e-6)


@pytest.mark.parametrize("structure", ["edges", "states"])
@pytest.mark.parametrize("name", ["bernoulli", "gaussian", "poisson"])
def test_searching_agrees_with_listing(name, structure, monkeypatch):
    next_state, mean = random_graph(12, 3, seed=5)
    problem = (
        next_state,
        mean if structure == "edges" else mean[:, 0],
        name,
        FAMILIES[name],
        structure,
    )
    listed = bound_of(*problem)
    monkeypatch.setattr(cutting_planes, "MAX_LISTED_CYCLES", 0)
    searched = bound_of(*problem)
    assert searched.lower - 1e-7 <= listed.constant <= searched.upper + 1e-7
    assert searched.upper < searched.lower * (1 + 2e-4)


@pytest.mark.slow
def test_a_graph_with_too_many_cycles_to_list():
    bound = bound_of(*random_graph(100, 4, seed=0))
    assert 0 < bound.upper - bound.lower < 2e-4 * bound.lower


@pytest.mark.parametrize(
    "name", ["line_bernoulli", pytest.param("random_5x2_bernoulli", marks=pytest.mark.slow)]
)
def test_batches_of_means(name):
    next_state, mean, *_ = arguments(name)
    means = np.multiply.outer([[1, 0.5], [0.9, 0.2]], mean)
    alone = [[bound_of(next_state, x).constant for x in row] for row in means]
    np.testing.assert_allclose(bound_of(next_state, means).constant, alone, rtol=1e-12)
    traced = jax.jit(jax.vmap(lambda x: bound_of(next_state, x).constant))(jnp.array(means))
    np.testing.assert_allclose(traced, alone, rtol=1e-4)


def test_degenerate_graphs():
    assert bound_of([[0]], [[0.5]]).constant == 0
    assert bound_of([[0, 1], [0, 0]], np.full((2, 2), 0.5)).upper == 0
    assert bound_of([[0, 1], [0, 0]], [[1, 0.5], [0.5, 0.5]]).upper == 0
    assert bound_of([[0, 0]], [[2, 0]], "poisson").constant == pytest.approx(1)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: bound_of([[0, 1], [1, 1]], np.ones((2, 2))), "reach each other"),
        (lambda: bound_of([[0, 2], [0, 1]], np.ones((2, 2))), r"next_state\[0, 1\] is 2"),
        (lambda: bound_of([[0, 1], [0]], np.ones((2, 2))), "rectangular"),
        (lambda: bound_of([[0, 0]], [[0.5, 1.5]]), "action 1 pays 1.5"),
        (lambda: bound_of([[0, 0]], [[0.5, 0]], "exponential"), "action 1 pays 0"),
        (lambda: bound_of([[0, 0]], [[0.5, 0.1]], structure="states"), "same state"),
        (lambda: bound_of([[0, 0]], [0.5]), "shape"),
        (lambda: bound_of([[0, 0]], [[0, 1]], "gaussian"), "need sigma"),
        (lambda: bound_of([[0, 0]], [[0, 1]], sigma=1), "for Gaussian"),
        (lambda: bound_of(ij.make_env("river-swim-6")), "not deterministic"),
        (lambda: bound_of(ij.make_env("trap-lock-10")), "Name the family"),
        (lambda: bound_of(*random_graph(400, 4, 0)), "at most 1,200"),
        (lambda: bound_of(*random_graph(40, 4, 0), "exponential"), "at most 2,000"),
        (lambda: ij.simulate(ij.make_env("nasty"), ij.agents.UCycle(), 10), "not deterministic"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ij.InputError, match=message):
        attempt()


def test_the_search_has_a_budget(monkeypatch):
    monkeypatch.setattr(separation, "MAX_PATHS", 100)
    with pytest.raises(ij.InputError, match="over 100 paths"):
        bound_of(*random_graph(40, 4, 0))


@pytest.mark.parametrize("name", FAMILIES)
def test_rewards_have_their_laws(name):
    mdp = ij.envs.line_search([0.7], [0.2], name, FAMILIES[name])
    draws = jax.jit(jax.vmap(lambda key: mdp.step(key, 0, 0)[1]))(keys(100_000))
    variance = {"bernoulli": 0.21, "gaussian": 0.25, "poisson": 0.7, "exponential": 0.49}[name]
    np.testing.assert_allclose([draws.mean(), draws.var()], [0.7, variance], rtol=0.03)


@pytest.mark.parametrize("name", ["ucycle", "imed-cycles"])
def test_tours_follow_the_literal_rule(name, x64):
    next_state, mean, *_ = arguments("star_self_loops")
    mdp, table = ij.envs.deterministic(next_state, mean, "gaussian", 0.3), np.array(next_state)
    cycles = [tuple(row[row >= 0]) for row in graph.cycles_of(table, 10)]

    def watch(state):
        tour = state.episode
        return tour.steps_left, jnp.where(tour.on_cycle, 3 * jnp.arange(3) + tour.policy, -1)

    history = jax.jit(lambda: experience(mdp, ij.make_agent(name), keys(1)[0], 4000, watch)[1])()
    visits, sums, left, tours = np.zeros(9), np.zeros(9), 0, 0
    for t, (s, a, reward, x, steps, edges) in enumerate(
        zip(*map(np.asarray, history), strict=True), 1
    ):
        if left == 0:
            chosen, tours = cycles.index(tuple(edges[edges >= 0])), tours + 1
            parts = [(visits[[*c]], sums[[*c]] / visits[[*c]].clip(1)) for c in cycles]
            n = np.array([counts.min() for counts, _ in parts])
            if n.min() == 0:
                assert n[chosen] == 0
            elif name == "ucycle":
                L = np.log(9 * float(t) ** 4 / 0.05)
                assert chosen == np.argmax(
                    [np.mean(r + 0.3 * np.sqrt(2 * L / N)) for N, r in parts]
                )
            else:
                gain = max(r.mean() for _, r in parts)
                K = [(gain - r).sum() ** 2 / (0.18 * (1 / N).sum()) for N, r in parts]
                assert chosen == np.argmin(K + np.log(n))
            laps = max(1, n[chosen] if name == "ucycle" else np.ceil(n[chosen] ** 0.5))
            left = laps * len(cycles[chosen])
        assert steps == left
        if edges[s] >= 0:
            assert 3 * s + a in cycles[chosen]
            left -= 1
        else:
            assert edges[x] >= 0 or x == 0  # the hub is on every shortest path
        visits[3 * s + a] += 1
        sums[3 * s + a] += reward
    assert tours > 20


def ucycle_regret(family, rng, horizon=200_000):
    """UCYCLE's reward regret on the line below, a tour at a time."""
    means, (visits, sums) = np.array([[0.3, 0.5], [0.2, 0.3], [0.8, 0.7]]), np.zeros((2, 3, 2))
    total, radius = {
        "bernoulli": (rng.binomial, lambda r, x: np.sqrt(x / 2)),
        "gaussian": (lambda n, m: rng.normal(n * m, 0.5 * n**0.5), lambda r, x: np.sqrt(x / 2)),
        "poisson": (lambda n, m: rng.poisson(n * m), lambda r, x: np.sqrt(2 * r * x) + 2 * x),
        "exponential": (rng.gamma, lambda r, x: r * np.expm1(x + np.sqrt(2 * x))),
    }[family]
    state = 0
    while (time := visits.sum()) < horizon:
        n, steps = visits.clip(1), np.zeros((3, 2), int)
        optimistic = sums / n + radius(sums / n, np.log(8 * (time + 1) ** 4 / 0.05) / n)
        link = np.where(visits.all(1), optimistic.sum(1), np.inf).argmax()
        steps[state:link, 0] = steps[link + 1 : state, 1] = 1
        steps[link] = min(n[link].min(), np.ceil((horizon - time) / 2))
        state, visits, sums = (
            np.clip(state, link, link + 1),
            visits + steps,
            sums + total(steps, means),
        )
    return (visits * (0.75 - means)).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"), list(itertools.product(["ucycle", "imed-cycles"], FAMILIES))
)
def test_agents_learn_on_both_drivers(name, family, x64):
    mdp = ij.envs.line_search([0.3, 0.2, 0.8], [0.5, 0.3, 0.7], family, FAMILIES[family])
    serial = ij.simulate(mdp, ij.make_agent(name), 200_000, 16, checkpoints=[5000])
    lockstep = ij.simulate(mdp, ij.make_agent(name), 5000, 3, driver="lockstep")
    np.testing.assert_allclose(lockstep.regret[:, -1], serial.regret[:3, 0], rtol=1e-9)
    if name == "imed-cycles":
        assert np.median(serial.regret[:, -1]) < 100
    else:
        rng = np.random.default_rng(0)
        low, high = np.quantile([ucycle_regret(family, rng) for _ in range(200)], [0.1, 0.9])
        assert low - 1e-6 < np.median(serial.reward_regret[:, -1]) < high + 1e-6 < 1.7 * low


def test_batching_makes_travel_cheap():
    """A round trip for each sample of the far state would cost 38.3·log T."""
    mdp, agent = ij.envs.state_rewards([0.9, 0.1, 0.8]), ij.agents.IMEDCycles(structure="states")
    visits = bound_of(mdp, structure="states").rates[2, 0]
    assert visits * (0.8 + 0.1 + 0.8) == pytest.approx(38.3, abs=0.05)
    regret = ij.simulate(mdp, agent, 1e6, 32).regret[:, -1]
    assert np.median(regret) < 10 * np.log(1e6)
