import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import imedrl_jax as ij
from tests.common import imedrl, launch

pytestmark = pytest.mark.usefixtures("scratch_folder")


def test_run_prints_and_writes_what_simulate_gives():
    shown = imedrl(
        "run river-swim-6 --seeds 8 --horizon 1e3 --key 3 --epsilon 1e-3 --out out "
        "--agent imed-rl --agent IMED_RL_2022"
    )
    expected = ij.simulate(ij.make_env("river-swim-6", epsilon=1e-3), ij.IMEDRL(), 1000, 8, 3)
    final = expected.regret[:, -1].astype(float)
    assert shown.exit_code == 0
    assert f"{final.mean():.2f}" in shown.stdout
    np.testing.assert_array_equal(ij.load_result("out/imed-rl.npz").regret, expected.regret)
    rows = list(csv.DictReader(Path("out/regret.csv").read_text().splitlines()))
    last = rows[len(expected.times) - 1]
    assert (last["agent"], last["time"], rows[-1]["agent"]) == ("imed-rl", "1000", "imed-rl-2022")
    assert float(last["quantile_90"]) == pytest.approx(np.quantile(final, 0.9))
    assert float(last["standard_error"]) == pytest.approx(final.std(ddof=1) / 8**0.5)
    assert json.loads(Path("out/settings.json").read_text())["key"] == 3
    assert imread("out/regret.png").std() > 0


def test_results_are_not_overwritten_unless_asked():
    command = "run river-swim-6 --seeds 1 --out out --horizon"
    assert imedrl(f"{command} 10").exit_code == 0
    refused = imedrl(f"{command} 20")
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (2, True)
    assert ij.load_result("out/imed-rl.npz").times[-1] == 10
    assert imedrl(f"{command} 20 --overwrite").exit_code == 0
    assert ij.load_result("out/imed-rl.npz").times[-1] == 20


def test_without_out_the_results_are_kept_too():
    assert imedrl("run river-swim-6 --seeds 1 --horizon 10 --x64").exit_code == 0
    (path,) = Path("results").glob("river-swim-6-*/imed-rl.npz")
    assert ij.load_result(path).regret.dtype == np.float64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("river-swim6x", "Did you mean 'river-swim-6'"),
        ("nasty --agent imed-lr", "Did you mean 'imed-rl'"),
        ("nasty --agent psrl --agent imed", "for bandits"),
        ("nasty --seeds 0", "--seeds must be between"),
        ("nasty --seeds 1e9", "GB of memory"),
        ("nasty --horizon 1e12", "2,000,000,000"),
        ("nasty --horizon nan", "whole number"),
        ("nasty --epsilon 2", "in [0, 1]"),
        ("nasty --out file", "Choose another --out"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    Path("file").touch()
    shown = imedrl(f"run {arguments}")
    assert shown.exit_code == 2
    assert message in shown.stderr.splitlines()[-1]


def test_agents_with_parameters_and_pictures():
    command = "run river-swim-6 --horizon 300 --seeds 4 --out out --log-x --visits"
    assert imedrl(f"{command} --agent q-learning --agent q-learning:discount=.5").exit_code == 0
    expected = ij.simulate(ij.make_env("river-swim-6"), ij.agents.QLearning(discount=0.5), 300, 4)
    stored = ij.load_result("out/q-learning_discount=0.5.npz")
    np.testing.assert_array_equal(stored.counts, expected.counts)
    assert Path("out/regret.pdf").read_bytes().startswith(b"%PDF")
    assert imread("out/visits.png").std() > 0


@pytest.mark.slow
def test_analyze_prints_what_applies():
    found = json.loads(imedrl("analyze river-swim-6 --epsilon 1e-3 --json").stdout)
    assert (found["ergodic"], found["deterministic"]) == (True, False)
    assert found["lower_bounds"]["Proposition 2"]["constant"] == pytest.approx(45.21344503)
    assert found["lower_bounds"]["Eq. 9"]["constant"] == pytest.approx(39.60694226)
    plain = imedrl("analyze river-swim-6").stdout
    assert all(text in plain for text in ("13.8776", "No lower bound applies"))
    assert "Corollary 2" in imedrl("analyze state-rewards-5").stdout


def test_a_run_is_set_against_the_bound_that_applies():
    assert imedrl("run line-search-5 --agent imed-cycles --seeds 4 --out out").exit_code == 0
    assert imread("out/exploration.png").std() > 0


def test_list_describes_everything():
    listing = imedrl("list").stdout
    assert all(name in listing for name in [*ij.agents.AGENTS, *ij.envs.PRESETS, "prior=1.0"])
    assert "Dirichlet weight" in imedrl("list PSRL").stdout
    assert "Did you mean 'tsde'" in imedrl("list tdse").stderr


@pytest.mark.slow
def test_paper_writes_figures_tables_and_runs():
    shown = imedrl("paper Figure 6 table-2 --quick --seeds 3 --out out")
    assert shown.exit_code == 0
    names = {path.name for path in Path("out").glob("*.*")}
    assert names == {"figure-6.csv", "figure-6.pdf", "figure-6.png", "table-2.csv", "settings.json"}
    rows = list(csv.DictReader(Path("out/figure-6.csv").read_text().splitlines()))
    finals = {row["agent"]: float(row["mean"]) for row in rows}
    assert list(finals) == ["imed-rl", "imed-rl-2022", "psrl", "ucrl3", "q-learning"]
    runs = ij.load_result("out/runs/grid-8x8/psrl.npz")
    assert finals["psrl"] == pytest.approx(runs.reward_regret[:, -1].mean())
    assert "--overwrite" in imedrl("paper 6 --out out").stderr


@pytest.mark.parametrize("item", ["1", "10", "table-3", "all"])
def test_paper_names_its_figures(item):
    assert "Choose from 2 to 9" in imedrl(f"paper 2 {item}").stderr


def test_sweep_prints_and_writes_its_cells():
    shown = imedrl(
        "sweep river-swim-6 --epsilon 0,1e-3:1e-1:3 --seeds 4 --horizon 300 --table csv --out out"
    )
    rows = list(csv.DictReader(shown.stdout.splitlines()))
    assert [float(row["epsilon"]) for row in rows] == [0, 1e-3, 1e-2, 1e-1]
    expected = ij.simulate(ij.make_env("river-swim-6", epsilon=0.01), ij.IMEDRL(), 300, 4).regret
    np.testing.assert_array_equal(
        ij.load_result("out/sweep.npz").sel(epsilon=0.01).regret, expected
    )
    assert float(rows[2]["mean"]) == pytest.approx(expected[:, -1].mean())
    assert imread("out/sweep.png").std() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing to sweep"),
        ("--epsilon 0:1:5", "positive ends"),
        ("--epsilon 0.1,0.1", "different numbers"),
        ("--epsilon 2", "in [0, 1]"),
        ("--vary prior", "NAME=VALUES"),
        ("--vary delta=0.1", "Unknown numeric parameter"),
        ("--agent psrl --vary prior=1,0", "above 0"),
        ("four-room", "differs from MDP river-swim-6"),
        ("--epsilon 0 --hosts 2", "--coordinator"),
        ("--epsilon 0 --resume", "--out folder"),
    ],
)
def test_bad_sweeps_get_one_line(arguments, message):
    shown = imedrl(f"sweep river-swim-6 {arguments}")
    assert (shown.exit_code, message in shown.stderr) == (2, True)
    assert not Path("results").exists()


def test_a_file_stands_for_env():
    ij.save_mdp(ij.make_env("river-swim-6"), "river.csv")
    assert "13.8776" in imedrl("analyze river.csv").stdout
    assert imedrl("run river.csv --seeds 2 --horizon 50 --out out").exit_code == 0
    assert "No such file" in imedrl("run lake.csv").stderr


def test_resume_extends_a_run_and_refuses_other_settings():
    command = "run river-swim-6 --seeds 4 --out out --horizon"
    imedrl(f"{command} 400")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    for change, message in [
        ("1000 --key 1", "key"),
        ("1000 --seeds 5", "seeds"),
        ("1000 --epsilon 0.1", "MDP"),
        ("1000 --x64", "x64"),
        ("1000 --agent psrl", "--agent imed-rl"),
        ("300", "between 400"),
    ]:
        assert message in imedrl(f"{command} {change} --resume").stderr
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}
    assert imedrl(f"{command} 1000 --resume").exit_code == 0
    whole = ij.simulate(ij.make_env("river-swim-6"), ij.IMEDRL(), 1000, 4)
    np.testing.assert_array_equal(ij.load_result("out/imed-rl.npz").counts, whole.counts)


def test_output_that_is_not_unicode(capfdbinary):
    assert launch("list ucrl2", PYTHONIOENCODING="cp1252").wait() == 0
    assert b"reward_radius" in capfdbinary.readouterr().out


def test_help_does_not_load_jax():
    program = "import sys, imedrl_jax.cli; print('jax' in sys.modules, 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False"] * 2
