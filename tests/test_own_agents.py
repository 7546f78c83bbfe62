"""Agents, priors and reward laws as users write them, and `check_agent`."""

import itertools
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.agents import IndexAgent, IndexState, choose_among, number
from tests import literal
from tests.common import (
    Fixed,
    experience,
    imedrl,
    keys,
    masked_mdp,
    setup_of,
    sparse_mdp,
    whole_step,
)
from tests.test_docs import text
from tests.test_imed_rl import tuned_steps

EXAMPLES = re.findall(r"```python\n(.*?)```", text("writing-agents.md"), re.DOTALL)[:3]


@pytest.fixture(scope="module")
def manual():
    names = {"__name__": __name__}
    exec("\n".join(EXAMPLES), names)
    return names


def test_the_examples_are_short_and_use_public_names():
    for code in EXAMPLES:
        assert len(code.splitlines()) < 20
        assert set(re.findall(r"ij\.agents\.(\w+)", code)) <= set(ij.agents.__all__)
        assert set(re.findall(r"\._\w+", code)) <= {"._replace"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["BernsteinUCRL2", "RootSkeleton", "Sampling"])
def test_the_examples_are_sound(name, manual):
    agent = manual[name]()
    assert setup_of(sparse_mdp(), agent).has_shortcut
    assert ij.check_agent(agent, sparse_mdp()).startswith("Sound")


@pytest.mark.slow
def test_the_bernstein_example_has_its_bonus(manual, x64):
    mdp, agent = ij.envs.bandit([0.3, 0.6]), manual["BernsteinUCRL2"](width=2.0)
    state, (_, arms, rewards, _) = experience(mdp, agent, keys(1)[0], 3000)
    for arm, found in enumerate(agent.model(state, keys(1)[0]).rewards[0]):
        own = np.asarray(rewards)[arms == arm]
        level = np.log(3001 / 0.05) / len(own)
        assert found == pytest.approx(own.mean() + np.sqrt(2 * own.var() * level) + 2 * level)


@pytest.mark.slow
def test_the_skeleton_example_plans_on_its_skeleton(manual, x64):
    mdp = sparse_mdp()
    model, differs = literal.IMEDRL(np.asarray(mdp.available)), 0
    for s, a, reward, x, bias, _ in tuned_steps(mdp, manual["RootSkeleton"](), 0, 1500)[1]:
        N, potentials = model.visits, model.potentials(bias := np.array(bias))
        indexes = model.indexes(s, bias, False)
        assert indexes[a] <= indexes.min() + 2e-9
        if indexes.min() > -np.inf:
            best = np.where(np.sqrt(N.max(1, keepdims=True)) <= N, potentials, -np.inf).max(1)
            assert np.ptp(best - bias) <= 1e-3
            differs += model.residual_span(bias) > 1e-3
        model.update(s, a, reward, x)
    assert differs > 10


@pytest.mark.slow
def test_the_sampling_example_draws_in_proportion(manual, x64):
    mdp, agent = sparse_mdp(), manual["Sampling"]()
    state, history = jax.jit(lambda key: experience(mdp, agent, key, 150))(keys(1)[0])
    model = literal.IMEDRL(np.asarray(mdp.available))
    for step in zip(*map(np.asarray, history), strict=True):
        model.update(*step)
    states, actions = jax.jit(jax.vmap(lambda key: agent.act(state, 3, key)))(keys(20_000))
    indexes = model.indexes(3, np.asarray(states.model.plan.bias[0]), False)
    weights = model.visits[3] * np.exp(-indexes)
    assert np.sort(weights)[-2] > 0.05
    np.testing.assert_allclose(np.bincount(actions) / 20_000, weights / weights.sum(), atol=0.012)


@pytest.mark.slow
def test_an_index_agent_of_ones_own():
    class Bonus(IndexAgent):
        def skeleton(self, actions):
            return actions.visits > 0

        def init(self, task, key):
            return IndexState(**self.start(task))

        def enclose(self, state, s, key):
            upper = jnp.where(self.actions(state, s).potentials > -jnp.inf, 9.0, jnp.inf)
            return replace(state, search=state.search.opened(s, upper - 99, upper))

        def narrow(self, state, s, key):
            actions = self.actions(state, s)
            index = -(actions.potentials + 2 / jnp.sqrt(1 + actions.visits))[state.search.doubtful]
            return replace(state, search=state.search.narrowed(index, index))

        def choose(self, state, s, key):
            return state, choose_among(state.search.contenders, key)

    ij.check_agent(Bonus(), mdp := sparse_mdp())
    own, blind = (ij.simulate(mdp, x, 20_000, 4).regret for x in (Bonus(), ij.agents.Random()))
    assert own[:, -1].mean() < blind[:, -1].mean() / 10


def bare(cls):
    return cls


def with_jaxs_decorator(cls):
    return jax.tree_util.register_dataclass(dataclass(frozen=True, kw_only=True)(cls))


@pytest.mark.parametrize("decorate", [bare, dataclass(frozen=True), with_jaxs_decorator])
def test_subclasses_with_or_without_decorators(decorate):
    @decorate
    class Forced(ij.agents.Oracle):
        rate: float = 0.0

        def choose(self, state, s, key):
            return state, jnp.where(jax.random.uniform(key) < self.rate, 1, state[s])

    found = ij.sweep(
        ij.envs.bandit([0.9, 0.5]), {"a": Forced()}, None, 2000, 4, parameters={"rate": [0, 0.5]}
    )
    np.testing.assert_allclose(found.counts[0, :, :, 0, 1].mean(1), [0, 1000], atol=40)
    assert jax.tree.leaves(Forced(rate=0.25)) == [0.25]


def test_an_empty_subclass_and_new_defaults():
    class Same(ij.IMEDRL):
        pass

    class Timid(ij.agents.UCRL2):
        delta = 0.01

    assert jax.tree.leaves(Same()) == jax.tree.leaves(ij.IMEDRL())
    assert jax.tree.structure(Same()) != jax.tree.structure(ij.IMEDRL())
    assert (Timid().delta, Timid(delta=0.2).delta) == (0.01, 0.2)
    with pytest.raises(ij.InputError, match="delta must be"):
        ij.simulate(masked_mdp(), Timid(delta=2), 10)


def test_a_whole_default_does_not_round_a_parameter():
    class Forced(ij.agents.Oracle):
        rate: float = number(1, "How often to play 1.", most=1)

        def choose(self, state, s, key):
            return state, jnp.where(jax.random.uniform(key) < self.rate, 1, state[s])

    counts = ij.simulate(ij.envs.bandit([0.9, 0.5]), Forced(rate=0.5), 2000, 4).counts
    assert counts[:, 0, 1].mean() == pytest.approx(1000, abs=40)


def test_a_prior_keeps_its_methods(x64):
    class Homely(ij.UniformPrior):
        share: float = 0.5

        def reward(self, s, a):
            return -0.1 * a

        def successors(self, bias, s, a):
            return self.share * jax.nn.one_hot(s, len(bias)) + (1 - self.share) / len(bias)

    mdp, agent = ij.envs.random_mdp(3, 2), ij.IMEDRL(prior=Homely(share=0.7, reward_weight=2.0))
    result = ij.simulate(mdp, agent, 300, 1, checkpoints=range(1, 301), record=lambda _, x: x)
    steps = {name: x[0] for name, x in result.records.items()}
    laws = np.repeat(0.7 * np.eye(3)[:, None] + 0.1, 2, 1)
    sums = np.tile([2.0, 1.8], (3, 1))
    np.add.at(laws, (steps["state"], steps["action"], steps["next_state"]), 1)
    np.add.at(sums, (steps["state"], steps["action"]), steps["reward"])
    laws, means = laws / laws.sum(-1, keepdims=True), sums / (result.counts[0] + 2)
    found = jax.jit(agent.estimates)(result.final_state(0))
    np.testing.assert_allclose(found.transitions, laws)
    np.testing.assert_allclose(found.mean_rewards, means)
    N = result.counts[0]
    skeleton = np.log(N.max(1, keepdims=True)) ** 2 <= N
    expected = ij.solve(ij.make_mdp(laws, means, available=skeleton))
    np.testing.assert_allclose(found.bias, expected.bias, atol=3e-3)
    assert found.gain == pytest.approx(float(expected.gain), abs=1e-3)


@pytest.mark.slow
def test_reward_laws_of_one_shape_are_never_confused():
    class Halved(ij.rewards.Constant):
        def sample(self, pair, noise):
            return super().sample(pair, noise) / 2

    class Quartered(ij.rewards.Constant):
        def sample(self, pair, noise):
            return super().sample(pair, noise) / 4

    def last_reward(law):
        mdp = ij.make_mdp([[[1]]], rewards=law(value=1.0))
        result = ij.simulate(mdp, ij.agents.Random(), 1, 1, record=whole_step)
        return result.records["reward"].item()

    assert list(map(last_reward, [Halved, Quartered, ij.rewards.Constant])) == [0.5, 0.25, 1]


@pytest.mark.parametrize("driver", ["serial", "lockstep"])
def test_a_plain_agents_parameter_can_be_swept(driver):
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class Leaning:
        share: float = 0

        def init(self, task, key):
            return ()

        def act(self, state, s, key):
            return state, jax.random.bernoulli(key, 1.0 * self.share).astype(int)

        def update(self, state, step):
            return state

    grid = {"parameters": {"share": [0, 0.25, 1]}, "driver": driver}
    found = ij.sweep(ij.envs.bandit([0.9, 0.5]), {"a": Leaning()}, None, 2000, 4, **grid)
    np.testing.assert_allclose(found.counts[0, :, :, 0, 1].mean(1), [0, 500, 2000], atol=40)


class Growing(Fixed):
    def init(self, task, key):
        return {"total": jnp.int32(0)}

    def update(self, state, step):
        return {"total": state["total"] + step.reward}


class Dividing(Fixed):
    def init(self, task, key):
        return jnp.zeros(())

    def update(self, state, step):
        return state / state


class Curt(Fixed):
    def act(self, state, s, key):
        return self.action


class Impure(Fixed):
    def act(self, state, s, key):
        return state, next(self.action)


@pytest.mark.parametrize(
    ("agent", "mdp", "message"),
    [
        (
            Growing(0),
            None,
            r"state\['total'\] is int32\[\] from init, and float64\[\] after update",
        ),
        (Dividing(0), None, "At step 1, .* NaN"),
        (Curt(0), None, r"must return \(state, action\)"),
        (Fixed(0.5), None, "one integer action"),
        (Fixed(1), masked_mdp, "At step 2, in state 1, .*not available"),
        (Fixed(0), None, "not available"),
        (
            Impure(itertools.chain([0, 0], itertools.repeat(1))),
            lambda: ij.make_mdp([[[1]] * 3], [[1, 0, 0]], available=[[1, 1, 0]]),
            "plain loop",
        ),
        (ij.agents.IMED(), None, "for bandits"),
    ],
)
def test_check_agent_names_the_fault(agent, mdp, message):
    with pytest.raises(ij.InputError, match=message):
        ij.check_agent(agent, mdp and mdp(), horizon=50, seeds=2)


@pytest.fixture
def own_module(scratch_folder, monkeypatch, request):
    """The name of a module in the working folder."""
    name = f"mine_{abs(hash(request.node.name))}"
    Path(f"{name}.py").write_text("""
import jax, imedrl_jax as ij
class Forced(ij.agents.Oracle):
    rate: float = 0.0
    def choose(self, state, s, key):
        return state, jax.numpy.where(jax.random.uniform(key) < self.rate, 1, state[s])
def halfway(factor=1):
    return Forced(rate=0.5 * factor)
ready = Forced(rate=0.5)
""")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return name


def test_ones_own_agent_on_the_command_line(own_module):
    texts = [f"{own_module}.{x}" for x in ("Forced:rate=0.5", "halfway:factor=1", "ready")]
    command = "run river-swim-6 --seeds 2 --out out --agent " + " --agent ".join(texts)
    assert imedrl(f"{command} --horizon 50").exit_code == 0
    assert imedrl(f"{command} --horizon 100 --resume").exit_code == 0
    agent = sys.modules[own_module].Forced(rate=0.5)
    expected = ij.simulate(ij.make_env("river-swim-6"), agent, 100, 2).counts
    found = [ij.load_result(path).counts for path in Path("out").glob("*.npz")]
    np.testing.assert_array_equal(found, [expected] * 3)
    with pytest.raises(ij.InputError, match="give the same Forced as agent="):
        ij.resume(next(Path("out").glob("*.npz")), 200)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}.Forcd", "has no attribute 'Forcd'"),
        ("{}x.Forced", "No module named"),
        ("{}.py", "give agent.Mine"),
        ("{}.Forced:rat=1", "Did you mean 'rate'"),
        ("{}.jax", "init, act and update"),
    ],
)
def test_a_mistyped_agent_gets_one_line(own_module, text, message):
    shown = imedrl(f"run river-swim-6 --agent {text.format(own_module)}")
    assert (shown.exit_code, message in shown.stderr) == (2, True)
