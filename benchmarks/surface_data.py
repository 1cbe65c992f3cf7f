"""Simulated tables for surface.py: about `size` events, in one sequence or in many short ones."""

import numpy as np
import pandas as pd

import bayestpp as tpp

PER_SEQUENCE = 10


def bursts(size, rng):
    """Three types that excite each other, at one event a day in all."""
    alpha = rng.dirichlet(np.ones(3), 3).T * 0.5
    process = tpp.Hawkes().at(mu=rng.dirichlet(np.full(3, 10.0)) / 2, alpha=alpha, beta=3.0)
    events = process.sample(num_steps=size, seed=rng)
    return {"time": events.times, "mark": events.types}


def regular(size, rng):
    """Events that keep near a daily timetable."""
    return {"time": np.sort(np.abs(np.arange(size) + rng.normal(0.5, 1.0, size)))}


def quakes(size, rng):
    model = tpp.ETAS(completeness_magnitude=3, reference_magnitude=3, max_magnitude=7)
    process = model.at(mu=0.5, K=0.02, alpha=1.2, c=0.01, p=1.2, b_value=1.0)
    events = process.sample(num_steps=size, seed=rng)
    return {"time": events.times, "magnitude": events.magnitudes}


def events(name, size, many, rng):
    source = {"etas": quakes, "self_correcting": regular}.get(name, bursts)
    frame = pd.DataFrame(source(size, rng))
    count = max(size // PER_SEQUENCE, 1) if many else 1
    end = frame["time"].max() * (1 + 0.5 / size) / count
    frame["sequence"], frame["time"] = np.divmod(frame["time"], end)
    frame["sequence"] = frame["sequence"].astype(int)
    if name == "omori":  # a rate that falls as 1 / (t + end / 100)
        frame["time"] = end / 100 * np.expm1(np.log(101) * frame["time"] / end)
    return frame, {column: column for column in frame} | {"start": 0, "end": end, "unit": "D"}


def scores(size, many, rng):
    """A score from 0 to 5 at each step, which is higher in one of two sticky states."""
    count = max(size // PER_SEQUENCE, 1) if many else 1
    state = np.cumsum(rng.random(size) < 0.1) % 2
    sequence, step = np.divmod(np.arange(size), size // count)
    frame = pd.DataFrame(
        {"sequence": sequence, "step": step, "score": rng.binomial(5, 0.25 + 0.5 * state)}
    )
    return frame, {"sequence": "sequence", "step": "step", "scores": "score"}


def table(name, size, many, seed=0):
    """A frame that suits the named model, the function that reads it, and its arguments."""
    rng = np.random.default_rng(seed)
    if name == "gated_hmm":
        return tpp.read_scores, *scores(size, many, rng)
    return tpp.read_events, *events(name, size, many, rng)
