"""bayestpp on the peers' model and priors. Usage: python ours.py DATA.npz --task TASK"""

from common import Clock, load, parse, per_call, report

import itertools
import json
import resource
import warnings

import numpy as np
import pyro.distributions as dist
import torch

import bayestpp as tpp

PARAMETERS = ("mu", "alpha", "beta")


def problem(path):
    t, m, T, _ = load(path)
    data = tpp.EventDataset([tpp.MVEventData(t, m, T_obs=T)], token_roles=tpp.TokenRoles(True))
    one = torch.tensor(1.0, dtype=torch.float64)
    rate = dist.LogNormal(0 * one, 2 * one)
    return tpp.Hawkes(priors={"mu": rate, "alpha": dist.HalfNormal(one), "beta": rate}), data


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def fits(args):
    """One line for each fit. The first also pays for late imports and loading compiled code."""
    for seed in range(args.seed, args.seed + args.repeats):
        model, data = problem(args.npz)
        options = {"chains": args.chains, "draws": args.draws, "cores": args.cores}
        with Clock() as clock:
            posterior = tpp.fit(model, data, seed=seed, progress=False, **options)
        draws = (posterior.samples[k].unflatten(0, (args.chains, -1)).numpy() for k in PARAMETERS)
        divergences = int(posterior.stats["diverging"].sum())
        extra = {"divergences": divergences, "peak_mb": peak_megabytes()}
        report("bayestpp", args, *draws, None, clock, None, **extra)


def gradient(args):
    """As the sampler gets it, so with the priors and the change of coordinates."""
    from bayestpp.inference.engine import Target

    model, data = problem(args.npz)
    model, truth = model.bind(data), np.load(args.npz)
    start = {"mu": truth["true_mu"], "alpha": truth["true_A"] + 1e-9, "beta": truth["true_beta"]}
    target = Target(lambda: model(data), starts=[start], seed=args.seed)
    density = target.density()
    seconds = per_call(lambda: density(target.starts[0]))
    print(json.dumps({"us_per_grad": {"bayestpp": 1e6 * seconds}}))


def simulation(args):
    z = np.load(args.npz)
    process = tpp.Hawkes().at(mu=z["true_mu"], alpha=z["true_A"], beta=z["true_beta"])
    end, empty = float(z["T"]), tpp.MVEventData([], T_start=0, T_obs=0)
    histories = tpp.EventDataset([empty] * args.repeats) if args.repeats > 1 else None

    def simulate():
        return process.sample(histories, until=end, seed=args.seed)

    print(json.dumps({"events_per_s": len(simulate().times) / per_call(simulate)}))


def bands(args):
    """A CDF with bands for 10,000 short sequences, 1,000 draws and 10 waits."""
    t, m, T, _ = load(args.npz)
    length = T / 10_000
    cuts = np.searchsorted(t, length * np.arange(10_001))
    sequences = [
        tpp.MVEventData(t[a:b] - k * length, m[a:b], T_start=0, T_obs=length)
        for k, (a, b) in enumerate(itertools.pairwise(cuts))
    ]
    data = tpp.EventDataset(sequences)
    posterior = tpp.fit(tpp.Hawkes(), data, chains=2, draws=500, seed=args.seed, progress=False)
    with Clock() as clock:
        posterior.forecast(data).cdf(np.linspace(0.1, 5, 10))
    print(json.dumps({"seconds": clock.wall, "peak_mb": peak_megabytes()}))


if __name__ == "__main__":
    warnings.simplefilter("ignore", tpp.ConvergenceWarning)  # R-hat and ESS are reported
    args = parse(task="fits", cores=1, repeats=1)
    tasks = (fits, gradient, simulation, bands)
    {task.__name__: task for task in tasks}[args.task](args)
