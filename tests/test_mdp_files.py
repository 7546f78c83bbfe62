"""Users' MDPs: files as they are really saved, and other libraries' formats."""

import subprocess
import sys
from pathlib import Path

import chex
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import sparse

import imedrl_jax as ij
from imedrl_jax.io import mdp_files
from tests.common import keys, masked_mdp, sparse_mdp

pytestmark = pytest.mark.usefixtures("scratch_folder")

CLEAN = """state,action,next_state,probability,reward
0,0,0,1,0.25
0,1,0,0.5,0
0,1,1,0.5,0
1,0,0,1,0.75
"""


def load(text, name="mdp.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return ij.load_mdp(name)


def test_a_clean_edge_list():
    mdp = load(CLEAN)
    assert mdp.transitions[0].tolist() == [[1, 0], [0.5, 0.5]]
    assert mdp.mean_rewards.tolist() == [[0.25, 0], [0.75, 0]]
    assert mdp.available.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace(",", "   "),
        "Mon modèle,,,,\n,,,,\n" + CLEAN.replace("\n", "\n\n") + ",,,,\n# fin\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";\n"),
        CLEAN.replace("0.5", "50%").replace("0.25", "1/4").replace("0.75", '"7.5E-01"'),
        CLEAN.replace("state,action,next_state", "idstatefrom,idaction,idstateto"),
        CLEAN.replace("0,0,0,1,0.25\n", "0,0,0,0.5,0.25\n0.0,0.0,0.0,0.5,0.25\n"),
        "r,note,S',p,A,S\n.75,x,1,1,1,2\n0,,2,.5,2,1\n0,,1,.5,2,1\n.25,y,1,1,1,1\n",
        "From,Action,To,Prob,Reward (€)\nLow,wait,low,1,.25\nlow,go,Low,.5,0\nlow,go,High,.5,0\n"
        "high,Wait,low,1,.75",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_edge_lists_as_people_save_them(text, encoding):
    chex.assert_trees_all_equal(load(text, encoding=encoding), load(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0,1,1,0.5", "0,1,1,0.7", "Line 3: the probabilities of state 0, action 1 sum to 1.2"),
        ("0,1,1,0.5", "0,1,1,-0.5", r"Line 4: the probability -0.5 is not in \[0, 1\]"),
        ("0,1,1,", "0,1,2,", "Line 4: the next_state 2 has no rows"),
        ("0,0,0,1", "*0,0,0,1", r"Line 2: nothing leads to the state '\*0'; is it '0'"),
        ("0.75", "", "Line 5: the reward is missing"),
        ("0.75", "#N/A", "Line 5: the reward '#N/A' is not a number"),
        ("0.75", "NaN", "Line 5: the reward 'NaN' is not a number"),
        ("0.75", "0,75", "Line 5: there are too many cells"),
        ("0.75", '"1,000"', "Line 5: the comma in '1,000' is ambiguous"),
        ("reward", "cost", "Line 1: the header must name the column reward"),
        ("reward", "reward,r", "column reward once"),
        (CLEAN.partition("\n")[2], "", "no rows"),
        (CLEAN.partition("\n")[0], "", "neither a header"),
        (CLEAN, "", "neither a header"),
    ],
)
def test_faults_name_the_line_and_the_cause(old, new, message):
    with pytest.raises(ij.InputError, match=message):
        load(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    "text",
    ["S.#\n..G\n", "My maze\r\n\r\ns . #\r\n. . g", "S;.;#\n.;.;G\n;;\n", '"S",".","#"\n.,.,G'],
)
def test_grids_as_people_save_them(text):
    chex.assert_trees_all_equal(load(text, "maze.txt"), ij.envs.grid(["S.#", "..G"]))


def test_a_fault_in_a_grid_names_its_line():
    with pytest.raises(ij.InputError, match=r"maze\.txt: Line 3 .*'X'"):
        load("Title\n\nS.X\n..G", "maze.txt")
    with pytest.raises(ij.InputError, match=r"Line 1 .*'X'"):
        load("XX.\nS.G", "maze.txt")


def test_limits(monkeypatch):
    with pytest.raises(ij.InputError, match="too many"):
        load(CLEAN.partition("\n")[0] + "".join(f"\n{s},0,0,1,0" for s in range(5000)))
    monkeypatch.setattr(mdp_files, "MAX_TEXT_BYTES", 50)
    with pytest.raises(ij.InputError, match="MB at most"):
        load(CLEAN)


@pytest.mark.parametrize(
    ("build", "suffixes"),
    [
        (lambda: ij.make_env("four-room"), "npz csv txt"),
        (lambda: ij.make_env("four-room", epsilon=0.1), "npz csv"),
        (lambda: ij.make_env("grid-8x8"), "npz"),
        (sparse_mdp, "npz csv"),
        (
            lambda: ij.make_mdp(
                [[[0, 1]], [[1, 0]]], [[-3], [2]], reward_range=(-np.inf, 5), initial=[0.2, 0.8]
            ),
            "npz csv",
        ),
    ],
)
def test_a_saved_mdp_comes_back_whole_or_is_refused(build, suffixes):
    mdp = build()
    for suffix in "npz", "csv", "txt":
        if suffix not in suffixes:
            with pytest.raises(ij.InputError, match=r"save as \.npz"):
                ij.save_mdp(mdp, f"mdp.{suffix}")
            continue
        ij.save_mdp(mdp, f"mdp.{suffix}")
        back = ij.load_mdp(f"mdp.{suffix}")
        for name in "transitions", "mean_rewards", "initial", "available", "reward_range":
            np.testing.assert_allclose(getattr(back, name), getattr(mdp, name), rtol=1e-6)
        assert back.layout == (None if suffix == "csv" else mdp.layout)
    chex.assert_trees_all_equal(ij.load_mdp("mdp.npz"), mdp)
    with pytest.raises(ij.InputError, match="overwrite"):
        ij.save_mdp(mdp, "mdp.npz")


def test_archives():
    stored = ij.load_mdp(Path(__file__).resolve().parent / "data" / "mdp-format-1.npz")
    chex.assert_trees_all_equal(stored, masked_mdp())
    np.savez("own.npz", Transitions=np.ones((1, 2, 1)), r=[[3, 7]])
    assert ij.load_mdp("own.npz").reward_range == (3, 7)
    np.savez("other.npz", x=1)
    np.savez("pickled.npz", P=np.array([{}]), R=1)
    for name, message in ("other", "arrays named P"), ("pickled", "damaged"):
        with pytest.raises(ij.InputError, match=message):
            ij.load_mdp(f"{name}.npz")


def test_the_axis_order_of_pymdptoolbox():
    P, R = np.array([[[1, 0], [0, 1]], [[0.5, 0.5], [0.25, 0.75]]]), np.array([[0.1, 0], [0.2, 1]])
    by_next_state = np.repeat(R.T[..., None], 2, -1)
    matrices = [[sparse.csr_matrix(x) for x in table] for table in (P, by_next_state)]
    for tables in (P, R), (matrices[0], R), (P, by_next_state), matrices:
        assert ij.solve(ij.from_mdptoolbox(*tables)).gain == pytest.approx(2 / 3)
    assert ij.from_mdptoolbox(P, [1, 4]).mean_rewards.tolist() == [[1, 1], [4, 4]]
    with pytest.raises(ij.InputError, match="from_mdptoolbox"):
        ij.make_mdp(np.full((2, 3, 3), 1 / 3), np.zeros((3, 2)))


def test_gymnasiums_tables(x64):
    lake = ij.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    assert ij.solve(lake).gain == pytest.approx(0.017973856209, abs=1e-11)
    taxi = ij.from_gymnasium(gymnasium.make("Taxi-v4"))
    assert ij.solve(taxi).gain == pytest.approx(0.606732976282, abs=1e-11)
    links = sparse.csr_array(np.asarray(taxi.transitions).sum(1))
    reachable = sparse.csgraph.breadth_first_order(links, int(taxi.initial.argmax()))[0]
    assert (taxi.reward_range, len(reachable)) == ((-10, 20), 400)
    with pytest.raises(ij.InputError, match="no table P"):
        ij.from_gymnasium(gymnasium.make("CartPole-v1"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:[^.]*planner reached its limit")
def test_imed_rl_learns_frozen_lake():
    lake = ij.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    regret = ij.simulate(lake, ij.IMEDRL(), 1e6, 16, checkpoints=[5e5]).regret
    assert np.diff(regret).mean() / 5e5 < 0.02 * ij.solve(lake).gain


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_taxi_fits_in_memory():
    program = """
import re, gymnasium, imedrl_jax as ij
ij.simulate(ij.from_gymnasium(gymnasium.make("Taxi-v4")), ij.IMEDRL(), 2000, 32)
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 2_000_000


def test_our_mdps_as_gymnasium_environments():
    check_env(ij.to_gymnasium(sparse_mdp()), skip_render_check=True)
    env = ij.to_gymnasium(masked_mdp())
    env.reset(seed=0)
    state, _, _, _, info = env.step(1)
    assert (state, info["action_mask"].tolist()) == (1, [1, 0])
    assert env.step(1)[:4] == (1, 0, False, False)
    assert env.step(0)[:2] == (0, pytest.approx(0.6))


@pytest.mark.gymnax
def test_our_mdps_as_gymnax_environments():
    pytest.importorskip("gymnax")
    env, params = ij.to_gymnax(ij.make_env("river-swim-6"))

    def swim(key):
        _, state = env.reset(key, params)
        position, _, _, terminated, truncated, _ = env.step(key, state, 0, params)
        return position, terminated | truncated

    positions, ended = jax.vmap(swim)(keys(4000))
    assert (positions.mean(), ended.any()) == (pytest.approx(0.4, abs=0.03), False)
    assert env.observation_space(params).n == 6
