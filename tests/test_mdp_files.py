"""Users' MDPs: files as they are really saved."""

from pathlib import Path

import chex
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.io import mdp_files
from tests.common import case, masked_mdp, sparse_mdp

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
        ("0,0,0,1", "*0,0,0,1", r"Line 3: are '\*0' and '0' one state or two"),
        ("0.75", "", "Line 5: the reward is missing"),
        ("0.75", "#N/A", "Line 5: the reward '#N/A' is not a number"),
        ("0.75", "NaN", "Line 5: the reward 'NaN' is not a number"),
        ("0.75", "0,75", "Line 5: there are too many cells"),
        ("0.75", '"1,000"', "Line 5: the comma in '1,000' is ambiguous"),
        ("reward", "price", "Line 1: the header must name the column reward"),
        ("reward", "reward,cost", "Line 1: give a reward or a cost"),
        ("0.75", "inf", "Line 5: the reward inf is infinite"),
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
    with pytest.raises(ij.InputError, match=r"maze\.txt: Line 3 .*'O'"):
        load("Title\n\nS.O\n..G", "maze.txt")
    with pytest.raises(ij.InputError, match=r"Line 1 .*'O'"):
        load("OO.\nS.G", "maze.txt")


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


@pytest.mark.parametrize(
    ("name", "gain"),
    [
        ("terminated-column", 0.5),
        ("signed-names", 0.5),
        ("coordinate-names", 1),
        ("cost-column", -2),
    ],
)
def test_ordinary_edge_lists(name, gain):
    assert ij.solve(case(f"{name}.csv")).gain == gain


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("case-names.csv", "'A' and 'a' one state or two"),
        ("zero-padded-names.csv", "'1' and '01' one state or two"),
        ("idoutcome.csv", "2 models"),
        ("lake.txt", "from_gymnasium"),
    ],
)
def test_ambiguous_files(name, message):
    with pytest.raises(ij.InputError, match=message):
        case(name)


def test_spellings_are_apart_if_only_that_is_an_mdp():
    mdp = load("s,a,s',p,r\nAa,x,aa,1,1\nAa,X,Aa,1,0\naa,x,Aa,1,0")
    assert (mdp.available.shape, ij.solve(mdp).gain) == ((2, 2), 0.5)


@pytest.mark.parametrize(
    "header",
    [
        "s,a,sp,p,r",
        "s,a,s_prime,transition_probability,r",
        "source,a,target,p,r",
        "s,a,new_state,p,r",
    ],
)
def test_other_headers(header):
    chex.assert_trees_all_equal(load(header + CLEAN[CLEAN.index("\n") :]), load(CLEAN))


@pytest.mark.parametrize("heading", ["Done", "terminal"])
def test_an_ended_episode_needs_no_next_state(heading):
    assert ij.solve(load(f"s,a,s',p,r,{heading}\nx,go,y,1,0,\ny,go,end,1,1,TRUE")).gain == 0.5


def test_rows_that_start_with_a_hash():
    assert ij.solve(load("s,a,s',p,r\n#1,go,#2,1,0\n#2,go,#1,1,1\n# the end")).gain == 0.5
    chex.assert_trees_all_equal(load(f"{CLEAN}# 1,1,0,1,1\n#state,a,b,c,d"), load(CLEAN))
    with pytest.raises(ij.InputError, match="Line 6: is '#start' a comment or a name"):
        load(f"{CLEAN}#start,0,0,1,0")


def test_minus_infinity_bars_an_action():
    chex.assert_trees_all_equal(load(f"{CLEAN}1,1,0,1,-inf"), load(CLEAN))


@pytest.mark.parametrize("name", ["titled-grid", "x-walls", "spaces-grid"])
def test_ordinary_grids(name):
    assert case(f"{name}.txt").layout == ("#####", "#S.G#", "#####")


def test_a_top_row_is_not_taken_for_a_title():
    assert case("dropped-top-row.txt").layout[:2] == ("#####", "S....")
    assert load("www\nS G\n   \nww ", "maze.txt").layout == ("###", "S.G", "...", "##.")
    with pytest.raises(ij.InputError, match=r"Line 1 .*'O'"):
        load("ooo\nS.G", "maze.txt")
