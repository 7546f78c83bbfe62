"""Print the tables of docs/performance.md. Needs Linux, to pin cores, and the peer.

pip install --no-deps statisticalrl-learners==2.2507 six
python scripts/benchmark.py [SECTION ...]
"""

import importlib.util
import platform
import sys
from typing import Annotated

import jax
import typer
from benchmarks import bounds, devices, interfaces, kernels, learners, own_agents, sizes

SECTIONS = {
    "accelerator": kernels.accelerator,
    "fused": kernels.on_a_cpu,
    "nvrtc": kernels.nvrtc,
    "imed-rl": learners.imed_rl,
    "agents": learners.agents,
    "own-agents": own_agents.own_agents,
    "cores": devices.cores,
    "interfaces": interfaces.interfaces,
    "compilation": interfaces.compilation,
    "sizes": sizes.sizes,
    "bounds": bounds.bounds,
}
WITH_PEER = {"imed-rl", "agents", "cores"}


def main(
    sections: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(SECTIONS)}. By default all.")
    ] = None,
) -> None:
    """Time the library, beside its peer where there is one."""
    sections = sections or list(SECTIONS)
    if unknown := set(sections) - set(SECTIONS):
        sys.exit(f"There is no section {unknown.pop()}. Choose from: {', '.join(SECTIONS)}.")
    print(f"JAX {jax.__version__}, Python {platform.python_version()}, {platform.machine()}")
    for section in sections:
        if section in WITH_PEER and importlib.util.find_spec("statisticalrl_learners") is None:
            sys.exit("Install the peer: pip install --no-deps statisticalrl-learners==2.2507 six")
        SECTIONS[section]()


if __name__ == "__main__":
    typer.run(main)
