"""Each head and encoder once. Hazards have no formula short of the network, so the direct sum
reads them after each past alone; tests/neural holds the networks to formulas."""

from itertools import pairwise

import numpy as np
import torch

import bayestpp as tpp
from bayestpp.models.neural.layers import initial
from tests.contract.case import Case, scored_events, window_start

NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)


def neural_case(name, family, **options):
    bound = {}

    def values(model, rng):
        bound["model"], sites = model, model.parameter_sites
        return {k: rng.normal(0, 0.2, sites[k].shape) for k in ("weight", "bias")}

    def likelihood(values, sequence, roles, terminating):
        model, start = bound["model"], window_start(sequence, roles)
        process, times, total = model.at(**values), sequence.time_points, 0.0
        for a, b in pairwise(np.unique([start, *times[times > start], sequence.T_obs])):
            seen = times <= a
            past = tpp.MVEventData(times[seen], sequence.event_types[seen], T_start=a)
            last = times[seen].max(initial=0.0)
            kinks = last + model.time_scale * np.array([*model.head.edges, *0.5 ** np.arange(12)])
            edges = np.unique([a, b, *kinks.clip(a, b)])
            half = np.diff(edges)[:, None] / 2
            grid = np.append(edges[:-1, None] + half * (NODES + 1), b)
            rates = process.intensity(grid, past)[0]
            total -= rates[:-1].sum(-1) @ torch.tensor(half * WEIGHTS).flatten()
            total += sum(rates[-1, d].log() for t, d in scored_events(sequence, roles) if t == b)
        return float(total)

    def model(D, **keywords):
        layout, rng = family(D, **options).network.layout, np.random.default_rng(0)
        weights = torch.stack([initial(layout, rng) for _ in range(2)])
        return family(D, weights=weights, **options, **keywords)

    return Case(f"neural-{name}", model, values, None, likelihood, tolerance=1e-7)


GRU, CONTINUOUS = tpp.GRUEncoder(4), tpp.ContinuousEncoder(4)
TRANSFORMER = tpp.TransformerEncoder(4, window=3)
CASES = [
    neural_case("spline", tpp.Neural, encoder=GRU, head=tpp.SplineHead(features=3)),
    neural_case("log-linear", tpp.Neural, encoder=TRANSFORMER, head=tpp.LogLinearHead(features=3)),
    neural_case("cell", tpp.Neural, encoder=CONTINUOUS, head="cell"),
    neural_case(
        "mixture", tpp.IntensityFree, encoder=GRU, head=tpp.MixtureHead(features=3, components=2)
    ),
]
