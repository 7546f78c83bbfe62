"""Policy iteration in 300 digits, and MDPs that are unlike the presets."""

from decimal import Decimal, localcontext

import numpy as np

import imedrl_jax as ij


def solve(mdp):
    """Each state's gain, and the gaps."""
    return _solve(mdp)[:2]


def bias(mdp):
    """As decimals."""
    return _solve(mdp)[2]


def _solve(mdp):
    """At a discount so near 1 that it makes no difference."""
    P, R = np.asarray(mdp.transitions, float), np.asarray(mdp.rewards.mean, float)
    with localcontext(prec=300):
        rate, states = Decimal("1e-120"), range(len(P))
        actions = [np.flatnonzero(row).tolist() for row in np.asarray(mdp.available)]
        moves = {(s, a): _moves(P[s, a], s) for s in states for a in actions[s]}
        policy = [max(actions[s], key=R[s].__getitem__) for s in states]
        while True:
            rows = [dict(moves[s, policy[s]]) for s in states]
            v = _values(rows, [Decimal(R[s, policy[s]]) for s in states], rate)
            Q = {
                (s, a): Decimal(R[s, a]) + sum(p * (v[x] - v[s]) for x, p in row.items())
                for (s, a), row in moves.items()
            }
            best = [max(actions[s], key=lambda a, s=s: Q[s, a]) for s in states]
            better = [s for s in states if Q[s, best[s]] > Q[s, policy[s]] + Decimal("1e-150")]
            if not better:
                break
            for s in better:
                policy[s] = best[s]
        gaps = np.full(R.shape, np.inf)
        for s, a in moves:
            gaps[s, a] = Q[s, policy[s]] - Q[s, a]
        return (
            np.array([float(rate * x) for x in v]),
            np.where(gaps > 1e-60, gaps, 0),
            np.array(v) - v[0],
        )


def _moves(law, s):
    chances = {x: Decimal(law[x]) for x in np.flatnonzero(law).tolist()}
    return {x: p / sum(chances.values()) for x, p in chances.items() if x != s}


def _values(rows, rewards, rate):
    """Eliminate the states in turn, then substitute back."""
    ends, totals = [rate] * len(rows), []
    for k, row in enumerate(rows):
        totals.append(ends[k] + sum(row.values()))
        for s in range(k + 1, len(rows)):
            if k in rows[s]:
                share = rows[s].pop(k) / totals[k]
                rewards[s] += share * rewards[k]
                ends[s] += share * ends[k]
                for x in row.keys() - {s}:
                    rows[s][x] = rows[s].get(x, 0) + share * row[x]
    values = {}
    for k in reversed(range(len(rows))):
        values[k] = (rewards[k] + sum(p * values[x] for x, p in rows[k].items())) / totals[k]
    return [values[k] for k in range(len(rows))]


def make(P, R):
    return ij.make_mdp(P, R, reward_range=(-np.inf, max(np.max(R), 0)))


def birth_and_death(size, up, down):
    """Transitions from each action's chances of going up and down."""
    P, states = np.zeros((size, len(up), size)), np.arange(size)
    for action, (p, q) in enumerate(zip(up, down, strict=True)):
        for move, chance in (1, p), (-1, q), (0, max(1 - p - q, 0)):
            P[states, action, np.clip(states + move, 0, size - 1)] += chance
    return P


def service_queue():
    """Gain −2.522727. The faster service costs 2."""
    P = birth_and_death(501, [0.3, 0.3], [0.35, 0.5])
    return make(P, -np.add.outer(np.arange(501), [0, 2]))


def admission_queue(top):
    """Gain 4.954545. Action 1 admits, which is best below 10."""
    lengths = np.arange(top + 1)
    R = np.c_[0 * lengths, 6 * (lengths < top)] - lengths[:, None] / 10
    return make(birth_and_death(top + 1, [0, 0.5], [0.5, 0.5]), R)


def regimes():
    """Two pairs of states, which pay 0.9 and 0.3. Action 1 pays 0.1 less."""
    P = np.kron([[1 - 1e-6, 1e-6], [1e-6, 1 - 1e-6]], np.full((2, 2), 0.5))
    R = np.subtract.outer([0.9, 0.9, 0.3, 0.3], [0, 0.1])
    return ij.make_mdp(np.stack([P, P], 1), R)


def queue(rng):
    size, actions = rng.choice([12, 60, 300]), rng.integers(2, 4)
    up, down = rng.uniform(0.02, 0.5, (2, actions))
    if rng.random() < 0.5:
        up[:] = up[0]
    holding = 10 ** rng.uniform(-3, 1) * np.arange(size) ** rng.choice([1, 1, 2])
    return birth_and_death(size, up, down), np.add.outer(-holding, 10 * (up - down * rng.random()))


def _sparse(rng):
    size, seed, successors = map(
        int, (rng.choice([4, 9, 20]), rng.integers(2**31), rng.integers(1, 4))
    )
    base = ij.envs.random_mdp(size, 3, seed=seed, successors=successors)
    return np.array(base.transitions, float), np.array(base.rewards.mean, float)


def _normalised(P):
    return P / P.sum(-1, keepdims=True)


def rare_events(rng):
    P, R = _sparse(rng)
    groups = rng.integers(3, size=len(P))
    across = (groups[:, None] != groups)[:, None]
    P *= np.where(across, 10 ** -rng.uniform(2, 9, P.shape), 1)
    P[np.arange(len(P)), :, np.arange(len(P))] += rng.random(R.shape)
    return _normalised(P), R


def huge_penalties(rng):
    P, R = _sparse(rng)
    struck = rng.random((len(R), rng.choice([1, 3]))) < 0.2
    return P, R - struck * 10.0 ** rng.choice([4, 6, 9, 12, 20])


def mixed_scales(rng):
    P, R = _sparse(rng)
    scales = 10 ** rng.uniform(-6, 6, (len(R), rng.choice([1, 3])))
    return _normalised(P * 10 ** -rng.uniform(0, 5, P.shape)), (R - 0.5) * scales


def wells(rng):
    """A line that drifts to both of its ends, whatever is played."""
    size = rng.choice([8, 16, 32])
    toward = rng.uniform(0.2, 0.5, 2)
    against = toward * 10 ** -rng.uniform(0.1, 1.5, 2)
    P = birth_and_death(size, against, toward)
    P[size // 2 :] = birth_and_death(size, toward, against)[size // 2 :]
    return P, rng.random((size, 2))


FAMILIES = queue, wells, rare_events, huge_penalties, mixed_scales
