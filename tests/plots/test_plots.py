"""Plots draw the right numbers, on real dates, and keep users' names as text."""

from io import BytesIO

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure
from scipy import stats

import bayestpp as tpp
from bayestpp.forecast.registry import forecast_for

plots = tpp.plots
NAMES = ["$x$", "_a", r"$\nonsense{$"]
MU, ALPHA, BETA = np.array([0.3, 0.2, 0.1]), np.arange(9).reshape(3, 3) / 30, 2.0
HAWKES = tpp.Hawkes(type_names=NAMES).at(mu=MU, alpha=ALPHA, beta=BETA)
DATA = HAWKES.sample(until=60.0, seed=0)
RATES = np.array([1.0, 2.0, 3.0])
POISSON = tpp.Poisson().at(mu=RATES[:, None])
ONE = tpp.MVEventData([1.0, 2.0, 4.0], T_start=0, T_obs=5)


def drawn(plot, *arguments, **options):
    settings, ax = matplotlib.rcParams.copy(), Figure().add_subplot()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.savefig(BytesIO(), format="svg")
    assert dict.__eq__(matplotlib.rcParams, settings)
    return ax


def curves(ax):
    return [line.get_xydata().T for line in ax.lines if line.get_gid() == "estimate"]


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ends(band, x):
    points = band.get_paths()[0].vertices
    heights = points[np.isclose(points[:, 0], x), 1]
    return heights.min(), heights.max()


def test_cdf_and_survival_are_the_mean_over_draws_in_their_band():
    forecast = tpp.Forecast(POISSON, ONE, prob=0.5)
    ax = drawn(plots.cdf, forecast, 2.0)
    ((wait, chance),) = curves(ax)
    each = 1 - np.exp(-np.outer(RATES, wait))
    assert np.allclose(chance, each.mean(0))
    assert np.allclose(ends(ax.collections[0], 2.0), np.quantile(each[:, -1], [0.25, 0.75]))
    assert np.allclose(curves(drawn(plots.survival, forecast, 2.0))[0][1], 1 - chance)


def test_fans_hold_their_share_of_a_poisson_count_and_follow_the_past():
    ax = drawn(plots.counts, tpp.Forecast(tpp.Poisson().at(mu=[5.0]), ONE), 20.0)
    for fan, prob in zip(ax.collections, (0.95, 0.8, 0.5), strict=True):
        assert np.allclose(ends(fan, 25.0), stats.poisson(100).interval(prob), atol=2)
    time, count = ax.lines[1].get_xydata().T
    assert np.array_equal(count, np.searchsorted([1, 2, 4], time, "right") - 3)


def test_intensity_is_the_direct_sum_with_a_tick_for_each_event():
    ax = drawn(plots.intensity, HAWKES, DATA)
    ((time, rate),) = curves(ax)
    lag = time[:, None] - DATA.times
    added = np.where(lag > 0, BETA * np.exp(-BETA * abs(lag)), 0) @ ALPHA.sum(0)[DATA.types]
    assert np.allclose(rate, MU.sum() + added)
    assert np.array_equal(ax.lines[-1].get_xdata(), DATA.times)


def test_many_events_make_few_points():
    process = tpp.Poisson().at(mu=[2.0])
    data = process.sample(until=20_000.0, seed=0)
    ax = drawn(plots.intensity, process, data)
    assert np.allclose(curves(ax)[0][1], 2.0)
    assert np.isclose(ax.lines[-1].get_ydata().mean(), len(data.times) / 20_000)
    for each in (ax, drawn(plots.events, data)):
        assert sum(len(line.get_xdata()) for line in each.lines) <= 1_000


def test_kernel_and_matrix_run_from_source_to_target():
    ax = drawn(plots.kernel, HAWKES, 3.0, pairs=[("_a", "$x$")])
    ((lag, height),) = curves(ax)
    assert np.allclose(height, ALPHA[0, 1] * BETA * np.exp(-BETA * lag))
    assert labels(ax) == ["_a → $x$"]
    ax = drawn(plots.branching, HAWKES)
    assert np.allclose(ax.images[0].get_array(), ALPHA)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("source", "target")
    assert [text.get_text() for text in ax.get_yticklabels()] == NAMES


def test_names_stay_text_and_stay_in_the_legend():
    forecast, test = tpp.Forecast(HAWKES, DATA), tpp.residuals(HAWKES, DATA)
    for ax in (
        drawn(plots.events, DATA),
        drawn(plots.baseline, HAWKES, DATA),
        drawn(plots.intensity, HAWKES, DATA, types=NAMES),
        drawn(plots.cdf, forecast, by_type=True),
        drawn(plots.residuals, test, types=NAMES),
    ):
        assert labels(ax)[:3] == NAMES
        assert not any(text.get_parse_math() for text in ax.get_legend().get_texts())


def test_of_fifty_types_the_largest_are_shown_and_the_title_says_so():
    process = tpp.Poisson().at(mu=np.arange(1.0, 51))
    ax = drawn(plots.baseline, process, process.sample(until=1.0, seed=0))
    assert labels(ax) == [f"type {k}" for k in range(44, 50)]
    assert [y[0] for _, y in curves(ax)] == list(range(45, 51))
    assert "6 of 50" in ax.get_title("left")


def test_each_sequence_is_drawn_on_its_own_dates():
    table = {"who": ["a", "b"], "at": ["2024-03-02", "2024-07-05"]}
    table["joined"] = ["2024-03-01", "2024-07-01"]
    options = {"start": "joined", "end": "2024-08-01", "timezone": "Asia/Tokyo"}
    data = tpp.read_events(table, time="at", sequence="who", **options)
    process = tpp.Poisson().bind(data).at(mu=[1.0])
    ax = drawn(plots.intensity, process, data, sequence="b", end="2024-07-20")
    midnight = [pd.Timestamp(f"2024-07-{day}", tz="Asia/Tokyo") for day in ("05", "20")]
    assert np.allclose([ax.lines[-1].get_xdata()[0], ax.get_xlim()[1]], dates.date2num(midnight), 0)
    assert np.allclose((ax.get_xticks() + 9 / 24 + 0.5) % 1, 0.5)  # ticks are at local midnight


def test_checks_are_drawn_as_computed():
    test = tpp.residuals(HAWKES, DATA)
    assert np.allclose(curves(drawn(plots.residuals, test))[0][1], test.qq["estimate"])
    check = tpp.posterior_check(tpp.Poisson().at(mu=[20.0]), ONE, replicates=20)
    ax = drawn(plots.predictive, check)
    assert [0.0] in [list(x.get_ydata()) for x in ax.lines if x.get_marker() == "<"]  # the count
    assert drawn(plots.predictive, check, "count").lines[0].get_xdata()[0] == 3
    result = tpp.backtest(tpp.Poisson(), DATA, origins=[30, 40], wait=10, method="map")
    ax = drawn(plots.backtest, result)
    points = sorted(map(tuple, np.vstack([line.get_xydata() for line in ax.lines[-2:]])))
    assert points == list(zip([30, 40], np.histogram(DATA.times, [30, 40, 50])[0], strict=True))


def test_scores_are_drawn_as_each_step_s_mean_and_middle_half():
    scores = np.random.default_rng(0).integers(6, size=(21, 4))
    ax = drawn(plots.events, tpp.StepData(scores))
    assert np.allclose(curves(ax)[0], [range(4), scores.mean(0)])
    assert np.allclose(ends(ax.collections[0], 2), np.quantile(scores[:, 2], [0.25, 0.75]))


def test_states_and_outcomes_follow_scores_that_give_them_away():
    hmm = tpp.GatedHMM().at(initial=[0.5, 0.5], transition=np.full((2, 2), 0.5), emission=np.eye(2))
    data = tpp.StepData([[1, 0, 0, 1]])
    lowest = drawn(plots.states, hmm, data).collections[0].get_paths()[0]
    assert [lowest.contains_point((step, 0.5)) for step in range(4)] == [False, True, True, False]
    ax = drawn(plots.outcome, forecast_for(hmm, data), 3)
    assert np.allclose(curves(ax)[1][1], [0.5, 0.5, 0.5, 1])


@pytest.mark.parametrize(
    ("plot", "arguments", "options", "message"),
    [
        (plots.kernel, [POISSON], {}, "has no kernel"),
        (plots.states, [POISSON, ONE], {}, "no hidden states"),
        (plots.intensity, [POISSON], {}, "no training data"),
        (plots.intensity, [POISSON, ONE], {"sequence": "z"}, "no sequence 'z'"),
        (plots.intensity, [POISSON, ONE], {"start": 9}, "no time to show"),
        (plots.cdf, [POISSON], {}, r"forecast\(\)"),
        (plots.counts, [tpp.Forecast(POISSON, ONE)], {"min_magnitude": 5}, "ETAS"),
        (plots.residuals, [POISSON], {}, r"residuals\(posterior\)"),
    ],
)
def test_misuse_is_explained(plot, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(plot, *arguments, **options)
