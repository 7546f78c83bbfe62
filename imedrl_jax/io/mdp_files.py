"""`load_mdp` and `save_mdp`."""

import io
import math
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp

from imedrl_jax.common.errors import InputError, plain_name
from imedrl_jax.common.files import PathLike, replacing
from imedrl_jax.common.pytrees import nearly_same
from imedrl_jax.envs.grids import grid
from imedrl_jax.io import edge_list
from imedrl_jax.io.archive import reading, shape_of, write_archive
from imedrl_jax.io.csv_table import find_header
from imedrl_jax.io.mdp_arrays import mdp_arrays, stored_law
from imedrl_jax.io.outcomes import range_of_tables
from imedrl_jax.io.spreadsheets import write_csv
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.mdp.tables import check_size, make_mdp

FORMAT_VERSION = 2
MAX_TEXT_BYTES = 200_000_000

_ARRAYS = {
    "P": ("p", "t", "transitions", "transition"),
    "R": ("r", "rewards", "reward", "meanrewards"),
    "available": ("available",),
    "initial": ("initial",),
    "reward_range": ("rewardrange",),
}


def load_mdp(
    path: PathLike, *, rewards: str = "constant", reward_range: Any = None, initial: Any = None
) -> MDP:
    """Read an `.npz` archive, a CSV edge list or a text grid. docs/environments.md has the forms.

    Args:
        path: The file.
        rewards: "constant" takes rewards as they are. With "bernoulli", they are means.
        reward_range: By default the file's, else (0, 1) if that holds the rewards, else their own.
        initial: The first state or its distribution. By default the file's, else state 0.
    """
    path = Path(path)
    options = {"rewards": rewards, "reward_range": reward_range, "initial": initial}
    if path.suffix.lower() == ".npz" or zipfile.is_zipfile(path):
        with reading(path, "an archive of an MDP", FORMAT_VERSION) as archive:
            return _read_archive(path, archive, **options)
    try:
        return _read_text(path, options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def save_mdp(mdp: MDP, path: PathLike, *, overwrite: bool = False) -> None:
    """Write an MDP as `.npz`, `.csv` or `.txt`. A format that would lose part of it is refused."""
    mdp, suffix = as_mdp(mdp), Path(path).suffix.lower()
    if suffix == ".npz":
        arrays = mdp_arrays(mdp, whole=True) | ({"layout": mdp.layout} if mdp.layout else {})
        write_archive(path, {"format_version": FORMAT_VERSION} | arrays, overwrite)
    elif suffix == ".csv":
        rows = edge_list.edge_list_rows(mdp)
        write_csv(path, next(rows), rows, overwrite)
    elif suffix == ".txt":
        if not (mdp.layout and nearly_same(mdp, grid(mdp.layout))):
            raise InputError("Text holds only a grid with the default settings: save as .npz.")
        with replacing(path, overwrite) as file:
            file.write("".join(f"{row}\n" for row in mdp.layout).encode())
    else:
        raise InputError(f"The name {path} must end in .npz, .csv or .txt.")


def _read_archive(path: Path, archive: Any, rewards: str, reward_range: Any, initial: Any) -> MDP:
    names = {plain_name(name): name for name in archive}
    found = {ours: names[x] for ours, theirs in _ARRAYS.items() for x in theirs if x in names}
    for shape in (shape_of(archive, name) for name in found.values()):
        if len(shape) == 3:
            check_size(shape[-1], math.prod(shape) // max(shape[-1], 1) ** 2)
    tables = {name: archive[x] for name, x in found.items()}
    if "reward_law" in archive:
        law = stored_law(archive)
        tables |= {"rewards": law} if rewards == "constant" else {"R": law.mean, "rewards": rewards}
    elif {"P", "R"} <= set(tables):
        bounds = range_of_tables(tables["P"], tables["R"], tables.get("available"))
        tables = {"rewards": rewards, "reward_range": bounds} | tables
    else:
        raise InputError(
            f"{path} must hold arrays named P [S, A, S] and R [S, A], but has "
            f"{', '.join(list(archive)[:6]) or 'none'}. Save a spreadsheet as CSV."
        )
    given = {"reward_range": reward_range, "initial": initial}
    mdp = make_mdp(**tables | {name: x for name, x in given.items() if x is not None})
    if "reward_law" in archive and tables["P"].dtype == mdp.transitions.dtype:
        # Normalised a second time, a last bit could change, and with it a run.
        start = mdp.initial if initial is not None else jnp.asarray(tables["initial"])
        mdp = replace(mdp, transitions=jnp.asarray(tables["P"]), initial=start)
    return replace(mdp, layout=tuple(archive["layout"].tolist()) if "layout" in archive else None)


def _read_text(path: Path, options: dict[str, Any]) -> MDP:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"A text file may have {MAX_TEXT_BYTES / 1e6:g} MB at most. Use .npz.")
    if (text := from_bytes(data).best()) is None:
        raise InputError("This is neither text nor an .npz archive.")
    lines = list(io.StringIO(str(text), newline=None))
    header = find_header(lines, edge_list.COLUMNS)
    # The words of a grid's title can look like a part of a header.
    drawing = [] if header and "probability" in header.columns else _drawing(lines)
    if header and not drawing:
        return edge_list.read_edge_list(lines, header, **options)
    if not drawing:
        raise InputError(
            "There is neither a header with state, action, next state, probability and reward, "
            "nor a grid drawn with #, ., S and G."
        )
    return _read_grid(drawing, **options)


def _drawing(lines: list[str]) -> list[str]:
    """The rows of a grid, if there is one, with a blank for each line of a title above them.

    Cells may be separated as a spreadsheet saves them.
    """
    rows = [re.sub(r"""[\t\r\n,;"|]""", "", line) for line in lines]
    marks = [row.replace(" ", "") for row in rows]
    drawn = [bool(re.fullmatch("(?i)[#.SGXWFH]+", row)) for row in marks]
    if not any(drawn):
        return []

    def may_be_row(n: int) -> bool:
        """A mistyped row must not be dropped as a title."""
        known = len(re.findall("(?i)[#.SGXW]", marks[n]))
        return len(marks[n]) == len(marks[first]) or 2 * known > len(marks[n])

    first = drawn.index(True)
    first = min(filter(may_be_row, range(first + 1)))
    return [""] * first + rows[first:]


def _read_grid(rows: list[str], rewards: str, reward_range: Any, initial: Any) -> MDP:
    mdp = grid(rows)
    if (rewards, reward_range) == ("constant", None) and initial is None:
        return mdp
    options = {"reward_range": mdp.reward_range if reward_range is None else reward_range}
    options["initial"] = mdp.initial if initial is None else initial
    return replace(
        make_mdp(mdp.transitions, mdp.mean_rewards, rewards=rewards, **options), layout=mdp.layout
    )
