from . import agents as agents, envs as envs, rewards as rewards
from .agents import (
    IMEDRL as IMEDRL,
    IMEDRL2022 as IMEDRL2022,
    Agent as Agent,
    UniformPrior as UniformPrior,
    make_agent as make_agent,
    task_for as task_for,
)
from .bounds import (
    Analysis as Analysis,
    DeterministicBound as DeterministicBound,
    LowerBound as LowerBound,
    analyze as analyze,
    deterministic_lower_bound as deterministic_lower_bound,
    harden as harden,
    lower_bound as lower_bound,
)
from .common.errors import InputError as InputError
from .drivers.status import Status as Status
from .envs import make_env as make_env
from .experiments.checking import check_agent as check_agent
from .experiments.embedding import run as run
from .experiments.grid import Sweep as Sweep, load_result as load_result
from .experiments.result import Result as Result
from .experiments.resuming import resume as resume
from .experiments.simulating import simulate as simulate, sweep as sweep
from .experiments.summary import compare as compare, summarise as summarise
from .experiments.summary_table import summary_table as summary_table
from .io.mdp_files import load_mdp as load_mdp, save_mdp as save_mdp
from .io.toolboxes import (
    from_gymnasium as from_gymnasium,
    from_mdptoolbox as from_mdptoolbox,
    to_gymnasium as to_gymnasium,
    to_gymnax as to_gymnax,
)
from .mdp import MDP as MDP, Task as Task, Transition as Transition, mix as mix
from .mdp.tables import make_mdp as make_mdp
from .numerics.divergence import kinf as kinf
from .planning import Solution as Solution, solve as solve, value_iteration as value_iteration
from .plotting import (
    plot_exploration as plot_exploration,
    plot_heatmap as plot_heatmap,
    plot_policy as plot_policy,
    plot_regret as plot_regret,
    plot_sweep as plot_sweep,
)
