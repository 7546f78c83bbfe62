"""`imedrl list`."""

import inspect
import textwrap

from imedrl_jax.agents import AGENTS, make_agent
from imedrl_jax.agents.parameters import parameters_of
from imedrl_jax.cli.agent_text import show_value
from imedrl_jax.cli.console import print_table
from imedrl_jax.common.errors import canonical_name
from imedrl_jax.envs import PRESETS


def describe(topic: str | None) -> None:
    """Describe everything, the agents, the environments, or one of either."""
    if topic is not None:
        topic = canonical_name(topic, ["agents", "environments", *AGENTS, *PRESETS], "name")
    if topic in AGENTS:
        _describe_agent(topic)
    if topic in (None, "agents"):
        _list_agents()
    if topic in (None, "environments", *PRESETS):
        _list_environments([topic] if topic in PRESETS else list(PRESETS))


def _about(name: str) -> str:
    return inspect.getdoc(AGENTS[name]) or ""


def _describe_agent(name: str) -> None:
    print(f"{name}\n\n{textwrap.indent(_about(name), '  ')}\n")
    rows = [(x.name, show_value(x.value), x.meaning) for x in parameters_of(make_agent(name))]
    if rows:
        title = f'Parameters, as in --agent "{name}:{rows[0][0]}={rows[0][1]}"'
        print_table(title, ["parameter", "default", "meaning"], rows, labels=3)


def _list_agents() -> None:
    print("Agents. `imedrl list NAME` explains one and its parameters.\n")
    for name in AGENTS:
        defaults = " ".join(
            f"{x.name}={show_value(x.value)}" for x in parameters_of(make_agent(name))
        )
        print(name)
        for text in filter(None, (_about(name).partition("\n")[0], defaults)):
            print(textwrap.indent(textwrap.fill(text, 76), "    "))
    print()


def _list_environments(names: list[str]) -> None:
    rows = [
        (name, PRESETS[name].description, *map(str, PRESETS[name]().available.shape))
        for name in names
    ]
    print_table("Environments", ["name", "description", "states", "actions"], rows, labels=2)
