"""The folder that a command writes."""

import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from imedrl_jax.errors import InputError
from imedrl_jax.experiments.summary import summarise
from imedrl_jax.io.archive import replacing
from imedrl_jax.io.spreadsheets import write_csv
from imedrl_jax.simulation import Result

_SETTINGS = "settings.json"


def file_name(label: str) -> str:
    """A label in characters that every file system takes."""
    return re.sub(r"[^\w.,=+-]", "_", label)


class Report:
    """A folder, claimed before the work starts so that no run is wasted and none overwritten."""

    def __init__(
        self,
        folder: Path | None,
        topic: str,
        names: Iterable[str],
        settings: dict[str, Any],
        overwrite: bool,
    ) -> None:
        """Claim the files `names`. The folder is by default a new one, named after `topic`."""
        stamp = f"{file_name(topic)}-{datetime.now():%Y%m%d-%H%M%S-%f}"
        self.folder = folder or Path("results", stamp)
        self._settings = settings | {
            "floats": str(jnp.result_type(float)),
            "platform": jax.default_backend(),
            "versions": {package: version(package) for package in ("imedrl_jax", "jax")},
        }
        for name in (_SETTINGS, *names):
            if (path := self.folder / name).exists() and not overwrite:
                raise InputError(f"{path} exists. Choose another --out, or add --overwrite.")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(
                f"Cannot write in {self.folder} ({error.strerror}). Choose another --out."
            ) from None

    def add_runs(self, name: str, result: Any) -> None:
        """Store a result or a sweep at once, so that it outlasts an interruption."""
        result.save(self.folder / name, overwrite=True)
        with replacing(self.folder / _SETTINGS, overwrite=True) as file:
            file.write(f"{json.dumps(self._settings, indent=2)}\n".encode())

    def earlier_settings(self) -> dict[str, Any]:
        path = self.folder / _SETTINGS
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (TypeError, ValueError):
            raise InputError(f"{path} is damaged: delete it.") from None

    @contextmanager
    def resumable(self) -> Iterator[None]:
        """On Ctrl-C, say how to go on."""
        try:
            yield
        except KeyboardInterrupt:
            print(
                f"To go on, repeat the command with --out {self.folder} --resume", file=sys.stderr
            )
            raise

    def announce(self, what: str, table: str = "text") -> None:
        """A table that is meant for a file has the standard output to itself."""
        print(f"{what} are in {self.folder}", file=sys.stdout if table == "text" else sys.stderr)

    def add_table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        write_csv(self.folder / name, header, rows, overwrite=True)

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
