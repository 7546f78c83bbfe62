"""What a notebook shows."""

import jax

import imedrl_jax as ij
from tests.common import Fixed, keys


def test_a_bar_counts_the_steps(capsys):
    mdp = ij.envs.bandit([0.9, 0.5])
    part = ij.simulate(mdp, Fixed(0), 1000, 5, progress=True)
    assert "100%" in (shown := capsys.readouterr().err)
    assert "5.00k/5.00k" in shown
    ij.resume(part, 2000, progress=True)
    assert "10.0k/10.0k" in capsys.readouterr().err
    ij.sweep(mdp, {"a": Fixed(0), "b": Fixed(1)}, [0, 0.1], 1000, 5, progress=True)
    assert "20.0k/20.0k" in capsys.readouterr().err


def test_summaries():
    mdp, bandit = ij.make_env("four-room"), ij.envs.bandit([0.9, 0.5])
    assert repr(ij.simulate(bandit, Fixed(1), 1000, 3)) == (
        "Result(3 runs to T = 1,000, regret 400 ± 0)"
    )
    assert repr(ij.sweep(bandit, {"a": Fixed(1)}, [0, 0.1], 10, 2)).splitlines() == [
        "Sweep of 2 runs a cell to T = 10",
        "  agent (1): a",
        "  epsilon (2): 0, 0.1",
    ]
    print(repr(mdp), repr(ij.solve(mdp)))
    assert "20 states, 4 actions" in repr(mdp)
    assert f"gain {ij.solve(mdp).gain:.6g}" in repr(ij.solve(mdp))


def test_traced_and_batched_objects_print_briefly():
    shown = []

    def look(epsilon, key):
        mdp = ij.mix(ij.envs.bandit([0.9, 0.5]), epsilon)
        found = mdp, ij.solve(mdp), ij.run(mdp, Fixed(0), key, 10)
        shown.extend(map(repr, found))
        return found

    found = jax.jit(jax.vmap(look))(jax.numpy.array([0, 0.1]), keys(2))
    shown += [*map(repr, found), *map(repr, jax.tree.map(lambda x: x.shape, found))]
    assert [x.partition("(")[0] for x in shown] == ["MDP", "Solution", "Result"] * 3
    assert max(map(len, shown)) < 300
