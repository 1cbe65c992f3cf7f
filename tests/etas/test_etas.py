"""ETAS likelihoods, settings and fits."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.inference.etas import CountCoordinates
from bayestpp.models.magnitudes import productivity
from bayestpp.scans import power_law
from tests.etas.catalogues import CATALOGUES, ESTIMATES, SITES, direct_likelihood, load

pytestmark = pytest.mark.filterwarnings("error::bayestpp.errors.ConvergenceWarning")
TRUTH = {"mu": 0.5, "K": 0.02, "c": 0.01, "alpha": 1.2, "p": 1.2, "b_value": 1.1}


def simulated(until=300.0, seed=0, **changes):
    model = tpp.ETAS(completeness_magnitude=3, magnitude_bin=0.1, max_magnitude=8)
    data = model.at(**TRUTH | changes).sample(until=until, seed=seed)
    return tpp.MVEventData(data.times, magnitudes=data.magnitudes, T_start=0, T_obs=until)


@pytest.mark.parametrize(("name", "values", "expected"), ESTIMATES)
def test_published_log_likelihoods(reference_data, name, values, expected):
    model, data = load(reference_data, name)
    process = model.at(**dict(zip(SITES, values, strict=True)))
    assert process.likelihood(data).item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "name",
    [x if x == "miyagi" else pytest.param(x, marks=pytest.mark.slow) for x in CATALOGUES],
)
def test_default_fits_converge_cover_the_estimates_and_match_the_direct_sum(reference_data, name):
    model, data = load(reference_data, name)
    posterior = tpp.fit(model, data, seed=0, cores=1)
    draws = np.stack([posterior.samples[site] for site in SITES], 1)
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    for values in (np.array(x) for source, x, _ in ESTIMATES if source == name):
        assert (((low < values) | (values == 0)) & (values < high)).all()
    for values in draws[::2000]:
        fast = model.at(**dict(zip(SITES, values, strict=True))).likelihood(data).item()
        assert abs(fast - direct_likelihood(data, model.reference, *values)) < 1e-7 * len(data)


@pytest.mark.parametrize(("c", "p"), [(1e-9, 0.4), (1e-4, 1.0), (0.5, 3.0), (3e3, 12.0)])
@pytest.mark.parametrize("table", [2**24, 5_000])
def test_the_scan_is_accurate_wherever_a_sampler_goes(c, p, table, monkeypatch):
    monkeypatch.setattr(power_law, "TABLE_VALUES", table)
    data = simulated(600.0)
    values = {"mu": 0.3, "K": 0.02 * max(c, 1) ** p, "c": c, "alpha": -0.5 + p / 5, "p": p}
    fast = tpp.ETAS(completeness_magnitude=3).at(**values).likelihood(data).item()
    assert fast == pytest.approx(
        direct_likelihood(data, 3, **values), abs=3e-7 * len(data), rel=3e-7
    )


def test_magnitudes_have_their_own_factor():
    data = tpp.MVEventData([0, 1, 2, 3], magnitudes=[6.0, 3.0, 3.4, 4.1])
    for threshold in (3.0, 2.95, 2.91):  # each keeps the same events
        model = tpp.ETAS(completeness_magnitude=threshold, priors={"b_value": 0.8})
        factor = pyro.poutine.trace(model).get_trace(data).nodes["magnitudes"]["fn"].log_factor
        law = stats.expon(2.95, 1 / (0.8 * np.log(10)))
        assert factor.item() == pytest.approx(law.logpdf([3.0, 3.4, 4.1]).sum())


@pytest.mark.parametrize(("sizes", "step"), [([3, 4.1], 0.1), ([3.27, 4], 0.01), ([np.pi, 4], 0)])
def test_bind_reads_the_bin_and_completeness(sizes, step):
    model = tpp.create_model("etas", data=tpp.MVEventData([0, 1], magnitudes=sizes))
    assert model.magnitude_bin == step
    assert model.completeness_magnitude == model.reference_magnitude == sizes[0]


def test_bad_magnitudes_and_settings_are_explained():
    model, small = tpp.ETAS(completeness_magnitude=3), tpp.MVEventData([0, 1], magnitudes=[4, 2.9])
    with pytest.raises(tpp.DataError, match="magnitude= to read_events"):
        tpp.fit(model, tpp.MVEventData([0, 1]))
    with pytest.raises(tpp.DataError, match=r"1 of 2 events lie below.*at 1, of magnitude 2\.9"):
        model.at(**TRUTH).likelihood(small)
    with pytest.raises(tpp.ModelError, match="give completeness_magnitude"):
        tpp.ETAS().at(**TRUTH).likelihood(small)
    for bad in ({"max_magnitude": 2}, {"magnitude_bin": -1}, {"reference_magnitude": "6"}):
        with pytest.raises(tpp.ModelError, match=next(iter(bad))):
            tpp.ETAS(completeness_magnitude=3, **bad)
    with pytest.raises(tpp.ModelError, match="c must be"):
        model.at(**TRUTH | {"c": 0})


def test_the_prior_ignores_the_reference_magnitude():
    data, likelihoods = simulated(), []
    for reference in (3.0, 6.5):
        model = tpp.ETAS(completeness_magnitude=3, reference_magnitude=reference).bind(data)
        values = {name: x for name, x in TRUTH.items() if name != "K"}
        likelihoods.append(model.at(**values, productivity=0.02).likelihood(data))
        assert model.complete(model.latent(TRUTH))["K"].item() == pytest.approx(TRUTH["K"])
    assert_allclose(*likelihoods)


def test_default_priors_rarely_explode():
    model = tpp.ETAS(1, completeness_magnitude=3)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        latent = {k: x.prior.sample((300,)) for k, x in model.all_sites.items() if not x.derive}
    with pytest.warns(tpp.SimulationWarning):
        paths = model.at(**latent).sample(until=200.0, seed=0, max_events=5_000)
    assert paths.capped.mean() < 0.1


@pytest.mark.parametrize(
    "priors",
    [{}, {"mu": 0.0, "p": 1.0}, {"K": dist.Gamma(2.0, 50.0), "mu": dist.Uniform(0.0, 2.0)}],
)
def test_count_coordinates_leave_the_posterior_unchanged(priors):
    data = simulated(50.0)
    data = tpp.MVEventData(data.time_points, magnitudes=data.magnitudes)
    model = tpp.ETAS(reference_magnitude=4, priors=priors).bind(data)
    counts = CountCoordinates(model, model.windows(data))
    latent = model.latent(TRUTH)
    moved = counts.forward(latent)
    for name, value in counts.backward(moved).items():
        assert_allclose(value, latent[name])

    def log_density(program, values, *arguments):
        trace = pyro.poutine.trace(pyro.condition(program, values)).get_trace(*arguments)
        return trace.log_prob_sum().item()

    def restored(x):
        return torch.stack(list(counts.backward(dict(zip(moved, x, strict=True))).values()))

    gaps, point = [], torch.stack(list(moved.values()))
    for x in (point, point * torch.linspace(0.8, 1.3, len(point))):
        values = dict(zip(moved, x, strict=True))
        volume = torch.autograd.functional.jacobian(restored, x).slogdet()[1].item()
        original = log_density(model, counts.backward(values), data)
        gaps.append(log_density(counts, values) - original - volume)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-8)


@pytest.mark.parametrize("spread", [0.0, 0.3, 1.9, 5.0])
def test_many_draws_share_a_basis_exactly(spread):
    alpha = torch.linspace(1.5 - spread, 1.5 + spread, 100, dtype=torch.float64)
    sizes = np.linspace(-2, 4, 50)
    basis, mix = productivity(alpha, sizes)
    assert (mix is None) == (spread > 2)
    assert_allclose(
        basis if mix is None else mix @ basis, np.exp(np.outer(alpha, sizes)), rtol=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"p": 0.9, "K": 0.01}])
def test_intervals_cover_the_truth(changes):
    covered = []
    for seed in range(8):
        posterior = tpp.fit(tpp.ETAS(), simulated(1_000.0, seed, **changes), seed=seed, cores=1)
        for name, value in (TRUTH | changes).items():
            covered.append(0.05 < (posterior.samples[name] < value).double().mean() < 0.95)
    assert np.mean(covered) > 0.75


@pytest.mark.slow
def test_svi_map_and_fixed_sites_agree_with_nuts():
    data = simulated(2_000.0)
    model = tpp.ETAS(priors={"p": 1.2})
    draws = tpp.fit(model, data, seed=0, cores=1, init={"K": 0.03}).samples
    for method in ("svi", "map"):
        other = tpp.fit(model, data, method=method, seed=0).samples
        for name in ("mu", "K", "c", "alpha", "b_value"):
            assert abs(other[name].mean() - draws[name].mean()) < 0.7 * draws[name].std()
