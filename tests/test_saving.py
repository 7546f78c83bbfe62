"""No work is lost: one writer at a time, and a save whatever stops a job."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import chex
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.experiments import job, storage
from tests.common import DATA, Fixed, imedrl, launch

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture
def mdp():
    return ij.make_env("river-swim-6")


def names(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.fixture
def other_writer():
    """Claims files in another process, which is then killed."""
    program = """
import sys
from imedrl_jax.common.files import replacing
with replacing(sys.argv[1], overwrite=True):
    print(flush=True)
    input()
"""
    processes = []

    def start(path):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(subprocess.Popen([sys.executable, "-c", program, path], **pipes))
        processes[-1].stdout.readline()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_a_file_has_one_writer_and_a_killed_one_leaves_nothing_for_good(mdp, other_writer):
    ij.simulate(mdp, ij.IMEDRL(), 10, 1, autosave="out/runs.npz")
    writer = other_writer("out/runs.npz")
    with pytest.raises(ij.InputError, match="Another job"):
        ij.resume("out/runs.npz", 2e9)
    writer.kill()
    writer.wait()
    assert len(names()) == 3
    ij.resume("out/runs.npz", 20)
    assert names() == ["runs.npz"]


def test_a_folder_has_one_command(other_writer):
    other_writer("out/settings.json")
    for command in "run river-swim-6 --overwrite", "sweep river-swim-6 --epsilon 0", "paper 2":
        shown = imedrl(f"{command} --out out")
        assert (shown.exit_code, "Another job" in shown.stderr) == (2, True)


def test_overwriting_leaves_only_the_new_commands_files():
    options = "--seeds 2 --horizon 20 --out out"
    imedrl(f"run river-swim-6 --agent oracle --agent imed-rl --visits {options}")
    Path("out/notes.csv").touch()
    assert "another command's" not in imedrl(f"run river-swim-6 {options} --overwrite").stderr
    assert names() == [
        "imed-rl.npz",
        "notes.csv",
        "regret.csv",
        "regret.pdf",
        "regret.png",
        "settings.json",
    ]
    assert "imed-rl" in imedrl(f"sweep river-swim-6 --epsilon 0 {options} --resume").stderr
    assert "imed-rl.npz" in names()


@pytest.mark.parametrize("flags", ["--resume", "--overwrite --resume"])
def test_an_interrupted_overwrite_can_be_resumed(flags, mdp, monkeypatch):
    command = "run river-swim-6 --agent imed-rl --agent oracle --seeds 2 --out out --horizon"
    imedrl(f"{command} 20")
    with monkeypatch.context() as patch:
        patch.setattr(job, "check_termination", lambda: signal.raise_signal(signal.SIGINT))
        assert imedrl(f"{command} 1e6 --key 1 --overwrite").exit_code == 130
    assert names() == ["imed-rl.npz", "settings.json"]
    assert imedrl(f"{command} 1e6 --key 1 {flags}").exit_code == 0
    whole = ij.simulate(mdp, ij.IMEDRL(), 1e6, 2, key=1)
    chex.assert_trees_all_equal(ij.load_result("out/imed-rl.npz"), whole)


def test_overwrite_with_resume_starts_another_experiment_afresh():
    for key in 0, 1:
        shown = imedrl(
            f"run nasty --agent oracle --horizon 9 --out out --key {key} --overwrite --resume"
        )
        assert (shown.exit_code, json.loads(Path("out/settings.json").read_text())["key"]) == (
            0,
            key,
        )


@pytest.fixture
def full_disk(monkeypatch, tmp_path):
    """The folder `out` takes no archive."""
    write = storage.write_archive

    def refuse(path, *others):
        if Path(path).parent.name == "out":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, *others)

    monkeypatch.setattr(storage, "write_archive", refuse)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.usefixtures("full_disk")
def test_a_failed_save_keeps_the_result(mdp):
    with pytest.warns(RuntimeWarning, match="No space left|They are in") as caught:
        result = ij.simulate(mdp, ij.IMEDRL(), 100, 2, autosave="out/runs.npz")
    assert not result.status.any()
    chex.assert_trees_all_equal(ij.load_result(str(caught[-1].message).split()[-1][:-1]), result)


@pytest.mark.usefixtures("full_disk")
@pytest.mark.filterwarnings("always::RuntimeWarning")
def test_a_command_that_cannot_save_prints_its_table_and_fails():
    shown = imedrl("run river-swim-6 --seeds 2 --horizon 20 --out out")
    assert (shown.exit_code, "mean" in shown.stdout, "They are in" in shown.stderr) == (
        2,
        True,
        True,
    )


def test_a_place_that_cannot_be_written_is_refused_before_the_work(mdp):
    ij.simulate(mdp, ij.IMEDRL(), 10, 1, autosave="runs.npz")
    with pytest.raises(OSError, match=r"runs\.npz"):
        ij.resume("runs.npz", 2e9, autosave="runs.npz/longer.npz")
    Path(".runs.npz.lock").mkdir()
    with pytest.raises(OSError, match=r"runs\.npz"):
        ij.resume("runs.npz", 2e9)


@pytest.mark.parametrize("how", [ZeroDivisionError, SystemExit])
def test_any_exception_and_sigterm_save(how, mdp):
    def stop(steps):
        if steps:
            signal.raise_signal(signal.SIGTERM) if how is SystemExit else 1 / 0

    with pytest.raises(how):
        ij.simulate(mdp, ij.IMEDRL(), 2e9, 2, autosave="runs.npz", progress=stop)
    assert ij.load_result("runs.npz").counts.sum() > 0
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_sweep_refuses_any_cell_before_it_starts():
    line = ij.make_env("line-search-5")
    agents, steps = {"first": Fixed(0), "second": ij.agents.UCycle()}, []
    with pytest.raises(ij.InputError, match=r"epsilon 0\.1: The MDP is not deterministic"):
        ij.sweep(line, agents, [0, 0.1], 2e9, progress=steps.append)
    assert steps == []


def test_runs_of_format_2_are_repeated_and_their_file_is_kept(mdp):
    shutil.copy(DATA / "result-format-2.npz", "sweep.npz")
    stored = ij.load_result("sweep.npz")
    stored.runs["imed-rl"].regret[...] = -1  # as a wrong gap would have left it
    stored.save("sweep.npz", overwrite=True)
    before = Path("sweep.npz").read_bytes()
    ij.resume("sweep.npz", 200, checkpoints=[])
    recipe = stored.runs["imed-rl"].recipe
    whole = ij.sweep(
        mdp, {"imed-rl": ij.IMEDRL()}, [0, 0.1], 200, 2, recipe.key, checkpoints=[10, 100]
    )
    chex.assert_trees_all_equal(ij.load_result("sweep.npz").runs, whole.runs)
    assert Path("sweep.edition-1.npz").read_bytes() == before


def test_a_folder_of_format_2_is_resumed(mdp):
    shutil.copytree(DATA / "folder-format-2", "out")
    command = "run river-swim-6 --seeds 2 --horizon 50 --out out --resume --epsilon"
    assert "setting for MDP" in imedrl(f"{command} 0.31").stderr
    assert imedrl(f"{command} 0.3").exit_code == 0
    whole = ij.simulate(ij.mix(mdp, 0.3), ij.IMEDRL(), 50, 2)
    np.testing.assert_array_equal(ij.load_result("out/imed-rl.npz").counts, whole.counts)
    assert "imed-rl.edition-1.npz" in names()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_killed_command_goes_on_from_its_checkpoint(how, code, mdp):
    command = "run river-swim-6 --seeds 4 --horizon 3e7 --out out"
    with launch(command, "job._SAVE_SECONDS = 0.5") as process:
        while not Path("out/imed-rl.npz").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(how)
    part = ij.load_result("out/imed-rl.npz")
    assert (process.returncode, (part.status == ij.Status.UNFINISHED).any()) == (code, True)
    assert part.counts.sum() > 0
    assert imedrl(f"{command} --resume").exit_code == 0
    whole = ij.simulate(mdp, ij.IMEDRL(), 3e7, 4)
    np.testing.assert_array_equal(ij.load_result("out/imed-rl.npz").regret, whole.regret)
    assert not list(Path("out").glob(".*"))
