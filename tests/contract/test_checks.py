"""Every model's metrics and residuals agree with what its own process says, event by event."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayestpp as tpp
from tests.contract.cases import CASES
from tests.contract.scenes import scene

pytestmark = [
    pytest.mark.parametrize("case", CASES, ids=lambda case: case.name),
    pytest.mark.parametrize("mode", ["context", "terminating"]),
]


def test_metrics_are_those_of_forecasts_from_each_past(case, mode):
    s = scene(case, mode)
    windows = s.model.windows(s.data)
    events = np.flatnonzero(windows.scored & ~np.isin(windows.types, s.roles.ignored_types))
    owner, times, types = s.data.sequence_index[events], s.data.times[events], s.data.types[events]
    origins = windows.intervals.cuts.time[windows.intervals.of(events)]
    pasts, tolerance = s.data[owner].window(end=origins), max(case.tolerance, 1e-7)
    result = tpp.evaluate_tpp(s.process, s.data)

    assert result["num_targets"] == len(events)
    total = float(s.process.likelihood(s.data).sum())
    assert_allclose(result["ll_per_event"] * windows.num_scored.sum(), total, rtol=tolerance)
    time = s.process.density_time(times, pasts).numpy()
    mark = s.process.prob_mark_given_time(times, pasts).numpy()[range(len(events)), types]
    assert_allclose([result["time_ll"], result["mark_ll"]], [time.mean(), mark.mean()], 0, 1e-6)
    median, mean = s.process.time_quantile(0.5, pasts).numpy(), s.process.time_mean(pasts).numpy()
    assert_allclose(result["time_mae"], abs(median - times).mean(), rtol=1e-6)
    assert_allclose(result["time_rmse"], np.sqrt(((mean - times) ** 2).mean()), rtol=1e-3)
    chances = s.process.prob_mark(pasts, log=False).numpy()
    own, ranked = chances[range(len(events)), types], np.sort(chances)
    clear = own > ranked[:, :-1].max(1, initial=0) + 1e-9  # of two equal types, either will do
    assert clear.mean() <= result["accuracy"] <= (own > ranked[:, -1] - 1e-9).mean()
    assert result["crps"] > 0


def test_residuals_are_the_integrals_between_events(case, mode):
    s = scene(case, mode)
    data = s.data[:1]
    scored, result = s.model.windows(data).scored, tpp.residuals(s.process, data)
    clock = s.process.cumulative_intensity(data.times[None], data).numpy()[0]
    for d, gaps in result.gaps.items():
        expected = np.diff(clock[scored & (data.types == d), d], prepend=0)
        assert_allclose(gaps, expected, rtol=max(case.tolerance, 1e-6), atol=1e-9)
    assert 0 <= tpp.residuals(s.process, s.data).ks_pvalue <= 1
