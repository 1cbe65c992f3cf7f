"""Small networks and fits."""

import warnings
from dataclasses import replace

import numpy as np
import torch

import bayestpp as tpp
from bayestpp.models.neural.heads import HEADS
from bayestpp.models.neural.layers import initial

ORIGIN = tpp.TokenRoles(has_origin=True)
ENCODERS = [tpp.GRUEncoder(6), tpp.ContinuousEncoder(6), tpp.TransformerEncoder(6, window=5)]
HEAD_NAMES = [*HEADS, "mixture"]


def model_with(head, **options):
    if head == "mixture":
        return tpp.IntensityFree(**options)
    return tpp.Neural(encoder="continuous" if head == "cell" else "gru", head=head, **options)


def random_events(count, D=2, seed=0):
    rng = np.random.default_rng(seed)
    times = rng.lognormal(-0.5, 1.0, count).cumsum()
    return tpp.EventDataset([tpp.MVEventData(times, rng.integers(D, size=count))], D=D)


def random_process(model, data, members=1, draws=(), seed=0):
    """`model` with random networks, at a random head."""
    model, rng = model.bind(data), np.random.default_rng(seed)
    weights = torch.stack([initial(model.network.layout, rng) for _ in range(members)])
    model = replace(model, weights=weights)
    sites = model.parameter_sites
    values = {k: rng.normal(0, 0.25, draws + sites[k].shape) for k in ("weight", "bias")}
    return model.at(**values, member=np.arange(np.prod(draws, dtype=int)).reshape(draws) % members)


def quick_fit(model, data, **options):
    with warnings.catch_warnings(action="ignore", category=tpp.ConvergenceWarning):
        return tpp.fit(model, data, **{"seed": 0, "draws": 20, "steps": 10} | options)


def small(family=tpp.Neural, **options):
    return family(**{"encoder": tpp.GRUEncoder(8), "members": 1} | options)
