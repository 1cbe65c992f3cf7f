"""Paths of a hidden Markov chain: the most likely one, and random ones."""

import numpy as np

from bayestpp.scans.jit import inline, jit
from bayestpp.scans.plans import Plan, choose


@jit
def viterbi(
    move: np.ndarray,
    pattern: np.ndarray,
    offsets: np.ndarray,
    log_initial: np.ndarray,
    log_moves: np.ndarray,
    log_emit: np.ndarray,
) -> np.ndarray:
    """Each row's state on the most likely path; sequence b starts at row `offsets[b]`."""
    S = len(log_initial)
    path, source = np.empty(len(move), np.int64), np.zeros((len(move), S), np.int32)
    after = np.empty(S)
    for b in range(len(offsets) - 1):
        best = log_initial.copy()
        for r in range(offsets[b], offsets[b + 1]):
            for t in range(S):
                top = -np.inf
                for s in range(S):
                    if best[s] + log_moves[move[r], s, t] > top:
                        top, source[r, t] = best[s] + log_moves[move[r], s, t], s
                after[t] = top + log_emit[pattern[r], t]
            best, after = after, best
        state = best.argmax()
        for r in range(offsets[b + 1] - 1, offsets[b] - 1, -1):
            path[r], state = state, source[r, state]
    return path


@jit
def choose_each(table: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw from each of the distributions `table[rows]`."""
    return np.array([choose(table[row], rng.random()) for row in rows], dtype=np.int64)


@jit
def simulate_visits(
    coming: np.ndarray,
    transition: np.ndarray,
    attendance: np.ndarray,
    step: np.ndarray,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """The observed steps after `step` (K,), whose successor has the state law `coming` (P, K, S).

    `attendance` is (P, T, S), and its last step holds from then on. Returns the number of visits
    of each path, (P, K), and each visit's wait and state.
    """
    (P, K, _), T = coming.shape, attendance.shape[1]
    lengths, waits, states = np.zeros((P, K), np.int64), [0][:0], [0][:0]
    for p in range(P):
        alive = _leads_to(attendance[p, -1] > 0, transition[p])
        for k in range(K):
            state, wait = choose(coming[p, k], rng.random()), 1
            while wait <= plan.horizon[k] and lengths[p, k] < plan.most and len(waits) <= plan.room:
                now = min(step[k] + wait, T - 1)
                if now == T - 1 and not alive[state]:
                    break
                if rng.random() < attendance[p, now, state]:
                    waits.append(wait)
                    states.append(state)
                    lengths[p, k] += 1
                state, wait = choose(transition[p, state], rng.random()), wait + 1
    return lengths, np.array(waits), np.array(states)


@jit
def simulate_modulated(
    state_probs: np.ndarray,
    rates: np.ndarray,
    switching: np.ndarray,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """Events of a Markov-modulated process from `state_probs` (P, K, S)."""
    P, K, _ = state_probs.shape
    lengths, waits, types = np.zeros((P, K), np.int64), [0.0][:0], [0][:0]
    for p in range(P):
        leaving = switching[p].sum(1)
        for k in range(K):
            state, now = choose(state_probs[p, k], rng.random()), 0.0
            live = rates[p] * plan.at_risk[k]
            firing, alive = _can_fire(live, switching[p])
            while alive[state] and lengths[p, k] < plan.most and len(waits) <= plan.room:
                now += rng.standard_exponential() / (firing[state] + leaving[state])
                if now > plan.horizon[k]:
                    break
                u = rng.random() * (firing[state] + leaving[state])
                if u < leaving[state]:
                    state = choose(switching[p, state], u)
                    continue
                mark = choose(live[state], u - leaving[state])
                waits.append(now)
                types.append(mark)
                lengths[p, k] += 1
                if plan.absorbing[mark]:
                    break
                if plan.terminating:
                    live[:, mark] = 0.0
                    firing, alive = _can_fire(live, switching[p])
    return lengths, np.array(waits), np.array(types)


@inline
def _can_fire(rates: np.ndarray, switching: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's total rate, and whether an event can ever follow from it."""
    firing = rates.sum(1)
    return firing, _leads_to(firing > 0, switching)


@inline
def _leads_to(goal: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Grow the set of states `goal` by those with a path into it."""
    for _ in range(len(goal)):
        for s in range(len(goal)):
            for t in range(len(goal)):
                goal[s] |= goal[t] and links[s, t] > 0
    return goal
