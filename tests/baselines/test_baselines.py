from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad

import bayestpp as tpp
from bayestpp.forecast import structure
from tests.baselines import direct

WINDOW = tpp.MVEventData([0.4, 1.1, 2.0, 3.7], [0, 1, 1, 0], T_start=0, T_obs=4)
BASELINES = [
    tpp.Constant(),
    tpp.Trend(),
    tpp.Weibull(),
    tpp.Omori(),
    tpp.Steps([0.5, 1.0, 2.5, 6.0]),
    tpp.Spline([0.5, 1.0, 2.5, 6.0]),
    tpp.Periodic(period=1.7, knots=5),
]
each_baseline = pytest.mark.parametrize("baseline", BASELINES, ids=lambda x: type(x).__name__)


def some_process(baseline, data=WINDOW):
    model, rng = tpp.Poisson(baseline=baseline).bind(data), np.random.default_rng(0)
    values = {name: rng.uniform(0.2, 1.6, x.shape) for name, x in model.parameter_sites.items()}
    return model.at(**values), values


def assert_rescaled_times_are_uniform(process, paths):
    sequence = paths[0]
    new = sequence.time_points > WINDOW.T_obs
    for d in range(paths.D):
        times = [*sequence.time_points[new & (sequence.event_types == d)], sequence.T_obs]
        levels = process.cumulative_intensity(times, sequence, WINDOW.T_obs)[0, :, d].numpy()
        assert stats.kstest(levels[:-1] / levels[-1], "uniform").pvalue > 1e-3
        assert abs(len(levels) - levels[-1]) < 4 * np.sqrt(levels[-1])


@each_baseline
def test_rates_and_integrals_before_within_and_beyond_the_knots(baseline):
    process, values = some_process(baseline)
    times = np.array([0.1, 0.7, 2.0, 3.9, 5.0, 9.0])

    def rate(t):
        return direct.baseline(process.model.baseline, values, t)

    assert_allclose(process.intensity(times, WINDOW)[0], [rate(t) for t in times], rtol=1e-10)
    areas = [
        quad(lambda t: rate(t).sum(), 0, end, points=[0.5, 1, 2.5, 6], limit=200)[0]
        for end in (4, 9)
    ]
    assert_allclose(process.cumulative_intensity([4.0, 9.0], WINDOW)[0].sum(-1), areas, rtol=1e-7)
    events = zip(WINDOW.time_points, WINDOW.event_types, strict=True)
    expected = sum(np.log(rate(t)[d]) for t, d in events) - areas[0]
    assert_allclose(process.likelihood(WINDOW), expected, rtol=1e-7)
    tiny = 2.0**-40
    assert_allclose(process.cdf_time(4 + tiny, WINDOW, log=False), rate(4).sum() * tiny, rtol=1e-6)


@each_baseline
def test_a_long_simulation_follows_the_rate(baseline):
    process, values = some_process(baseline)
    level = process.model.baseline.level
    factor = torch.full((2,), 4.0, dtype=torch.float64)
    scaled = baseline.rescaled(getattr(process, level), factor, process.parameters)
    faster = process.model.at(**values | {level: scaled})
    assert_allclose(faster.intensity(3.0, WINDOW), np.exp(4) * process.intensity(3.0, WINDOW))
    assert_rescaled_times_are_uniform(faster, faster.sample(WINDOW, until=8.0, seed=0))


@pytest.mark.parametrize(
    ("baseline", "values", "left"),
    [
        (tpp.Omori(), {"K": [2.0], "c": [1.0], "p": [1.5]}, 4 / np.sqrt(5)),
        (tpp.Trend(), {"mu": [3.0], "slope": [-0.5]}, 6 * np.exp(-2)),
        (tpp.Steps([0, 5, 6]), {"levels": [[0.7, 0.0]]}, 0.7),
    ],
)
def test_a_rate_that_dies_away_leaves_a_poisson_total(baseline, values, left):
    process, history = tpp.Poisson(baseline=baseline).at(**values), tpp.MVEventData([4.0])
    assert_allclose(process.survival_time(np.inf, history), -left)
    assert process.time_mean(history).isinf()
    paths = process.sample([history] * 3000, num_steps=50, seed=0)
    assert abs(len(paths.times) / 3000 - 1 - left) < 4 * np.sqrt(left / 3000)


def test_omori_is_smooth_through_p_of_one():
    p = torch.tensor([[1 - 1e-4], [1.0], [1 + 1e-4]], dtype=torch.float64, requires_grad=True)
    history = tpp.MVEventData([], T_start=0, T_obs=9)
    values = tpp.Poisson(baseline=tpp.Omori()).at(K=[1.0], c=[1.0], p=p).likelihood(history)
    assert_allclose(values[1].item(), -np.log(10))
    assert_allclose(torch.autograd.grad(values.sum(), p)[0], np.log(10) ** 2 / 2, rtol=1e-3)


def test_new_data_with_another_start_are_put_on_the_training_axis():
    def read(start):
        return tpp.read_events({"at": ["2024-02-10"]}, time="at", start=start, end="2024-03-01")

    model = tpp.Poisson(baseline=tpp.Trend(reference=0)).bind(read("2024-01-01"))
    rate = model.at(mu=[1.0], slope=[0.1]).intensity(2.0, read("2024-02-01"))
    assert_allclose(rate, np.exp(0.1 * 33))


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", None])
def test_cycles_follow_the_local_clock_through_daylight_saving(zone):
    rng = np.random.default_rng(0)
    start, end = (pd.Timestamp(day, tz=zone) for day in ("2023-03-07 05:00", "2023-11-09"))
    grid = pd.date_range(start + pd.Timedelta("30s"), end, freq="min")
    stamps = grid[np.sort(rng.choice(len(grid), 200))]
    data = tpp.read_events(pd.DataFrame({"at": stamps}), time="at", start=start, end=end, unit="h")
    values = {
        "mu": [0.3],
        "daily": rng.uniform(0.2, 2, (1, 24)),
        "weekly": rng.uniform(0.2, 2, (1, 7)),
    }
    process = tpp.Poisson(baseline=tpp.Periodic()).bind(data).at(**values)
    by_minute = np.array([direct.cycle(values["daily"][0], (m + 0.5) / 1440) for m in range(1440)])

    def rate(at):
        return 0.3 * by_minute[60 * at.hour + at.minute] * values["weekly"][0, at.day_of_week]

    assert_allclose(process.intensity(data.times, data)[0, :, 0], rate(stamps), rtol=1e-8)
    areas, minutes = np.cumsum(rate(grid)) / 60, np.arange(997, len(grid), 997)
    found = process.cumulative_intensity(minutes / 60, data)[0, :, 0]
    assert_allclose(found, areas[minutes - 1], atol=1e-4)
    assert_allclose(process.likelihood(data), np.log(rate(stamps)).sum() - areas[-1], atol=1e-4)
    paths = process.model.at(**values | {"mu": [3.0]}).sample(
        data.window(end=0), until=data.T_obs, seed=0
    )
    local = start + pd.to_timedelta(paths.times, "h")
    seen = np.bincount(24 * local.day_of_week + local.hour)
    expected = np.bincount(24 * grid.day_of_week + grid.hour, rate(grid))
    assert stats.chisquare(seen, expected * seen.sum() / expected.sum()).pvalue > 1e-3


@pytest.mark.parametrize("unit", ["days", "weeks", "months"])
def test_dates_with_no_times_keep_their_weekday_and_get_no_daily_cycle(unit):
    days = pd.date_range("2024-01-03", periods=300)
    data = tpp.read_events(pd.DataFrame({"on": days}), time="on", unit=unit)
    model, weekly = tpp.Poisson(baseline=tpp.Periodic()).bind(data), np.arange(1.0, 8.0)
    process = model.at(mu=[1.0], weekly=[weekly])
    assert_allclose(process.intensity(data.times, data)[0, :, 0], weekly[days.day_of_week])
    events = process.likelihood(data) + process.cumulative_intensity(data.T_obs, data).sum()
    assert_allclose(events, np.log(weekly[days.day_of_week[1:]]).sum())


@dataclass(frozen=True)
class Wave(tpp.Baseline):
    def sites(self, model):
        one = torch.tensor(1.0, dtype=torch.float64)
        return {
            "height": tpp.Site({"type": model.num_types}, dist.LogNormal(0 * one, 3 * one)),
            "swing": tpp.Site({}, dist.Beta(one, one)),
        }

    def rate(self, p, t):
        return p["height"] * (1 + p["swing"] * torch.sin(t))

    def cumulative(self, p, t):
        return p["height"] * (t - p["swing"] * torch.cos(t))


def test_a_users_own_baseline_is_simulated_fitted_and_forecast():
    model = tpp.Poisson(baseline=Wave())
    process = model.at(height=[20.0, 10.0], swing=0.7)
    data = process.sample(WINDOW, until=40.0, seed=0)
    assert_rescaled_times_are_uniform(process, data)
    posterior = tpp.fit(model, data.window(start=4), method="map", seed=0, progress=False)
    assert abs(posterior.samples["swing"].item() - 0.7) < 0.1
    mean = posterior.forecast().counts(2 * np.pi)["estimate"][0]
    assert_allclose(mean, 2 * np.pi * posterior.samples["height"][0], rtol=0.01)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: tpp.Poisson(baseline="spline"), "must be a Baseline"),
        (lambda: tpp.Steps([3, 1, 2]), "increasing"),
        (lambda: tpp.Spline(10**6), "MAX_BASELINE_KNOTS"),
        (lambda: tpp.Periodic(timezone="Mars/Base"), "time zone"),
        (lambda: tpp.Poisson(baseline=tpp.Periodic()).bind(WINDOW), "period="),
        (lambda: tpp.Poisson(baseline=tpp.Omori()).bind(tpp.MVEventData([-1, 2])), "time 0"),
        (lambda: tpp.Poisson(baseline=tpp.Steps(2)).at(levels=[[1, 2]]).sample(until=1), "bind"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_a_baseline_is_read_at_dates_on_the_local_clock():
    stamps = pd.date_range("2024-03-01", periods=9, freq="D", tz="America/New_York")
    data = tpp.read_events(pd.DataFrame({"t": stamps}), time="t", start=stamps[0], unit="hours")
    process = tpp.Poisson(baseline=tpp.Trend(0.0)).bind(data).at(mu=[1.0], slope=[0.01])
    hours = 10 * 24 - 1  # summer time began on 10 March
    for date in ("2024-03-11", "2024-03-11T04:00Z", pd.Timestamp("2024-03-11", tz=stamps.tz)):
        assert_allclose(structure.baseline(process, date)["estimate"], np.exp(0.01 * hours))
