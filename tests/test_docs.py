import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import imedrl_jax as ij
from tests.common import DATA

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
RELEASED = {f"{x.stem}.md": x.read_text("utf-8") for x in (DATA / "manual-0.2.0").iterdir()}


def text(page):
    return PAGES[page].read_text("utf-8")


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", text(page), re.DOTALL))


def names_after(program):
    plt.switch_backend("agg")
    exec(program, names := {"__name__": __name__})
    plt.close("all")
    return names


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x not in ("README.md", "environments.md")))
        for x in sorted(filter(examples, PAGES))
    ],
)
def test_the_examples_run(page, scratch_folder):
    assert "ij" in names_after(examples(page))


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(x for x in RELEASED if RELEASED[x] != examples(x)))
def test_so_do_those_of_an_earlier_manual(page, scratch_folder):
    assert "ij" in names_after(RELEASED[page])


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path.name).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


AGENTS = ["AGENTS", *(x.__name__ for x in ij.agents.AGENTS.values())]
BLOCKS = set(ij.agents.__all__) - {*ij.__all__, *AGENTS}


def test_every_name_is_documented():
    for names, page in [
        (ij.__all__, "reference.md"),
        (ij.agents.AGENTS, "agents.md"),
        (BLOCKS, "writing-agents.md"),
        (ij.envs.PRESETS, "environments.md"),
    ]:
        assert [name for name in names if not re.search(f"`{name}[`(]", text(page))] == []
