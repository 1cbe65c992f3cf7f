"""Processes and data that several test files use."""

import warnings

import numpy as np

import bayestpp as tpp

ORIGIN = tpp.TokenRoles(has_origin=True)
QUICK = {"draws": 200, "chains": 1, "warmup": 100}


def hawkes(**keywords):
    return tpp.Hawkes(**keywords).at(mu=[0.3, 0.2], alpha=[[0.4, 0.1], [0.2, 0.3]], beta=3.0)


def hmm(**values):
    emission = [[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], [[0.5, 0.5, 0.0], [0.2, 0.2, 0.6]]]
    usual = {"initial": [0.3, 0.7], "transition": [[0.9, 0.1], [0.3, 0.7]], "attendance": 0.6}
    return tpp.GatedHMM(gate=None).at(emission=emission, **usual | values)


def cohort(process, count, until, seed):
    """`count` new sequences."""
    empty = process.model.empty_history()[np.zeros(count, dtype=int)].replace(ids=None)
    return process.sample(empty, until=until, seed=seed)


def rounded(data, step):
    return data.replace(times=np.minimum(np.round(data.times / step) * step, data.T_obs[0]))


def quietly(function, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore", category=tpp.ConvergenceWarning):
        return function(*arguments, **keywords)


def quick_fit(model, data, **options):
    return quietly(tpp.fit, model, data, seed=0, **QUICK | options)
