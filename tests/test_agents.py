"""What every agent promises."""

from dataclasses import fields, replace

import jax
import numpy as np
import pytest
from scipy import stats

import imedrl_jax as ij
from imedrl_jax.agents import AGENTS
from imedrl_jax.cli.agent_text import read_agents
from tests.common import Fixed, keys, masked_mdp, sparse_mdp, stack

SPECIALISTS = "imed", "ucycle", "imed-cycles"
TEXTS = [
    *(name for name in AGENTS if name not in ("imed-rl", "imed-rl-2022", *SPECIALISTS)),
    "ucrl3:variant=noss",
    "imed-rl:optimistic=true,known_supports=true,epsilon=0.01,threshold=0.01",
    "tsde:prior=0.1,known_rewards=true",
    "burnetas-katehakis:known_rewards=true,known_supports=true",
]
QUICK = ("psrl",)


@pytest.fixture(
    params=[pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in TEXTS]
)
def agent(request):
    return next(iter(read_agents([request.param], sparse_mdp()).values()))


@pytest.mark.slow
@pytest.mark.parametrize("text", sorted({*AGENTS, *TEXTS}))
def test_every_driver_is_a_plain_loop_and_they_agree_in_float32(text):
    mdp = ij.make_env("line-search-5") if "cycle" in text else sparse_mdp()
    mdp = ij.envs.bandit([0.3, 0.5, 0.45]) if text == "imed" else mdp
    (agent,) = read_agents([text], mdp).values()
    assert ij.check_agent(agent, mdp).startswith("Sound")
    serial, lockstep = (
        ij.simulate(mdp, agent, 1000, 256, key, driver=driver).regret[:, -1]
        for key, driver in enumerate(["serial", "lockstep"])
    )
    assert stats.ks_2samp(serial, lockstep, method="asymp").pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*planner reached its limit")
@pytest.mark.parametrize("name", ["imed-rl-lazy", "psrl"])
def test_drivers_and_pauses_change_no_run_that_is_short_of_iterations(name, x64):
    mdp, agent = sparse_mdp(), ij.make_agent(name, max_sweeps=2)
    serial = ij.simulate(mdp, agent, 3000, 6, checkpoints=[])
    lockstep = ij.simulate(mdp, agent, 3000, 4, driver="lockstep")
    np.testing.assert_array_equal(serial.counts[:4], lockstep.counts)
    np.testing.assert_array_equal(serial.planner_limit_hits[:4], lockstep.planner_limit_hits)
    assert serial.planner_limit_hits.any()


@pytest.mark.slow
def test_the_reward_range_changes_no_action(agent, x64):
    base = sparse_mdp()
    R, shared = np.round(64 * np.asarray(base.mean_rewards)) / 64, {"available": base.available}
    first = ij.make_mdp(base.transitions, R, **shared)
    second = ij.make_mdp(base.transitions, 32 * R - 8, reward_range=(-8, 24), **shared)
    counts = [ij.simulate(mdp, agent, 2000, 4).counts for mdp in (first, second)]
    np.testing.assert_array_equal(*counts)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mdp",
    [
        lambda: ij.make_mdp([[[1.0]]], [[0.3]]),
        lambda: ij.make_mdp([[[0, 1]], [[1, 0]]], [[1], [0]]),
        lambda: ij.envs.random_mdp(70, 9, successors=3),
    ],
    ids=["one pair", "periodic", "large"],
)
def test_awkward_mdps_give_no_nan(agent, mdp):
    result = ij.simulate(mdp(), agent, 2000, 2)
    assert not (result.status & ~ij.Status.PLANNER_LIMIT.value).any()
    assert np.isfinite(result.regret).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [x for x in AGENTS if x not in ("random", "imed-rl-2022", *SPECIALISTS[1:])]
)
def test_every_learner_learns(name):
    mdp = ij.envs.bandit([0.2, 0.5, 0.4]) if name == "imed" else ij.envs.random_mdp(3, 2, seed=4)
    regret, blind = (ij.simulate(mdp, ij.make_agent(x), 1e6, 4).regret for x in (name, "random"))
    assert np.median(regret[:, -1]) < 0.1 * np.median(blind[:, -1])


def test_lockstep_lowers_for_cuda(agent):
    runs = jax.jit(jax.vmap(lambda key: ij.run(sparse_mdp(), agent, key, 5000, driver="lockstep")))
    program = runs.trace(keys(256)).lower(lowering_platforms=("cuda",)).as_text()
    assert "xla_cpu_small_call" not in program
    assert "callback" not in program


@pytest.mark.slow
def test_parameters_can_be_batched():
    mdp, agents = sparse_mdp(), [ij.make_agent("psrl", prior=x) for x in (1.0, 0.1)]
    batch = jax.jit(jax.vmap(lambda agent: ij.run(mdp, agent, keys(1)[0], 500)))(stack(agents))
    for counts, agent in zip(batch.counts, agents, strict=True):
        np.testing.assert_array_equal(counts, ij.simulate(mdp, agent, 500, 1).counts[0])
    assert (batch.counts[0] != batch.counts[1]).any()


def test_an_agent_is_told_exactly_what_it_declares():
    class Informed(Fixed):
        knows = ("optimal_policy",)

        def init(self, task, key):
            assert list(task.known) == ["optimal_policy"]
            assert not hasattr(task, "transitions")
            return task.known["optimal_policy"]

        def act(self, policy, s, key):
            return policy, policy[s]

    assert not ij.simulate(sparse_mdp(), Informed(0), 100, 2).regret.any()
    assert ij.task_for(ij.IMEDRL(), sparse_mdp()).known == {}
    with pytest.raises(ij.InputError, match="task_for"):
        ij.agents.Oracle().init(sparse_mdp(), keys(1)[0])


@pytest.mark.parametrize(
    "name", [x for x in AGENTS if x not in ("random", "oracle", *SPECIALISTS[1:])]
)
def test_reward_ranges_that_an_agent_cannot_handle(name):
    task, agent = ij.envs.bandit([0.5, 0.6]).task, ij.make_agent(name)
    with pytest.raises(ij.InputError, match="reward_range"):
        agent.check(replace(task, reward_range=(0, np.inf)))
    if isinstance(agent, ij.agents.EpisodicAgent):
        with pytest.raises(ij.InputError, match="finite reward_range"):
            agent.check(replace(task, reward_range=(-np.inf, 0)))


def test_jit_can_tell_all_agents_and_reward_laws_apart():
    """Equal structures would let it run the program of one for another."""
    laws = [getattr(ij.rewards, name) for name in ij.rewards.__all__ if name != "RewardLaw"]
    trees = [law(**{x.name: 0.5 for x in fields(law)}) for law in laws]
    structures = [jax.tree.structure(x) for x in [*trees, *map(ij.make_agent, AGENTS)]]
    assert [structures.count(x) for x in structures] == [1] * len(structures)


def test_agents_as_people_type_them():
    texts = ["PSRL: Prior = .1", "psrl prior=1e-1;", "UCRL3:floor=No,variant=NOSS,max-sweeps=1e2"]
    assert read_agents([*texts, "imed_rl:reward_shortfall=0.5"], masked_mdp()) == {
        "psrl:prior=0.1": ij.agents.PSRL(prior=0.1),
        "ucrl3:floor=false,variant=noss,max_sweeps=100": ij.agents.UCRL3(
            floor=False, variant="noss", max_sweeps=100
        ),
        "imed-rl:reward_shortfall=0.5": ij.IMEDRL(prior=ij.UniformPrior(reward_shortfall=0.5)),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("psrl:delta=0.05", "Unknown parameter of psrl 'delta'"),
        ("psrl:prior=0", "above 0, not 0"),
        ("psrl:prior=0,1", "decimal point"),
        ("psrl:prior=much", "must be a number"),
        ("psrl:prior=nan", "must be a number"),
        ("psrl:prior=1,prior=2", "twice"),
        ("ucrl2:delta=1", "below 1"),
        ("ucrl3:variant=eager", "'lazy' or 'noss'"),
        ("ucrl3:floor=2", "False or True"),
        ("tsde:max_sweeps=0.5", "whole number"),
        ("random:seed=1", "no parameters"),
        ("imed", "one state, not 2"),
        ("imed-rl-soft:epsilon=0.6", "at most 1/2"),
        ("imed-rl-optimistic:reward_weight=2", "same value"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ij.InputError, match=message):
        read_agents([text], masked_mdp())
