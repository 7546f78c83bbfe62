from imedrl_jax import envs, rewards
from imedrl_jax.divergence import kinf
from imedrl_jax.envs import make_env
from imedrl_jax.errors import InputError
from imedrl_jax.mdp import MDP, Task, Transition, mix
from imedrl_jax.planning import Solution, solve, value_iteration
from imedrl_jax.tables import make_mdp
from imedrl_jax.agents import IMEDRL, IMEDRL2022, make_agent
