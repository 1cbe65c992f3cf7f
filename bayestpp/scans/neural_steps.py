"""One more event through a trained network, for simulation. It mirrors `Network.run`."""

from math import exp, isnan, log, log1p
from typing import NamedTuple

import numpy as np

from bayestpp.scans.jit import jit, reordered
from bayestpp.scans.recurrent import cells_forward, gru_forward, product, tanh

GRU, CELLS, ATTENTION = range(3)
BUMPS = np.linspace(-2.5, 2.5, 9)
"""Where the features of a standardised log gap are centred."""
_TIMING, _SUMMARY, _ENCODER = np.arange(3)  # numba would compile a callee anew for each plain int


class Net(NamedTuple):
    """A network as arrays.

    Layer k, whose last row is its bias, begins at `flat[places[k, 0]]` and has `places[k, 1]`
    outputs. They are the timing's, the summary's, then the encoder's. `paces` holds the cells'
    speeds, or how fast attention fades in each head.
    """

    encoder: int
    flat: np.ndarray
    places: np.ndarray
    paces: np.ndarray
    types: np.ndarray
    scaling: tuple[float, float, float]


@jit
def _layer(net: Net, k: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    first, outputs = net.places[k, 0], net.places[k, 1]
    last = first + inputs * outputs
    return net.flat[first:last].reshape(inputs, outputs), net.flat[last : last + outputs]


@jit
def _linear(net: Net, k: int, x: np.ndarray) -> np.ndarray:
    matrix, bias = _layer(net, k, len(x))
    out = np.empty(len(bias))
    product(x, matrix, out)
    return _add(out, bias)


@jit
def _add(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    for i in range(len(total)):
        total[i] += more[i]
    return total


@jit
def _copy(x: np.ndarray, out: np.ndarray) -> None:
    """Into the start of `out`. Assigning to a slice is slow to compile and to run."""
    for i in range(len(x)):
        out[i] = x[i]


@jit
def advance(
    net: Net, state: np.ndarray, count: int, gap: float, mark: int, covariates: np.ndarray
) -> np.ndarray:
    """Add the `count`-th new event to `state` (reach, memory), and return its summary.

    That is before the head's own nonlinearity. `covariates` is already embedded.
    """
    x = _add(_embed(net, gap, mark), covariates)
    gap, H = 0.0 if isnan(gap) else min(gap, 1e3), len(x)
    history = np.empty((3 if net.encoder == CELLS else 2) * H)
    _copy(x, history[-H:])
    if net.encoder == ATTENTION:
        _copy(_attend(net, state, count % len(state), x, gap), history)
    elif net.encoder == GRU:
        _copy(_gru(net, state[0], x), history)
    else:
        _cells(net, state[0], x, gap)
        if not net.places[_SUMMARY, 1]:  # the head reads the cells themselves
            return state[0]
        for i in range(2 * H):
            history[i] = state[0, 3 * H + i % H] * tanh(state[0, i])
    return _linear(net, _SUMMARY, history)


@jit
def _embed(net: Net, gap: float, mark: int) -> np.ndarray:
    (floor, centre, spread), features = net.scaling, np.zeros(4 + len(BUMPS))
    if isnan(gap):
        features[1] = 1.0
    else:
        z = min(max((log(gap + floor) - centre) / spread, -4.0), 4.0)
        features[0], features[3] = z / 2, min(gap, 30.0) / 4
        for i in range(len(BUMPS)):
            features[4 + i] = max(1 - abs(z - BUMPS[i]) / 1.25, 0.0)
    x = _linear(net, _TIMING, features)
    for i in range(len(x)):
        x[i] = net.types[mark, i] + x[i] * (1 + net.types[mark, len(x) + i])
    return x


@jit
def _gru(net: Net, state: np.ndarray, x: np.ndarray) -> np.ndarray:
    H = len(x)
    (matrix, bias), states = _layer(net, _ENCODER + 1, H), np.empty(2 * H)
    _copy(state, states)
    drive, kept = _linear(net, _ENCODER, x).reshape(1, 1, 3, H), np.empty((1, 1, 4, H))
    gru_forward(drive, matrix, bias[2 * H :], states.reshape(2, 1, H), kept)
    _copy(states[H:], state)
    return state


@jit
def _cells(net: Net, state: np.ndarray, x: np.ndarray, gap: float) -> None:
    H = len(x)
    matrix, memory = _layer(net, _ENCODER + 1, H)[0], np.empty(8 * H)
    _copy(state, memory)
    drive, gaps = _linear(net, _ENCODER, x).reshape(1, 1, 7, H), (gap * net.paces).reshape(1, 1, H)
    kept, hidden = np.empty((1, 1, 10, H)), np.empty((1, 1, H))
    cells_forward(drive, matrix, gaps, memory.reshape(2, 1, 4, H), kept, hidden)
    _copy(memory[4 * H :], state)


@jit
def _attend(net: Net, state: np.ndarray, now: int, x: np.ndarray, gap: float) -> np.ndarray:
    """`state` is a ring of steps, each with every layer's key and value, its gap, and a 1."""
    H, distance, seen, age = len(x), np.empty(len(state)), 0, 0.0
    state[now, -2], state[now, -1] = gap, 1.0
    while seen < len(state) and state[now - seen, -1]:
        distance[seen] = seen + log1p(age)
        age += state[now - seen, -2]
        seen += 1
    for k in range(state.shape[1] // (2 * H)):
        first, normal = _ENCODER + 5 * k, _normalised(x)
        _copy(_linear(net, first + 1, normal), state[now, 2 * H * k :])
        query = _linear(net, first, normal)
        found = _look(query, state, now, 2 * H * k, distance[:seen], net.paces)
        _add(x, _linear(net, first + 2, found))
        inner = _linear(net, first + 3, _normalised(x))
        for i in range(2 * H):
            inner[i] = max(inner[i], 0.0)
        _add(x, _linear(net, first + 4, inner))
    return x


@reordered
def _look(
    query: np.ndarray,
    state: np.ndarray,
    now: int,
    column: int,
    distance: np.ndarray,
    paces: np.ndarray,
) -> np.ndarray:
    """Each head's weighted mean of the values, whose keys begin at `column`."""
    H, scores = len(query), np.empty(len(distance))
    found, size = np.zeros(H), H // len(paces)
    for head in range(len(paces)):
        own, out, first = query[head * size :], found[head * size :], column + head * size
        best, total = -np.inf, 0.0
        for lag in range(len(scores)):
            key, match = state[now - lag, first:], 0.0
            for i in range(size):
                match += own[i] * key[i]
            scores[lag] = match / np.sqrt(size) - paces[head] * distance[lag]
            best = max(best, scores[lag])
        for lag in range(len(scores)):
            value, weight = state[now - lag, first + H :], exp(scores[lag] - best)
            total += weight
            for i in range(size):
                out[i] += weight * value[i]
        for i in range(size):
            out[i] /= total
    return found


@reordered
def _normalised(x: np.ndarray) -> np.ndarray:
    centred, square = x - x.mean(), 0.0
    for value in centred:
        square += value * value
    return centred * (square / len(x) + 1e-5) ** -0.5
