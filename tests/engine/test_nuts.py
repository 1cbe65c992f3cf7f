"""The sampler against exact posteriors, and its manners."""

import _thread
import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from bayestpp.inference.engine import Target, nuts, sample_nuts
from bayestpp.scans import bridge


def number(x):
    return torch.as_tensor(x, dtype=torch.float64)


def sample(model, *, starts=(), **options):
    options = {"draws": 1000, "chains": 2, "cores": 1, "seed": 1, "progress": False} | options
    return sample_nuts(Target(model, starts=starts, seed=0), **options)


def follows(draws, law):
    return stats.kstest(draws.ravel()[::5], law.cdf).pvalue > 1e-3


def counting(unit=1.0):
    counts = number([0, 2, 500])
    prior = dist.Exponential(number([unit] * 3)).to_event(1)
    rate = pyro.sample("rate", prior, infer={"near_zero": True})
    share = pyro.sample("share", dist.Dirichlet(number([1, 1, 1])))
    pyro.sample("n", dist.Poisson(9 * unit * rate).to_event(1), obs=counts)
    pyro.factor("m", (counts * share.log()).sum())


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_conjugate_posteriors_in_any_unit(unit):
    chains = sample(lambda: counting(unit))
    assert not chains.stats["diverging"].any()
    assert {x.shape for x in chains.stats.values()} == {(2, 1000)}
    for i, n in enumerate([0, 2, 500]):
        assert follows(chains.samples["rate"][..., i] * unit, stats.gamma(n + 1, scale=0.1))
        assert follows(chains.samples["share"][..., i], stats.beta(n + 1, 504 - n))


def test_a_hierarchy_whose_mode_collapses():
    y = number([-2.8, 0.8, -0.3, 4.7, -4.1, 1.0, 3.8, 5.2])

    def model():
        spread = pyro.sample("spread", dist.HalfNormal(number(5)))
        with pyro.plate("groups", len(y)):
            pyro.sample("y", dist.Normal(pyro.sample("mean", dist.Normal(0, spread)), 1), obs=y)

    grid = np.linspace(0, 30, 3001)
    marginal = stats.norm.pdf(y[:, None], 0, np.hypot(grid, 1)).prod(0)
    exact = np.average(grid, weights=marginal * stats.norm.pdf(grid, 0, 5))
    chains = sample(model, starts=[{"spread": 1e-3, "mean": 0.0}])
    assert chains.samples["spread"].mean() == pytest.approx(exact, abs=0.15)


def test_divergences_bring_one_retry_with_smaller_steps(monkeypatch):
    def funnel():
        width = pyro.sample("width", dist.LogNormal(number(0), 3))
        pyro.sample("x", dist.Normal(0, width))

    runs, run = [], nuts._run
    monkeypatch.setattr(nuts, "_run", lambda *args: runs.append(args[1]) or run(*args))
    sample(funnel, draws=500)
    assert [settings.target_accept for settings in runs] == [0.8, 0.95]


def test_one_seed_gives_one_result_on_any_cores_and_beside_another_fit():
    def draws(cores, seed=1):
        return sample(counting, draws=50, chains=3, cores=cores, seed=seed).samples["rate"]

    alone = draws(1)
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(draws, [2, 3]):
            np.testing.assert_array_equal(result, alone)
    assert not np.array_equal(draws(1, seed=2), alone)


def test_global_state_is_left_as_found():
    def model():
        pyro.sample("x", dist.Normal(pyro.param("centre", number(1)), 1))

    def state():
        flags = torch.distributions.Distribution._validate_args, dist.is_validation_enabled()
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return flags, generators, torch.get_default_dtype(), list(pyro.get_param_store())

    before = state()
    sample(model, draws=20)
    assert state() == before


def with_hook(hook):
    """A standard normal whose scan calls `hook` on its 500th gradient."""
    calls = itertools.count()

    def forward(x):
        if next(calls) == 500:
            hook()
        return [0 * x]

    def model():
        x = pyro.sample("x", dist.Normal(number(0), 1))
        pyro.factor("f", bridge.differentiable(forward, lambda g, x: [0 * x], x))

    return model, calls


@pytest.mark.parametrize(
    ("hook", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (_thread.interrupt_main, KeyboardInterrupt)],
)
def test_an_error_or_ctrl_c_is_raised_and_stops_the_chains(hook, error, capfd):
    model, calls = with_hook(hook)
    with pytest.raises(error):
        sample(model, draws=1_000_000, cores=2, progress=True)
    stopped_at = next(calls)
    time.sleep(0.1)
    assert next(calls) == stopped_at + 1
    assert capfd.readouterr() == ("", "")  # no Rust backtrace, and no bar off a terminal


def test_a_model_that_cannot_be_compiled_is_still_sampled():
    def model():
        x = pyro.sample("x", dist.Normal(number(3), 2))
        pyro.factor("f", 0 * x * x.item())

    assert follows(sample(model, draws=200, warmup=30, chains=1).samples["x"], stats.norm(3, 2))


@pytest.mark.slow
def test_sampling_imports_neither_arviz_nor_torchs_compiler():
    script = """
import sys, pyro
from bayestpp.inference.engine import Target, sample_nuts
target = Target(lambda: pyro.sample("x", pyro.distributions.Normal(0.0, 1.0)), seed=0)
sample_nuts(target, draws=10, chains=1, seed=0)
assert not {"arviz", "torch._dynamo"} & set(sys.modules)
assert sys.modules["nutpie.sample"].arviz.from_dict is sys.modules["arviz"].from_dict
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
