"""A kernel and a baseline of your own, in torch alone, with fitting and forecasts."""

from dataclasses import dataclass

import pyro.distributions as dist
import torch

import bayestpp as tpp


def log_normal(median):
    return dist.LogNormal(torch.tensor(median, dtype=torch.float64).log(), 1.0)


@dataclass(frozen=True)
class Incubation(tpp.Kernel):
    """Children come after a gamma-distributed lag, which peaks at `delay`."""

    def sites(self, model):
        delay = tpp.Site({}, log_normal(model.time_scale), unit=1)
        return {"alpha": self.strength(model), "delay": delay}

    def height(self, values, lag):
        x = lag / values["delay"]
        return values["alpha"] * x * torch.exp(-x) / values["delay"]

    def area(self, values, lag):
        x = lag / values["delay"]
        return values["alpha"] * (1 - (1 + x) * torch.exp(-x))

    def reach(self, model):
        return 6.0  # no lag is longer, which keeps the cost linear in the events


@dataclass(frozen=True)
class Launch(tpp.Baseline):
    """A rate that rises from 0 to `plateau` over about `rise`."""

    def sites(self, model):
        types = {"type": model.num_types}
        return {
            "plateau": tpp.Site(types, log_normal(1 / model.time_scale), unit=-1),
            "rise": tpp.Site(types, log_normal(50 * model.time_scale), unit=1),
        }

    def rate(self, p, t):
        return -p["plateau"] * torch.expm1(-t / p["rise"])

    def cumulative(self, p, t):
        return p["plateau"] * (t + p["rise"] * torch.expm1(-t / p["rise"]))


model = tpp.Hawkes(baseline=Launch(), kernel=Incubation())
truth = model.at(plateau=[1.0], rise=[40.0], alpha=[[0.5]], delay=0.3)
data = truth.sample(until=200.0, seed=0)

posterior = tpp.fit(model, data, method="svi", draws=200, seed=0, progress=False)
print(posterior.summary())
print(posterior.kernel([0.1, 0.3, 1.0]).to_dataframe())
print(posterior.forecast(data).counts(5.0).to_dataframe())
