import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import imedrl_jax as ij

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def text(page):
    return PAGES[page].read_text("utf-8")


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", text(page), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x not in ("README.md", "environments.md")))
        for x in sorted(filter(examples, PAGES))
    ],
)
def test_the_examples_run(page, scratch_folder):
    plt.switch_backend("agg")
    namespace = {"__name__": __name__}
    exec(examples(page), namespace)
    assert "ij" in namespace
    plt.close("all")


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path.name).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_every_name_is_documented():
    for names, page in [
        (ij.__all__, "reference.md"),
        (ij.agents.AGENTS, "agents.md"),
        (ij.envs.PRESETS, "environments.md"),
    ]:
        assert [name for name in names if not re.search(f"`{name}[`(]", text(page))] == []
