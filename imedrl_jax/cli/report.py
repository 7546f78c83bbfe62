"""The folder that a command writes."""

import functools
import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from imedrl_jax.common.errors import InputError
from imedrl_jax.common.files import claim, refuse_existing, replacing
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.saving import autosaving
from imedrl_jax.experiments.storage import versions
from imedrl_jax.experiments.summary import summarise
from imedrl_jax.io.spreadsheets import write_csv

SWEEP_FILE = "sweep.npz"
_SETTINGS = "settings.json"


def file_name(label: str) -> str:
    """A label in characters that every file system takes."""
    return re.sub(r"[^\w.,=+-]", "_", label)


def runs_file(agent: str) -> str:
    return f"{file_name(agent)}.npz"


def _files_of(settings: Mapping[str, Any]) -> list[str]:
    """All that the command with these settings can write, besides the settings."""
    if "axes" in settings:
        runs, tables, pictures = [SWEEP_FILE], ["sweep"], ["sweep"]
    elif "agents" in settings:
        runs = list(map(runs_file, settings["agents"]))
        tables, pictures = ["regret"], ["regret", "exploration", "visits"]
    elif "runs" in settings:
        runs = [x for x in settings["runs"] if re.fullmatch(r"runs/[\w-]+/[\w-]+\.npz", x)]
        pictures = [f"figure-{number}" for number in range(2, 10)]
        tables = [*pictures, "table-1", "table-2"]
    else:
        return []
    return [*runs, *(f"{x}.csv" for x in tables), *(x for y in pictures for x in picture_names(y))]


class Report(ExitStack):
    """A folder, claimed before the work starts so that no run is wasted and none overwritten.

    It holds the files of one command only. Those of an earlier one go when the first new one comes.
    """

    def __init__(
        self, folder: Path | None, topic: str, settings: dict[str, Any], overwrite: bool
    ) -> None:
        """The folder is by default a new one, named after `topic`."""
        super().__init__()
        stamp = f"{file_name(topic)}-{datetime.now():%Y%m%d-%H%M%S-%f}"
        self.folder, self._overwrite = folder or Path("results", stamp), overwrite
        floats, platform = str(jnp.result_type(float)), jax.default_backend()
        self._settings = settings | {"floats": floats, "platform": platform, "versions": versions()}
        self._kept: Collection[str] = ()
        self._begun = self._failed = False

    def __enter__(self) -> "Report":
        with ExitStack() as stack:
            try:
                stack.enter_context(claim(self.folder / _SETTINGS))
            except OSError as error:
                raise InputError(
                    f"Cannot write in {self.folder} ({error.strerror}). Choose another --out."
                ) from None
            for name in () if self._overwrite else (_SETTINGS, *_files_of(self._settings)):
                refuse_existing(self.folder / name, "Choose another --out, or add --overwrite.")
            self.push(stack.pop_all())
        return self

    def check_none_dropped(self) -> None:
        """Refuse to resume if that would delete runs."""
        earlier = self._earlier_settings()
        agents = {runs_file(x): f" without --agent {x}" for x in earlier.get("agents", ())}
        for name in sorted({*_files_of(earlier)} - {*_files_of(self._settings)}):
            if name.endswith(".npz") and (self.folder / name).exists():
                reason = agents.get(name, f", whose {name} is another command's")
                raise InputError(f"Cannot resume {self.folder}{reason}.")

    def keep(self, names: Collection[str]) -> None:
        """These files hold runs that the command goes on from."""
        self._kept = names

    @contextmanager
    def saving(self, name: str, resumable: bool = True) -> Iterator[Callable[[Any], None]]:
        """A function that stores a result or a sweep. If the work is stopped, say how to go on."""
        with autosaving(self.folder / name, new=False) as autosave:
            assert autosave is not None
            try:
                yield functools.partial(autosave, first=self._begin)
            except (KeyboardInterrupt, SystemExit):
                if resumable:
                    advice = f"To go on, repeat the command with --out {self.folder} --resume"
                    print(advice, file=sys.stderr)
                raise
        self._failed |= autosave.unsaved is not None

    def announce(self, what: str, table: str = "text") -> None:
        """A table that is meant for a file has the standard output to itself."""
        if self._failed:
            raise InputError(f"Some runs could not be saved in {self.folder}: see the warnings.")
        print(f"{what} are in {self.folder}", file=sys.stdout if table == "text" else sys.stderr)

    def add_table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self._begin()
        write_csv(self.folder / name, header, rows, overwrite=True)

    def _earlier_settings(self) -> dict[str, Any]:
        """Empty unless a command wrote them, and they are whole."""
        try:
            settings = json.loads((self.folder / _SETTINGS).read_bytes())
            return settings if "imedrl_jax" in settings["versions"] else {}
        except (FileNotFoundError, LookupError, TypeError, ValueError):
            return {}

    def _begin(self) -> None:
        if self._begun:
            return
        for name in {*_files_of(self._earlier_settings()), *_files_of(self._settings)}:
            if name not in self._kept and (path := self.folder / name).parent.is_dir():
                with claim(path):
                    path.unlink(missing_ok=True)
        with replacing(self.folder / _SETTINGS, overwrite=True) as file:
            file.write(f"{json.dumps(self._settings, indent=2)}\n".encode())
        self._begun = True

    @contextmanager
    def picture(self, stem: str, size: tuple[float, float]) -> Iterator[Any]:
        """A figure to draw on, which is then written as `picture_names(stem)`."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        figure = Figure(figsize=size, layout="constrained")
        yield figure
        with rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
            for name in picture_names(stem):
                figure.savefig(self.folder / name, dpi=150)


def picture_names(stem: str) -> tuple[str, str]:
    return f"{stem}.png", f"{stem}.pdf"


def curve_rows(results: Mapping[str, Result], kind: str = "regret") -> Iterator[list[Any]]:
    """The label and the fields of `Summary`, for each result at each time."""
    for label, result in results.items():
        for time, *numbers in zip(*summarise(result, kind), strict=True):
            yield [label, time, *(float(f"{x:.7g}") for x in numbers)]
