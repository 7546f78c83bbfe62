"""The rewriting of traced programs, against the programs as they were."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import imedrl_jax as ij
from imedrl_jax._xla.indexing import ALL, add, get, masked, put
from imedrl_jax._xla.programs import _is_inline, _within, for_cpu
from imedrl_jax._xla.reductions import greatest
from imedrl_jax.cli.agent_text import read_agents
from tests.common import keys, setup_of

WRITES = {
    "set": lambda x, i, j: x.at[i, j].set(5),
    "add to a row": lambda x, i, j: x.at[i].add(jnp.arange(3)),
    "multiply a column": lambda x, i, j: x.at[:, j].multiply(2),
    "least, clipped": lambda x, i, j: x.at[i, j].min(-1, mode="clip"),
    "greatest of a slice": lambda x, i, j: x.at[i, 1:].max(7),
    "subtract": lambda x, i, j: x.at[i, j].subtract(1),
    "apply": lambda x, i, j: x.at[i, j].apply(jnp.negative),
    "several": lambda x, i, j: x.at[jnp.array([i, j, i]), 0].add(1),
    "in a branch": lambda x, i, j: lax.cond(i > j, lambda: x.at[i, j].add(3), lambda: x),
}

OPERATIONS = {
    "sort": lambda x: jnp.sort(x.ravel())[0],
    "top_k": lambda x: lax.top_k(x.ravel(), 2)[0][0],
    "solve": lambda x: jnp.linalg.solve(x + 99 * jnp.eye(len(x)), x[0])[0],
    "sum": lambda x: x.sum(),
    "sum by reduce": lambda x: lax.reduce(x, jnp.zeros((), x.dtype), lax.add, (0, 1)),
    "greatest": lambda x: greatest(x.ravel()),
    "count": lambda x: (x > 0.5).sum() + (x > 2).any(),
    "product": lambda x: (1 + x / 1e4).prod(),
    "variances of columns": lambda x: x.var(0)[0],
    "vector by vector": lambda x: x.ravel() @ x.ravel(),
    "outer product": lambda x: jnp.einsum("i,j->ij", x[0], x[1])[1, 2],
    "table by vector": lambda x: (jnp.stack([x, x], 1) @ x[0])[1, 1],
    "product of integers": lambda x: ((x > 0.5).astype(int) @ jnp.arange(len(x)))[0],
    "long cumsum": lambda x: x.ravel().cumsum()[-1] + lax.cummax(x.ravel())[-1],
    "choice": lambda x: jax.random.choice(jax.random.key(0), x.size, p=x.ravel()),
    "sums of rows": lambda x: x.sum(1)[0],
    "softmax": lambda x: jax.nn.softmax(x)[0, 0],
    "cumsum": lambda x: x.cumsum(0)[-1, 0],
    "matrix by vector": lambda x: (x @ x[0])[0],
    "matrix by matrix": lambda x: (x @ x)[0, 0],
    "batched product": lambda x: jnp.einsum("ij,ij->i", x, x)[0],
    "argmax": lambda x: x.argmax(1)[0],
    "bincount": lambda x: jnp.bincount(x.argmax(1), length=3)[0],
    "gamma": lambda x: jax.random.gamma(jax.random.key(0), 1 + x[0, 0] ** 2),
    "own vmap of kinf": lambda x: jax.vmap(ij.kinf, (0, None, None, None))(x, 1 + 0 * x[0], 1, 9)[
        0
    ],
}


@pytest.mark.parametrize("name", WRITES)
def test_a_scatter_keeps_its_meaning(name):
    """Indexes may be negative, or out of range."""
    places = np.random.default_rng(0).integers(-6, 6, (60, 2))

    def writes(table, places):
        return lax.scan(lambda x, ij: (y := WRITES[name](x, *ij), y), table, places)[1]

    inputs = jnp.arange(12.0).reshape(4, 3), places
    np.testing.assert_array_equal(jax.jit(lambda *x: for_cpu(writes, *x))(*inputs), writes(*inputs))


@pytest.mark.slow
@pytest.mark.versions
@pytest.mark.parametrize("name", OPERATIONS)
def test_any_operation_can_be_in_the_loop(name, double):
    """A library call inside one function would fail to compile, or abort the process."""

    def loop(table):
        return lax.fori_loop(0, 3, lambda i, x: x.at[i, 0].add(OPERATIONS[name](x) / 99), table)

    for size in 3, 7, 8, 45, 63, 64, 130:
        table = jax.random.uniform(keys(1)[0], (size, size))
        found = jax.jit(lambda x: for_cpu(loop, x))(table)
        np.testing.assert_allclose(found, jax.jit(loop)(table), rtol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x != "imed-rl-optimistic"))
        for x in [*ij.agents.AGENTS, "ucrl3:variant=noss"]
    ],
)
def test_our_agents_need_no_library_call_and_keep_64_bits(text, x64):
    mdp = ij.envs.random_mdp(1 if text == "imed" else 150, 30, successors=1, rewards="beta")
    mdp = ij.make_env("line-search-5") if "cycle" in text else mdp
    (agent,) = read_agents([text], mdp).values()

    def step(setup):
        run = setup.start(keys(1)[0])
        return setup.record(setup.step(setup.decide(run), run.noise(run.time)))

    program = jax.make_jaxpr(step)(setup_of(mdp, agent))
    assert [x.primitive for top in program.eqns for x in _within(top) if not _is_inline(x)] == []
    assert not re.search(r"\bf32\[", str(program))


def test_masked_is_a_branch():
    def change(state):
        table, other, number = state
        table = add(put(table, (1, ALL), jnp.ones(3)), (1, 2), number)
        return put(2 * other, (0, 0), get(table, (1, 2))), table, number + 1

    def in_place(state):
        swapped, table, number = change(state)
        return table, swapped, number

    state = jnp.zeros((2, 3)), jnp.arange(6.0).reshape(2, 3), jnp.float32(5)
    for function in change, in_place:
        found = jax.vmap(lambda when, f=function: masked(when, f, state))(jnp.array([True, False]))
        chex.assert_trees_all_equal(jax.tree.map(lambda x: x[0], found), function(state))
        chex.assert_trees_all_equal(jax.tree.map(lambda x: x[1], found), state)
