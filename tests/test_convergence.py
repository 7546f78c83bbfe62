"""The agents' planners, on models that plain iterations never settle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.cli.agent_text import read_agents
from imedrl_jax.numerics.kl_ball import best_laws, greatest_means
from imedrl_jax.planning.extended import Iterate, converge
from tests import exact


@jax.jit
def plan(mdp):
    S, A = mdp.available.shape
    laws, rewards = mdp.transitions.T.reshape(S, -1), mdp.mean_rewards.T.ravel()
    start = Iterate.start(jnp.zeros(S), S * A)
    return converge(
        lambda x: x.improved(rewards + x.bias @ laws, 1), lambda _: laws, start, 1e-9, 1000, 1e15
    )


def test_slow_and_periodic_models_are_solved(x64):
    rings = [ij.envs.random_mdp(9, 3, seed=seed, successors=1) for seed in range(10)]
    tables = [exact.rare_events(np.random.default_rng(seed)) for seed in range(40)]
    found = [(x, plan(x)) for x in [*rings, *(ij.make_mdp(*x) for x in tables if len(x[0]) == 9)]]
    for mdp, iterate in found:
        assert not iterate.exceeds(1e-9)
        assert iterate.residual_low == pytest.approx(float(ij.solve(mdp).gain), abs=1e-5)
    assert sum(iterate.iterations > 100 for _, iterate in found) > 10


def test_the_kl_balls_best_laws_attain_its_means(x64):
    rng = np.random.default_rng(0)
    p, v, radii = rng.dirichlet(np.ones(5), 20).T, np.arange(5.0), 10 ** rng.uniform(-4, 0, 20)
    p[-1, :10], p[:, 0] = 0, 0
    p, v, radii = map(jnp.asarray, (p / p.sum(0).clip(1e-9), v, radii))
    means, log_odds = greatest_means(p, v, radii, jnp.zeros(20))
    laws = best_laws(p, v, radii, log_odds)
    np.testing.assert_allclose([v @ laws, laws.sum(0)], [means, np.ones(20)], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("ucrl3", "nasty line-search-5 four-room trap-bottleneck"),
        ("ucrl3:variant=noss", "river-swim-6 trap-river-6"),
        ("ucrl2b", "trap-lock-10"),
        ("psrl", "line-search-5 reward-rich"),
        ("psrl:prior=0.01", "river-swim-6 trap-river-6 nasty"),
        ("tsde", "trap-bottleneck line-search-5"),
        ("imed-rl-2022", "line-search-5"),
        ("imed-rl-known-support", "river-swim-6 trap-river-6 trap-line-5 state-rewards-5"),
        ("imed-rl-soft", "trap-river-6"),
        ("imed-rl-lazy", "trap-bottleneck"),
    ],
)
def test_no_plan_reaches_the_limit(text, names):
    """These are the presets with periodic policies, or with wells that hardly connect."""
    for mdp in map(ij.make_env, names.split()):
        (agent,) = read_agents([text], mdp).values()
        assert not ij.simulate(mdp, agent, 1e5, 32).planner_limit_hits.any()
